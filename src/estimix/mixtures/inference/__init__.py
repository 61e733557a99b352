"""Covariances, profiles and the numbering of components."""
