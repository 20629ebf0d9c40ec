"""How often to sample.

From a stream: `tracker` gathers evidence in `periods`, `grading` and `hold_errors`, and `backtest`
and `advising` turn it into the `advice`. `budgets` answers other questions, and `pacing` commands a
device. From a recording: `thinning` tries one series' plan, and `ways` tries a whole device's
options on the tables that `recorded` makes.
"""
