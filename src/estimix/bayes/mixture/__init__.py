"""The posterior of any model that ``ex.mle`` and ``ex.mixture`` fit, with one component or several."""
