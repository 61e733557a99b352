"""Choosing the number of components and the family."""
