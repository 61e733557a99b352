"""The skew-t-normal distribution behind SciPy's interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from estimix.aliases import Floats
from estimix.distributions import fitting
from estimix.families.skewtnorm import moments, pointwise, sampling, tails
from estimix.families.skewtnorm.pointwise import SMALLEST_DF

PARAMETERS = ("df", "skew", "loc", "scale")
FIXING_KEYWORDS = (("f0", "fdf", "fix_df"), ("f1", "fskew", "fix_skew"), ("floc",), ("fscale",))
HARMLESS_PARAMETERS = (1.0, 0.0, 0.0, 1.0)


class SkewTNormal(stats.rv_continuous):
    r"""The skew-t-normal distribution of Gómez, Venegas and Bolfarine (2007).

    A SciPy continuous distribution with shapes ``df`` and ``skew``. With ``z = (x - loc) / scale``, the
    density is ``2 / scale * t.pdf(z, df) * norm.cdf(skew * z)``.

    ``df`` is positive and may be infinite, which gives the skew-normal. ``skew`` is finite, and zero gives
    Student's t. Other values give NaN. Besides SciPy's methods there are `score` and `hessian`.

    Notes
    -----
    This is not Azzalini's skew-t. Unless ``skew`` is zero, one tail is as heavy as Student's and the other
    is thin like the normal's, and ``loc`` is not the mean.

    Examples
    --------
    >>> import estimix as ex
    >>> print(ex.skewtnorm(df=4, skew=2).cdf(0.0).round(3))
    0.137
    """

    # SciPy's own versions of these methods mask and copy every argument at full length, which costs
    # several times what the kernels do.

    def logpdf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """Log of the density at ``x``, given ``df, skew, loc=0, scale=1``."""
        return self._evaluate(pointwise.log_density, x, args, kwds)

    def pdf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """The density at ``x``, given ``df, skew, loc=0, scale=1``."""
        return np.exp(self.logpdf(x, *args, **kwds))

    def cdf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """P(X <= x), given ``df, skew, loc=0, scale=1``."""
        return self._evaluate(partial(_at_standardised, tails.cdf), x, args, kwds)

    def logcdf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """log P(X <= x), given ``df, skew, loc=0, scale=1``. It stays finite where `cdf` underflows."""
        return self._evaluate(partial(_at_standardised, tails.log_cdf), x, args, kwds)

    def sf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """P(X > x), given ``df, skew, loc=0, scale=1``."""
        return self._evaluate(partial(_at_standardised, tails.sf), x, args, kwds)

    def logsf(self, x: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """log P(X > x), given ``df, skew, loc=0, scale=1``. It stays finite where `sf` underflows."""
        return self._evaluate(partial(_at_standardised, tails.log_sf), x, args, kwds)

    def ppf(self, q: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """The inverse of `cdf` at ``q``, given ``df, skew, loc=0, scale=1``."""
        return self._evaluate(partial(_rescaled, tails.quantile), q, args, kwds)

    def isf(self, q: ArrayLike, *args: Any, **kwds: Any) -> Any:
        """The inverse of `sf` at ``q``, given ``df, skew, loc=0, scale=1``."""
        return self._evaluate(partial(_rescaled, tails.upper_quantile), q, args, kwds)

    def score(self, x: ArrayLike, *args: Any, **kwds: Any) -> Floats:
        """The gradient of the log-density in its parameters.

        Parameters
        ----------
        x : array_like
            Values of the variable.
        *args, **kwds : array_like
            ``df, skew, loc=0, scale=1``, which broadcast with ``x``.

        Returns
        -------
        ndarray, shape (..., 4)
            Derivatives in the order (df, skew, loc, scale). That in ``df`` is zero where it is infinite.
        """
        return self._evaluate(partial(pointwise.derivatives, order=1), x, args, kwds)

    def hessian(self, x: ArrayLike, *args: Any, **kwds: Any) -> Floats:
        """The second derivatives of the log-density in its parameters.

        Parameters
        ----------
        x : array_like
            Values of the variable.
        *args, **kwds : array_like
            ``df, skew, loc=0, scale=1``, which broadcast with ``x``.

        Returns
        -------
        ndarray, shape (..., 4, 4)
            Rows and columns in the order (df, skew, loc, scale).
        """
        return self._evaluate(partial(pointwise.derivatives, order=2), x, args, kwds)

    def moment(self, order: int, *args: Any, **kwds: Any) -> Any:
        """E[X ** order], given ``df, skew, loc=0, scale=1``. Infinite or NaN unless ``order < df``."""
        if order < 0 or order != int(order):
            raise ValueError(f"order must be a whole number, zero or more, not {order!r}.")
        return self._evaluate(lambda _, *params: moments.shifted_moment(int(order), *params), 0, args, kwds)

    def fit(self, data: Any, *args: float, **kwds: Any) -> tuple[float, ...]:
        """Estimates the parameters from a sample, by maximum likelihood from several starts.

        Parameters
        ----------
        data : array_like or scipy.stats.CensoredData
            The sample.
        *args : float
            Guesses of ``df`` and ``skew``, tried as well as the usual starts.
        **kwds
            ``loc`` and ``scale`` are guesses. ``fdf``, ``fskew``, ``floc`` and ``fscale`` hold a parameter
            fixed, as do SciPy's other spellings. ``method="MM"``, ``optimizer`` and censored data use
            SciPy's generic search.

        Returns
        -------
        df, skew, loc, scale : float
            ``df`` is infinite where the skew-normal fits best. The result is the best local maximum
            found. In small samples the likelihood can rise for ever with ``skew``, which then comes
            back very large.

        Raises
        ------
        scipy.stats.FitError
            If the scale collapses onto one value from every start.
        """
        is_censored = isinstance(data, stats.CensoredData)
        if is_censored or "optimizer" in kwds or kwds.get("method", "mle").lower() != "mle":
            return super().fit(data, *args, **kwds)
        sample = np.asarray(data, dtype=np.float64).ravel()
        if sample.size == 0 or not np.isfinite(sample).all():
            raise ValueError("data must hold at least one value, and only finite ones.")
        if np.abs(sample).max() > fitting.LARGEST_VALUE:
            raise ValueError(f"data holds a value beyond {fitting.LARGEST_VALUE:g}. Rescale it.")
        try:
            return tuple(fitting.fit_sample(sample, *_fixed_and_guessed(args, kwds)).tolist())
        except fitting.NoMaximumError as error:
            raise stats.FitError(str(error)) from None

    def freeze(self, *args: Any, **kwds: Any) -> "FrozenSkewTNormal":
        """The distribution with ``df, skew, loc=0, scale=1`` set. Calling the distribution does the same."""
        return FrozenSkewTNormal(self, *args, **kwds)

    def _evaluate(self, function: Callable[..., Floats], x: ArrayLike, args: tuple, kwds: dict) -> Any:
        """``function(x, df, skew, loc, scale)``, with NaN for invalid parameters and a scalar for scalars."""
        shapes, loc, scale = self._parse_args(*args, **kwds)
        params = [np.asarray(value, dtype=np.float64) for value in (*shapes, loc, scale)]
        valid = _are_valid(*params)
        if valid.all():
            return function(x, *params)[()]
        if ((params[0] > 0) & (params[0] < SMALLEST_DF)).any():
            raise ValueError(f"df must be at least {SMALLEST_DF:g}.")
        params = [np.where(valid, *pair) for pair in zip(params, HARMLESS_PARAMETERS, strict=True)]
        values = np.asarray(function(x, *params))
        values[~np.broadcast_to(valid, np.broadcast(x, valid).shape)] = np.nan
        return values[()]

    # The hooks on which SciPy builds everything else.

    def _logpdf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return pointwise.log_density(x, df, skew)

    def _cdf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.cdf(x, df, skew)

    def _logcdf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.log_cdf(x, df, skew)

    def _sf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.sf(x, df, skew)

    def _logsf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.log_sf(x, df, skew)

    def _ppf(self, q: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.quantile(q, df, skew)

    def _isf(self, q: Floats, df: Floats, skew: Floats) -> Floats:
        return tails.upper_quantile(q, df, skew)

    def _pdf(self, x: Floats, df: Floats, skew: Floats) -> Floats:
        return np.exp(pointwise.log_density(x, df, skew))

    def _munp(self, n: int, df: Floats, skew: Floats) -> Floats:
        return moments.raw_moment(int(n), df, skew)

    def _argcheck(self, df: Floats, skew: Floats) -> Any:
        return _are_valid(df, skew, 0.0, 1.0)

    def _shape_info(self) -> list["_Shape"]:
        return [_Shape("df", (0, np.inf)), _Shape("skew", (-np.inf, np.inf))]

    def _rvs(self, df: Floats, skew: Floats, size: Any = None, random_state: Any = None) -> Floats:
        return sampling.draw(random_state, df, skew, size)

    def _stats(self, df: Floats, skew: Floats, moments: str = "mv") -> tuple[Floats | None, ...]:
        return tuple(statistic(df, skew) if key in moments else None for key, statistic in STATISTICS.items())

    def _fitstart(self, data: Any, args: Any = None) -> tuple[float, ...]:
        """A start for SciPy's generic search, with enough moments for the method of moments."""
        values = data._uncensor() if isinstance(data, stats.CensoredData) else data
        return self.fit(values, fdf=8.0)


