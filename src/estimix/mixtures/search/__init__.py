"""The search for the highest maximum."""
