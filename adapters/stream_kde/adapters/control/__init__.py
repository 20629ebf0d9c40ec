"""The closed loop: tells devices how often to report."""
