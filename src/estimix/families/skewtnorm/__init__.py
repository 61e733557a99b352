"""The skew-t-normal distribution."""