class _Shape:
    """A shape's open range, as ``scipy.stats.fit`` and ``make_distribution`` read it."""

    integrality, inclusive = False, (False, False)

    def __init__(self, name: str, endpoints: tuple[float, float]) -> None:
        self.name, self.endpoints = name, endpoints
        self.domain = [end if np.isinf(end) else np.nextafter(end, np.inf) for end in endpoints]


_Frozen: Any = type(stats.norm())  # SciPy does not export the class of its frozen distributions


class FrozenSkewTNormal(_Frozen):
    """A skew-t-normal distribution with its parameters set."""

    def score(self, x: ArrayLike) -> Floats:
        """The gradient of the log-density in (df, skew, loc, scale)."""
        return self.dist.score(x, *self.args, **self.kwds)

    def hessian(self, x: ArrayLike) -> Floats:
        """The second derivatives of the log-density in (df, skew, loc, scale)."""
        return self.dist.hessian(x, *self.args, **self.kwds)


STATISTICS = {"m": moments.mean, "v": moments.variance, "s": moments.skewness, "k": moments.excess_kurtosis}


def _are_valid(df: Any, skew: Any, loc: Any, scale: Any) -> Any:
    return (df >= SMALLEST_DF) & np.isfinite(skew) & ~np.isnan(loc) & (scale > 0) & (scale < np.inf)


