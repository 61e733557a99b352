"""Each family's row formulas, and the skew-t-normal's distribution functions."""
