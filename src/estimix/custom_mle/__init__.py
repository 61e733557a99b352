"""Maximum likelihood for a user's own function."""
