"""Distributions behind SciPy's interface."""
