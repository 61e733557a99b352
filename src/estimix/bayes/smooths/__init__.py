"""Sampling of models with smooth terms, whose standard deviations are parameters."""
