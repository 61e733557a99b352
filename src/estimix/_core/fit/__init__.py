"""The likelihood, its penalties, and the climb to a maximum."""
