"""Formulas: parsing, evaluation, and the terms that they multiply out into."""
