"""From a message's bytes to named readings."""
