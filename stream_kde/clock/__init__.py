"""Turns timestamps into weights: every reading counts once, for as long as its value held.

`timeline` takes readings through three stages. `screening` drops the bad ones, `order` gives each
its place in time, and `holds` says for how long each held. `outages` judges the long silences.

A *stamp* is a reading's timestamp, a *silence* is the time from one reading to the next, and the
*hold* is the part of that silence for which the value counts. A long silence is either a *rest*,
in which the value held, or an *outage*, in which it is unknown.
"""
