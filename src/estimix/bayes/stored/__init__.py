"""Posteriors as a file holds them. docs/file-format.md describes every field."""
