"""The mixture as a scikit-learn regressor. It needs the ``sklearn`` extra."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from estimix.aliases import Floats
from estimix.design.limits import check_width
from estimix.design.matrix import default_names
from estimix.design.rank import independent_columns, triangular_factor
from estimix.exceptions import warn_unconverged
from estimix.families.registry import find_family
from estimix.inputs.arguments import check_choice, check_flag, suggestion
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.mixture import mixture
from estimix.mixtures.model.options import Options
from estimix.mixtures.predict.distribution import PredictiveDistribution

__all__ = ["MixtureRegressor", "log_score"]

Features = str | Sequence[int | str] | None


class MixtureRegressor(RegressorMixin, BaseEstimator):
    """A mixture of location-and-scale regressions, for pipelines and searches.

    A feature that earlier ones explain exactly, such as the last of a full set of dummies, is left out. Where
    no mixture can be estimated, because there are more parameters than rows or the features fit the response
    exactly, ``fit`` warns, ``converged_`` is false, and ``predict`` uses least squares.

    Parameters
    ----------
    k, family, df, shared, penalty, n_starts, threads
        As for `mixture`.
    scale, gate : "all" or list of positions or names, optional
        The features of log(sigma^2) and of the proportions, beside an intercept. By default, none.
    fit_intercept : bool
        Whether the location has an intercept.
    statistic : {"mean", "median"}
        What ``predict`` gives. If df <= 1 leaves no mean, ``fit`` warns and the median is used.
    random_state : int, RandomState or None
        For the random starts.

    Attributes
    ----------
    result_ : MixtureFit or None
        The estimates, their errors and the summary. None where least squares stands in.
    converged_ : bool
    message_ : str
        Why the fit cannot be trusted, if it cannot.
    statistic_ : str
        What ``predict`` gives.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had names.
    """

    def __init__(
        self,
        *,
        k: int = 2,
        family: str = "skew-t-normal",
        df: float | str | None = None,
        scale: Features = None,
        gate: Features = None,
        shared: str | Sequence[str] | None = None,
        penalty: bool = True,
        fit_intercept: bool = True,
        statistic: str = "mean",
        n_starts: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        threads: int | None = None,
    ) -> None:
        self.k = k
        self.family = family
        self.df = df
        self.scale = scale
        self.gate = gate
        self.shared = shared
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.statistic = statistic
        self.n_starts = n_starts
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : matrix or frame
        y : vector
        sample_weight : vector, optional
            Whole numbers count repeated rows, as ``freq_weights`` do. Any others are relative ``weights``.
        """
        self.statistic_ = check_choice("statistic", self.statistic, ("mean", "median"))
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        check_width("X", X.shape[1] + 1)
        y, weights = y.astype(np.float64), _read_weights(sample_weight, y)
        factor = triangular_factor([np.ones(len(y)), X, y], None if weights is None else np.sqrt(weights))
        self._columns = self._choose_columns(factor)
        nobs = len(y) if weights is None else weights.sum() if _are_counts(weights) else (weights > 0).sum()
        self.result_: MixtureFit | None = None
        if obstacle := self._obstacle(factor, nobs):
            self._line = LinearRegression(fit_intercept=self.fit_intercept).fit(X, y, weights)
            self.converged_, self.statistic_ = False, "mean"
            self.message_ = f"No mixture can be estimated: {obstacle}. Predictions are by least squares."
            warn_unconverged(self.message_)
            return self
        self.result_ = self._estimate(X, y, weights)
        self.converged_, self.message_ = self.result_.converged, self.result_.message
        if self.statistic_ == "mean" and (df := self.result_.df.min()) <= 1:
            self.statistic_ = "median"
            warnings.warn(f"df is {df:.3g}, which leaves no mean. Predictions are medians.", stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        """The conditional mean of the response on each row, or the median if ``statistic_`` says so."""
        check_is_fitted(self)
        if self.result_ is None:
            return self._line.predict(validate_data(self, X, dtype=np.float64, reset=False))
        distribution = self.distribution(X)
        return np.array(distribution.mean() if self.statistic_ == "mean" else distribution.median())

    def distribution(self, X: Any) -> PredictiveDistribution:
        """The distribution of the response on each row: quantiles, density, membership and more."""
        check_is_fitted(self)
        parts = self._matrices(validate_data(self, X, dtype=np.float64, reset=False))
        if self.result_ is None:
            raise ValueError(self.message_)
        return self.result_.distribution(parts["location"], scale=parts.get("scale"), gate=parts.get("gate"))

    def _names(self) -> list[str]:
        """The columns, as they are numbered in this class: the intercept, then the features."""
        return ["Intercept", *getattr(self, "feature_names_in_", default_names(self.n_features_in_))]

    def _choose_columns(self, factor: Floats) -> dict[str, list[int]]:
        names = self._names()
        first = 0 if check_flag("fit_intercept", self.fit_intercept) else 1
        wanted = {"location": list(range(first, len(names)))}
        for part, features in (("scale", self.scale), ("gate", self.gate)):
            wanted[part] = [0, *(at + 1 for at in _positions(part, features, names[1:]))]
        kept = {part: independent_columns(factor, columns) for part, columns in wanted.items()}
        if not kept["location"]:
            raise ValueError("X is zero in every row, so the location needs fit_intercept=True.")
        return kept

    def _obstacle(self, factor: Floats, nobs: float) -> str:
        """Why the data cannot support the model, or "" if they can."""
        names, response = self._names(), len(factor) - 1
        columns = {part: tuple(names[at] for at in kept) for part, kept in self._columns.items()}
        varying = frozenset(part for part, kept in self._columns.items() if kept != [0])
        layout = Options(df=self.df, shared=self.shared).layout_for(
            columns, varying, find_family(self.family), self.k
        )
        if layout.free > nobs:
            return f"it has {layout.free:,} parameters, and there are {nobs:,.0f} rows"
        if response not in independent_columns(factor, [0, response]):
            return "the response is constant"
        if response not in independent_columns(factor, [*self._columns["location"], response]):
            return "the features fit the response exactly"
        return ""

    def _estimate(self, X: Floats, y: Floats, weights: Floats | None) -> MixtureFit:
        parts, counted, seed = self._parts(X), weights is not None and _are_counts(weights), self.random_state
        return mixture(
            y,
            parts["location"],
            scale=parts.get("scale"),
            gate=parts.get("gate"),
            k=self.k,
            family=self.family,
            df=self.df,
            shared=self.shared,
            weights=None if counted else weights,
            freq_weights=weights if counted else None,
            n_starts=self.n_starts,
            penalty=self.penalty,
            seed=seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed,
            threads=self.threads,
        )

    def _parts(self, X: Floats) -> dict[str, pd.DataFrame]:
        names = self._names()
        return {
            part: pd.DataFrame(matrix, columns=[names[at] for at in self._columns[part]], copy=False)
            for part, matrix in self._matrices(X).items()
        }

    def _matrices(self, X: Floats) -> dict[str, Floats]:
        """The location's matrix, and those of the other parts that are more than an intercept."""
        whole = np.concatenate([np.ones((len(X), 1)), X], axis=1)
        return {
            part: whole if len(kept) == whole.shape[1] and kept == sorted(kept) else whole[:, kept]
            for part, kept in self._columns.items()
            if part == "location" or kept != [0]
        }


def log_score(estimator: MixtureRegressor | Pipeline, X: Any, y: Any) -> float:
    """The mean log-density of ``y``, to pass as ``scoring=``.

    R-squared, the default score, sees only the mean. This also judges components, spread, skewness and tails.

    Parameters
    ----------
    estimator : MixtureRegressor or Pipeline
        A fitted regressor, or a pipeline that ends in one.
    X : matrix or frame
    y : vector
    """
    if isinstance(estimator, Pipeline):
        return log_score(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X, y)
    check_consistent_length(X, y)
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
    return float(estimator.distribution(X).logpdf(y).mean())


def _read_weights(given: Any, y: Floats) -> Floats | None:
    if given is None:
        return None
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != y.shape:
        raise ValueError(f"sample_weight must have shape {y.shape}, not {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {weights.min():g}.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights


def _are_counts(weights: Floats) -> bool:
    return bool((weights == np.floor(weights)).all())


def _positions(part: str, features: Features, names: list[str]) -> list[int]:
    if features is None:
        return []
    if isinstance(features, str) and features == "all":
        return list(range(len(names)))
    if np.ndim(features) != 1:
        raise TypeError(f"{part} must be None, 'all' or a list of positions or names, not {features!r}.")
    return [_position(part, feature, names) for feature in features]


def _position(part: str, feature: int | str, names: list[str]) -> int:
    if isinstance(feature, str):
        if feature not in names:
            raise ValueError(f"{part} has {feature!r}, which is not a feature.{suggestion(feature, names)}")
        return names.index(feature)
    if isinstance(feature, bool) or not isinstance(feature, Integral):
        raise TypeError(f"{part} must hold positions or names of features, not {feature!r}.")
    if not -len(names) <= feature < len(names):
        raise ValueError(f"{part} has position {feature}, but X has {len(names)} features.")
    return int(feature) % len(names)
