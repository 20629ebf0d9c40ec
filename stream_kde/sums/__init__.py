"""The bank of kernel sums: readings weighed by time, binned, and added to blocks and lanes.

Words that these modules share:

- A reading *holds* until the next one comes, and is weighted by that time.
- A *batch* is about 1,024 readings, cut the same way however the caller chunks them.
- The *record* is all that is remembered: the whole stream, or the window.
- The *observed clock* counts the seconds of readings, and stands still during outages.
- A *knot* is a value at which sums are kept. A *cell* is one knot from each axis.
- A *hit* is a reading that fell exactly on a knot.
- A *block* is a stretch of time with sums of its own, from every reading (*full-rate* sums).
- A *lane* sums one reading per cadence. Each moment at which it takes one is a *tick*.
- The *pilot* is a coarse density of a few dozen *terms*, cheap enough to measure all the time.
"""
