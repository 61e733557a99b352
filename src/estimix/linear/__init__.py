"""Least squares and the generalised method of moments."""
