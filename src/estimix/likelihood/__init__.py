"""Maximum likelihood and mixtures."""
