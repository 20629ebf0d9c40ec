"""From what an estimator knows to what to do: sampling plans, and the pace of a device."""
