"""The paper's calibration: its rules as printed, with the user's constants."""
