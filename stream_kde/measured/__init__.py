"""The default calibration, whose units and thresholds are measured from the stream."""
