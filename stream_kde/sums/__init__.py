"""The bank of kernel sums: readings weighed by time, binned, and added to blocks and lanes."""
