"""Plots. Only these modules import matplotlib, and results import them on demand."""
