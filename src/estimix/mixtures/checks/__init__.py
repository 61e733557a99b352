"""Tests of whether a model fits its data, and what to change if it does not."""
