"""Formulas and their encoders as a saved model holds them. docs/file-format.md is the schema."""
