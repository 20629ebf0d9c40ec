"""The default calibration, whose units and thresholds are measured from the stream.

Words that these modules share, besides those of `sums`:

- C₀ is the variance of one reading's kernel term, integrated over all values.
- S is the *long-run variance*: that of a long mean of such terms, times its seconds.
- S/C₀ is the *correlation time*, in which the signal tells as much as one independent reading.
- The *inflation* of a cadence is its density's variance over that of independent readings.
- δ*, the *knee*, is the shortest cadence whose inflation is within the limit.
- A *rung* numbers a cadence: rung k is 2^(k/4) seconds.
- The *time unit* τ is the rung at which a smooth curve of the inflation meets the limit.
- A *review* is a pause between batches, at which the lanes are moved to the present δ*.
"""
