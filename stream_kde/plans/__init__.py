"""How often to sample: the evidence from thinning, the advice, its trial, and a device's pace."""
