"""The skew-t-normal distribution and the families that restrict it."""
