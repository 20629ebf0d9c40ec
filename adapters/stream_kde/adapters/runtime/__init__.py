"""Helpers for long-running jobs: tasks, output that cannot block, and a notice of compiling."""
