"""What a likelihood adds to a fit: information criteria, ratio tests and profiles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.results import hypothesis
from estimix.results.fit import Fit
from estimix.results.hypothesis import HypothesisTest
from estimix.storage.saveable import require_rows

# A profile brings in SciPy's optimisers, so the method that needs it imports it.
if TYPE_CHECKING:
    from estimix.design import Observation
    from estimix.results.profile import Profile


class LikelihoodFit(Fit):
    """A fit with a likelihood.

    Attributes
    ----------
    loglik : float
        The log-likelihood at the estimates, without any penalty.
    n_parameters : int or float
        The number of free parameters. A smooth term counts for its effective degrees of freedom.
    """

    def __init__(self, *, loglik: float, n_parameters: float, **fit: Any) -> None:
        super().__init__(**fit)
        self.loglik = loglik
        self.n_parameters = n_parameters

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Lower is better. Under ``group=``, its n is that of groups."""
        if self.nobs is None:
            raise ValueError("BIC needs the number of observations. Pass nobs= when fitting.")
        return math.log(self._n_units()) * self.n_parameters - 2 * self.loglik

    def _n_units(self) -> float:
        """The number of independent units."""
        return self.nobs or math.nan

    def lr_test(self, other: LikelihoodFit) -> HypothesisTest:
        """The likelihood-ratio test between this fit and another to the same data.

        Parameters
        ----------
        other : fit
            A larger or a smaller model. The one with fewer parameters must be a restriction of the other.

        Returns
        -------
        HypothesisTest
            With ``statistic``, ``df`` and ``pvalue``.
        """
        if not isinstance(other, LikelihoodFit):
            raise TypeError(f"other must be a fit with a likelihood, not {type(other).__name__}.")
        return hypothesis.likelihood_ratio_test(self, other)

    def profile(self, name: str, *, level: float = 0.95) -> Profile:
        """The profile likelihood of one parameter, and the confidence interval that it gives.

        Parameters
        ----------
        name : str
            The parameter, as named in ``params``.
        level : float
            The confidence level.

        Returns
        -------
        Profile
            With ``interval``, ``table``, ``plot()`` and ``summary()``.
        """
        from estimix.results.profile import Profile

        require_rows(self.model, "profile()")
        return Profile(self, name, level)

    def _profile_branches(self, name: str, cutoff: float) -> list[tuple[float, Any]]:
        """Values of ``name``, with starts, from which its profile may go further than from the estimate."""
        return []

    def _marginal_figures(self) -> tuple[float, float]:
        """The log-likelihood and the number of parameters, with any random levels integrated out."""
        return self.loglik, self.n_parameters

    def _ratio_figures(self) -> hypothesis.RatioFigures:
        return hypothesis.RatioFigures(*self._marginal_figures())

    def _is_likelihood(self) -> bool:
        """False with relative weights or clusters, where a difference of deviances is not chi-squared."""
        return True

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [*super()._facts(), ("Log-likelihood", f"{self.loglik:.3f}"), ("AIC", f"{self.aic:.3f}")]
        return facts if self.nobs is None else [*facts, ("BIC", f"{self.bic:.3f}")]

    def _form(self) -> hypothesis.Form | None:
        """Tells which likelihoods are comparable, and which nested; None if that is not known."""
        return hypothesis.Form()

    def _response(self) -> Floats | None:
        """The values that the likelihood is of, by which ``lr_test`` tells that two fits share their data."""
        return None

    @cached_property
    def _response_moments(self) -> Floats | None:
        """Their mean and sd, which stand in for them in a saved fit."""
        if (values := self._response()) is None:
            return None
        mean = np.average(values, weights=(counts := self.model.freq_weights))
        return np.array([mean, math.sqrt(np.average((values - mean) ** 2, weights=counts))])

    def _observation(self) -> Observation | None:
        """What was seen of the response, if it is censored, truncated or rounded."""
        return None

    def _lr_notes(self, smaller: Self) -> list[str]:
        """Cautions on testing ``smaller`` against this fit. Raises ValueError if the test is invalid."""
        return []
