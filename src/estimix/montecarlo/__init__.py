"""Monte Carlo studies of an estimator."""
