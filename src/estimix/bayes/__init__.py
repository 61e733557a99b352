"""Bayesian inference: priors, samplers, the posterior and its diagnostics."""

import lazy_loader

# ``ex.diagnostics`` is loaded on first use, since it imports arviz-stats and so scipy.stats.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["diagnostics"])
