"""Checks on what users pass besides data: options, parameter names and bounds, and weights."""
