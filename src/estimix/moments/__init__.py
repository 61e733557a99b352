"""``ex.gmm``: the generalised method of moments, linear and nonlinear."""
