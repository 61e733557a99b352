"""Fits with smooth terms: their penalties, the choice of smoothness, and what is reported of each term."""
