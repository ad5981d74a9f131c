"""A data set in memory, and how it is split."""
