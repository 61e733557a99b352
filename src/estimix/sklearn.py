"""The mixture as a scikit-learn regressor. It needs the ``sklearn`` extra."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from estimix.aliases import Floats
from estimix.design.limits import check_width
from estimix.design.matrix import default_names
from estimix.design.rank import independent_columns, triangular_factor
from estimix.exceptions import warn_unconverged
from estimix.families.base import Family
from estimix.families.registry import FAMILIES, find_family
from estimix.inputs.arguments import check_choice, check_flag, suggestion
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.mixture import mixture
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.rows import ONE_TRIAL
from estimix.mixtures.predict.conditional import on_sample
from estimix.mixtures.predict.distribution import PredictiveDistribution

__all__ = ["MixtureRegressor", "log_score"]

Features = str | Sequence[int | str] | None
RIDGE = 1e-4  # on standardised features: enough to keep a stand-in finite where its data are separated


class MixtureRegressor(RegressorMixin, BaseEstimator):
    """A mixture of regressions of any family, for pipelines and searches.

    A feature that earlier ones explain exactly, such as the last of a full set of dummies, is left out. Where
    no mixture can be estimated, because there are more parameters than rows or the features fit the response
    exactly, ``fit`` warns, ``converged_`` is false, and ``predict`` uses a single regression. With an
    ``offset``, that is an error.

    Parameters
    ----------
    k, family, shared, penalty, n_starts, threads
        As for `mixture`.
    scale, gate : "all" or list of positions or names, optional
        The features of log(sigma^2) and of the proportions, beside an intercept. By default, none.
    skew, df : "all", list of positions or names, or float, optional
        The features of the skew and of log(df), or a value that fixes it. ``df`` may also be "separate".
    zero : "all" or list of positions or names, optional
        The features of the log odds of an extra mass at zero. An empty list gives a constant mass.
    trials : int, str or list of one position, optional
        The binomial's number of trials, or the column of X that holds them, which is then not a feature.
        Without it, the response is 0 or 1.
    offset : str or list of one position, optional
        The column of X that is added to the location with no coefficient, such as the log of an exposure.
    fit_intercept : bool
        Whether the location has an intercept.
    statistic : {"mean", "median"}, optional
        What ``predict`` gives. By default the mean, but the median in families whose mean is often infinite.
        If the fit has no mean, ``fit`` warns and the median is used.
    random_state : int, RandomState or None
        For the random starts.

    Attributes
    ----------
    result_ : MixtureFit or None
        The estimates, their errors and the summary. None where a single regression stands in.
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
        df: float | Features = None,
        skew: float | Features = None,
        scale: Features = None,
        gate: Features = None,
        zero: Features = None,
        trials: int | Features = None,
        offset: Features = None,
        shared: str | Sequence[str] | None = None,
        penalty: bool = True,
        fit_intercept: bool = True,
        statistic: str | None = None,
        n_starts: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        threads: int | None = None,
    ) -> None:
        self.k = k
        self.family = family
        self.df = df
        self.skew = skew
        self.scale = scale
        self.gate = gate
        self.zero = zero
        self.trials = trials
        self.offset = offset
        self.shared = shared
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.statistic = statistic
        self.n_starts = n_starts
        self.random_state = random_state
        self.threads = threads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A wrong family is for fit to report.
        if isinstance(self.family, str) and (family := FAMILIES.get(self.family.lower())):
            negative = family.outside(-ONE_TRIAL, ONE_TRIAL)
            tags.target_tags.positive_only = negative is not None and bool(negative.all())
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : matrix or frame
        y : vector
        sample_weight : vector, optional
            Whole numbers count repeated rows, as ``freq_weights`` do. Any others are relative ``weights``.
        """
        family = find_family(self.family)
        statistic = family.centre if self.statistic is None else self.statistic
        self.statistic_ = check_choice("statistic", statistic, ("mean", "median"))
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        check_width("X", X.shape[1] + 1)
        y, weights = y.astype(np.float64), _read_weights(sample_weight, y)
        trials = None if isinstance(self.trials, Real) else self.trials
        self._trials_column = _one_column("trials", trials, self._names()[1:], "a number, ")
        self._offset_column = _one_column("offset", self.offset, self._names()[1:])
        factor, whole = self._factors(family, X, y, weights)
        self._columns = self._choose_columns(factor, whole)
        location, options = self._options(X)
        counted = weights is not None and _are_counts(weights)
        nobs = len(y) if weights is None else weights.sum() if counted else (weights > 0).sum()
        self.result_: MixtureFit | None = None
        if obstacle := self._obstacle(family, options, factor, nobs):
            if self.offset is not None:
                raise ValueError(f"No mixture can be estimated: {obstacle}.")
            _check_range(family, y, options, weights)
            self._stand_in = _StandIn(
                family, self.fit_intercept, self._features(X), y, self._trials(X), weights
            )
            self.converged_, self.statistic_ = False, "mean"
            self.message_ = (
                f"No mixture can be estimated: {obstacle}. Predictions are by {self._stand_in.name}."
            )
            warn_unconverged(self.message_)
            return self
        seed = self.random_state
        self.result_ = fit = mixture(
            *((y, location) if self.offset is None else self._with_offset(X, y)),
            k=self.k,
            family=self.family,
            weights=None if counted else weights,
            freq_weights=weights if counted else None,
            n_starts=self.n_starts,
            penalty=self.penalty,
            seed=seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed,
            threads=self.threads,
            **options._asdict(),
        )
        self.converged_, self.message_ = fit.converged, fit.message
        own = on_sample(fit.solution.theta, fit.model.layout, fit.model.sample, fit.model.source.index)
        if self.statistic_ == "mean" and not own.has_mean:
            self.statistic_, why = "median", family.why_no_mean(own.at)
            warnings.warn(f"The response has no mean, because {why}. Predictions are medians.", stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        """The conditional mean of the response on each row, or the median if ``statistic_`` says so."""
        check_is_fitted(self)
        if self.result_ is None:
            X = validate_data(self, X, dtype=np.float64, reset=False)
            return self._stand_in.predict(self._features(X), self._trials(X))
        distribution = self.distribution(X)
        return np.array(distribution.mean() if self.statistic_ == "mean" else distribution.median())

    def distribution(self, X: Any) -> PredictiveDistribution:
        """The distribution of the response on each row: quantiles, density, membership and more."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if self.result_ is None:
            raise ValueError(self.message_)
        parts: dict[str, Any] = self._matrices(X)
        if self.offset is not None:
            parts["location"] = self._with_offset(X, np.nan)[1].iloc[:, :-1]
        return self.result_.distribution(parts.pop("location"), trials=self._trials(X), **parts)

    def _names(self) -> list[str]:
        """The columns, as they are numbered in this class: the intercept, then those of X."""
        return ["Intercept", *getattr(self, "feature_names_in_", default_names(self.n_features_in_))]

    def _trials(self, X: Floats) -> Any:
        return self.trials if self._trials_column is None else X[:, self._trials_column]

    def _with_offset(self, X: Floats, y: Floats | float) -> tuple[str, pd.DataFrame]:
        """The location as a formula, which alone can hold an offset, and its data with the response last."""
        names, kept = [name.replace("`", "'") for name in self._names()[1:]], self._columns["location"]
        response = "y" + "_" * max(map(len, names)) * ("y" in names)
        terms = ["1" if 0 in kept else "0", *(f"`{names[at - 1]}`" for at in kept if at)]
        formula = f"{response} ~ {' + '.join(terms)} + offset(`{names[self._offset_column or 0]}`)"
        return formula, pd.DataFrame(X, columns=names).assign(**{response: y})

    def _features(self, X: Floats) -> Floats:
        """With no feature beside the trials, a column of zeros, as scikit-learn needs one."""
        if self._trials_column is None:
            return X
        return np.delete(X, self._trials_column, axis=1) if X.shape[1] > 1 else np.zeros_like(X)

    def _factors(self, family: Family, X: Floats, y: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        """Triangular factors of 1, X and the linked response: on the rows that the family has, and on all."""
        with np.errstate(all="ignore"):  # a response out of range is refused later
            linked = y / _trial_counts(self._trials(X)) if family.discrete else family.link(y, ONE_TRIAL)
        linked = np.nan_to_num(linked, posinf=0, neginf=0)
        if self._offset_column is not None:
            linked = linked - X[:, self._offset_column]
        columns, roots = [np.ones(len(y)), X, linked], None if weights is None else np.sqrt(weights)
        whole = triangular_factor(columns, roots)
        if self.zero is None or family.discrete or not y.any():
            return whole, whole
        return triangular_factor(columns, (y != 0) * (1.0 if roots is None else roots)), whole

    def _choose_columns(self, factor: Floats, whole: Floats) -> dict[str, list[int]]:
        names = self._names()[1:]
        given: dict[str, Any] = {"location": "all", "scale": self.scale, "gate": self.gate, "zero": self.zero}
        given |= {"skew": self.skew, "df": self.df}
        kept, taken = {}, (self._trials_column, self._offset_column)
        for part, features in given.items():
            is_separate = part == "df" and isinstance(features, str) and features == "separate"
            if features is None or is_separate or (part in ("skew", "df") and isinstance(features, Real)):
                continue
            has_intercept = part != "location" or check_flag("fit_intercept", self.fit_intercept)
            columns = [at + 1 for at in _positions(part, features, names, taken)]
            kept[part] = independent_columns(
                whole if part == "zero" else factor, [0] * has_intercept + columns
            )
        if not kept["location"]:
            raise ValueError("X is zero in every row, so the location needs fit_intercept=True.")
        return kept

    def _obstacle(self, family: Family, options: Options, factor: Floats, nobs: float) -> str:
        """Why the data cannot support the model, or "" if they can."""
        names, response = self._names(), len(factor) - 1
        columns = {part: tuple(names[at] for at in kept) for part, kept in self._columns.items()}
        varying = frozenset(part for part, kept in self._columns.items() if kept != [0])
        layout = options.layout_for(columns, varying, family, self.k)
        if layout.free > nobs:
            return f"it has {layout.free:,} parameters, and there are {nobs:,.0f} rows"
        if response not in independent_columns(factor, [0, response]):
            return "the response is constant"
        if family.discrete:  # there is no scale that an exact fit could shrink to nothing
            return ""
        if response not in independent_columns(factor, [*self._columns["location"], response]):
            return "the features fit the response exactly"
        return ""

    def _options(self, X: Floats) -> tuple[pd.DataFrame, Options]:
        """The location's named columns, and the rest of the model as `mixture` takes it."""
        names = self._names()
        parts: dict[str, Any] = {part: getattr(self, part) for part in {"skew", "df"} - self._columns.keys()}
        for part, matrix in self._matrices(X).items():
            parts[part] = pd.DataFrame(matrix, columns=[names[at] for at in self._columns[part]], copy=False)
        location = parts.pop("location")
        return location, Options(trials=self._trials(X), shared=self.shared, **parts)

    def _matrices(self, X: Floats) -> dict[str, Floats]:
        """The matrix of each part, but for those that are a constant without one."""
        whole = np.concatenate([np.ones((len(X), 1)), X], axis=1)
        return {
            part: whole if len(kept) == whole.shape[1] and kept == sorted(kept) else whole[:, kept]
            for part, kept in self._columns.items()
            if part in ("location", "zero") or kept != [0]
        }


class _StandIn:
    """One regression for the mean, with a link that keeps predictions in the response's range."""

    def __init__(
        self, family: Family, intercept: bool, X: Floats, y: Floats, trials: Any, weights: Floats | None
    ) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        self.family, self.unit = family, 1.0
        self.scaler = StandardScaler(with_mean=intercept).fit(X, sample_weight=weights)
        X, solver = self.scaler.transform(X), {"fit_intercept": intercept, "tol": 1e-10, "max_iter": 10_000}
        if family.has_trials:
            counts = np.concatenate([weights * y, weights * (_trial_counts(trials) - y)])
            self.name, self.model = "logistic regression", LogisticRegression(**solver)
            # Each outcome keeps some weight, so that there are always two. The weights' sum sets the ridge,
            # whose own option differs between releases of scikit-learn.
            counts = (counts + 1e-12 * np.tile(weights, 2)) / (RIDGE * counts.sum())
            self.model.fit(np.vstack([X, X]), np.repeat([1, 0], len(y)), counts)
        elif family.has_log_link:
            self.name, self.model = "Poisson regression", PoissonRegressor(alpha=RIDGE, **solver)
            self.unit = float(np.average(y, weights=weights)) if intercept or not weights @ y else 1.0
            self.model.fit(X, y / self.unit if self.unit else np.ones(len(y)), weights)
        else:
            self.name, self.model = (
                "least squares",
                LinearRegression(fit_intercept=intercept).fit(X, y, weights),
            )

    def predict(self, X: Floats, trials: Any) -> Floats:
        X = self.scaler.transform(X)
        if self.family.has_trials:
            return self.model.predict_proba(X)[:, 1] * _trial_counts(trials)
        return self.unit * self.model.predict(X)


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


def _trial_counts(trials: Any) -> Floats:
    return ONE_TRIAL if trials is None else np.atleast_1d(trials)


def _check_range(family: Family, y: Floats, options: Options, weights: Floats | None) -> None:
    """The check that `mixture` would have made."""
    outside = family.outside(y, _trial_counts(options.trials))
    if outside is not None:
        outside &= ((y != 0) | (options.zero is None)) & (True if weights is None else weights > 0)
        if outside.any():
            row = outside.argmax()
            raise ValueError(
                f"The {family.name} family needs y to be {family.support}, not {y[row]:g} (row {row})."
            )


def _one_column(option: str, given: Any, names: list[str], other_form: str = "") -> int | None:
    if given is None:
        return None
    if not isinstance(given, str) and np.shape(given) != (1,):
        raise TypeError(
            f"{option} must be {other_form}a column's name or a list of one position, not {given!r:.80}."
        )
    return _position(option, given if isinstance(given, str) else given[0], names)


def _positions(part: str, features: Any, names: list[str], taken: tuple[int | None, ...]) -> list[int]:
    if isinstance(features, str) and features == "all":
        return [at for at in range(len(names)) if at not in taken]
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
