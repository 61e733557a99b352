"""Random effects with many levels, which are kept out of theta and eliminated from every step."""
