"""What every `check` shares: the covariates, the tests along them, and the result."""
