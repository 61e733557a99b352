"""Scans and factorisations of tall matrices."""