def _at_standardised(
    function: Callable[..., Floats], x: ArrayLike, df: Floats, skew: Floats, loc: Floats, scale: Floats
) -> Floats:
    with np.errstate(over="ignore"):
        standard = (np.asarray(x, dtype=np.float64) - loc) / scale
    return function(standard, df, skew)


def _rescaled(
    function: Callable[..., Floats], q: ArrayLike, df: Floats, skew: Floats, loc: Floats, scale: Floats
) -> Floats:
    standard = function(q, df, skew)
    with np.errstate(over="ignore"):
        return standard * scale + loc


def _fixed_and_guessed(args: tuple[float, ...], kwds: dict[str, Any]) -> tuple[Floats, Floats]:
    """Reads the arguments of ``fit`` as two vectors of parameters, with NaN for those not given."""
    if len(args) > 2:
        raise TypeError("fit takes at most two guesses by position, of df and skew.")
    if unknown := set(kwds).difference(("loc", "scale", "method"), *FIXING_KEYWORDS):
        raise TypeError(f"fit got unknown arguments: {', '.join(sorted(unknown))}.")
    fixed = []
    for name, keywords in zip(PARAMETERS, FIXING_KEYWORDS, strict=True):
        given = [keyword for keyword in keywords if kwds.get(keyword) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each fix {name}; give only one.")
        fixed.append(kwds[given[0]] if given else None)
    if all(value is not None for value in fixed):
        raise ValueError("All parameters fixed. There is nothing to optimize.")
    guessed = [*args, *[None] * (2 - len(args)), kwds.get("loc"), kwds.get("scale")]
    return _as_vector(fixed, "fixed"), _as_vector(guessed, "guessed")


def _as_vector(values: list[Any], role: str) -> Floats:
    for index, value in enumerate(values):
        params = [*HARMLESS_PARAMETERS[:index], value, *HARMLESS_PARAMETERS[index + 1 :]]
        if value is not None and not (_are_valid(*params) and np.isfinite(params[1:]).all()):
            raise ValueError(f"The {role} {PARAMETERS[index]} cannot be {value!r}.")
    return np.array([np.nan if value is None else value for value in values], dtype=np.float64)


skewtnorm = SkewTNormal(name="skewtnorm", shapes="df, skew")
