"""The one entry point through which every regression reads its input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimix._core.linalg.columns import all_finite, is_constant
from estimix.aliases import Floats
from estimix.design.absorb.reader import FactorReader
from estimix.design.absorb.within import within
from estimix.design.categories import Coding
from estimix.design.censoring import Limits, given_limits, read_observation, refuse_gaps_for_open_ends
from estimix.design.design import Block, Design
from estimix.design.encoder import INTERCEPT, MatrixEncoder
from estimix.design.formula.bars import BarAdvice, refuse_bars
from estimix.design.formula.binding import Formulas
from estimix.design.formula.parser import Formula, parse_terms, split_formula
from estimix.design.formula.terms import ones
from estimix.design.limits import MAX_COLUMNS
from estimix.design.matrix import Matrix, default_names, index_of, read_matrix
from estimix.design.observation import Scheme
from estimix.design.redundancy import drop_redundant_dummies
from estimix.design.selection import FeatureRows, RowFilter
from estimix.design.table import NamedColumns, Rows, is_table, listed
from estimix.design.totals import refuse_total_row
from estimix.design.values import Values, as_floats, as_values, check_finite, kind_of, missing_rows, settle
from estimix.design.weights import RowOptions


def build_design(
    formula_or_y: Any,
    data_or_X: Any,
    *,
    parts: Mapping[str, Any] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    group: Any = None,
    absorb: Any = None,
    trials: Any = None,
    censor: Any = None,
    truncate: Any = None,
    rounded: Any = None,
    context: Mapping[str, Any] | None = None,
    instrumental: bool = False,
    offsets: bool = False,
    smooths: bool = False,
    binary: bool = False,
    intervals: bool = False,
    discrete: bool = False,
    bar_advice: BarAdvice | None = None,
) -> Design:
    """Check a regression's input and reduce it to float64 columns on the rows that are complete.

    Redundant dummies are dropped. Otherwise rank and the number of parameters are left to the estimator,
    since a prior can make up for both.

    Parameters
    ----------
    formula_or_y, data_or_X
        A formula and a frame or dict, or a vector and a matrix. The right side is the block "location".
    parts : mapping, optional
        Other blocks by name: each a one-sided formula, a matrix, or None for an intercept.
    weights, freq_weights, cluster, group : str or vector, optional
    absorb : str, list or vectors, optional
        Factors whose effects are taken out. The caller must then allow for ``absorbed``.
    trials : number, str or vector, optional
    censor, truncate : pair, optional
        A lower and an upper limit, each None, a number, a column's name or a vector.
    rounded : number, str or vector, optional
    context : mapping, optional
        The names that formulas may use besides columns. By default, the caller's.
    instrumental : bool
        Accept ``[endogenous ~ instruments]``, and always give a block "instruments". Without a bracket
        or such a part, the regressors are their own instruments.
    offsets : bool
        Accept ``offset()`` in the formula of any part. The caller must then use each block's ``offset``.
    smooths : bool
        Accept ``s()``, ``te()`` and ``re()``. The caller must then use each block's ``smooths``.
    binary : bool
        Accept a response of two levels, the second of which counts as 1.
    intervals : bool
        Accept ``Surv()``, ``interval()`` or a y of two columns. The caller must then use ``observation``.
    discrete : bool
        The response is a count.
    bar_advice : callable, optional
        Says how the estimator spells R's ``y ~ x | g``.
    """
    if isinstance(formula_or_y, str):
        refuse_bars(formula_or_y, bar_advice)
    parts = dict(parts or ())
    if instrumental and parts.get("instruments") is None:
        parts.pop("instruments", None)
    no_options = weights is freq_weights is cluster is group is trials is None
    is_exact = censor is None and truncate is None and rounded is None
    factors = codes = None
    if (
        no_options
        and is_exact
        and not parts
        and absorb is None
        and _are_clean_arrays(formula_or_y, data_or_X)
    ):
        encoder = MatrixEncoder(default_names(data_or_X.shape[1]), False)
        design = Design(formula_or_y, "y", {"location": Block(encoder, data_or_X)}, None, None)
    else:
        inputs = _Inputs(formula_or_y, data_or_X, context, instrumental, offsets, smooths, binary, absorb)
        if inputs.kind != "value":
            inputs.check_two_ends(intervals)
        for part, given in parts.items():
            inputs.add_part(part, given)
        options = {"weights": weights, "freq_weights": freq_weights, "cluster": cluster, "trials": trials}
        options["group"] = group
        design = inputs.design(options, {} if is_exact else given_limits(censor, truncate, rounded), discrete)
        factors = inputs.factors.learn() if inputs.factors else None
        codes = inputs.formulas.codes() if inputs.formulas else None
    if is_constant(design.y) and not _exposure_varies(design):
        raise _constant_response(design)
    drop_redundant_dummies(design, codes)
    if instrumental:
        design.blocks.setdefault("instruments", design.blocks["location"])
    return design if factors is None else within(design, factors)


def _exposure_varies(design: Design) -> bool:
    """Whether equal responses still stand for different rates."""
    exposures = design.trials, design.blocks["location"].offset
    return any(each is not None and not is_constant(each) for each in exposures)


def _constant_response(design: Design) -> ValueError:
    start = f"The response {design.response!r} is constant"
    if design.n_rows == 1:
        return ValueError(
            f"{start}, as there is only one row to fit. A model needs more rows than parameters."
        )
    return ValueError(f"{start}: it is {design.y[0]:g} in all {design.n_rows:,} rows.")


def _are_clean_arrays(y: Any, X: Any) -> bool:
    """Whether there is nothing to convert, drop or refuse, as in a simulation's many small fits."""
    return (
        type(y) is type(X) is np.ndarray
        and y.dtype == X.dtype == np.float64
        and (y.ndim, X.ndim) == (1, 2)
        and 0 < len(y) == len(X)
        and 0 < X.shape[1] <= MAX_COLUMNS
        and y.flags.aligned
        and X.flags.aligned
        and all_finite(y)
        and all_finite(X)
    )


class _Inputs:
    """A model's inputs on all their rows. Each block is a formula, a matrix or an intercept."""

    def __init__(
        self,
        first: Any,
        second: Any,
        context: Mapping[str, Any] | None,
        instrumental: bool,
        offsets: bool,
        smooths: bool,
        binary: bool,
        absorb: Any,
    ) -> None:
        self.second, self.context, self.offsets, self.binary = second, context, offsets, binary
        self.smooths = smooths
        self.formulas: Formulas | None = None
        self.factors: FactorReader | None = None
        self.matrices: dict[str, Matrix] = {}
        self.suspect: list[str] = []  # the matrices that hold a NaN or an infinity
        self.parts = ["location"]
        self.y: Values | None = None
        self.kind = "value"  # as in `Scheme`
        if isinstance(first, str):
            self._read_formula(first, instrumental, absorb)
        else:
            self._read_arrays(first, second)
            self.factors = None if absorb is None else FactorReader(absorb, self.rows, None, context)
        if self.rows.count == 0:
            raise ValueError(f"{self.rows.source} is empty: it has no rows.")

    def _read_formula(self, text: str, instrumental: bool, absorb: Any) -> None:
        formula = split_formula(text)
        if formula.response is None:
            raise ValueError(f"The formula {text!r} has no response. Write it as 'y ~ x'.")
        if formula.endogenous + formula.instruments and not instrumental:
            raise ValueError(f"The formula {text!r} has instruments, which only gmm takes.")
        self.formulas = Formulas(NamedColumns(self.second, "data"), self.context, self.offsets, self.smooths)
        self.rows = self.formulas.table.rows
        if absorb is not None:
            self.factors = FactorReader(absorb, self.rows, self.formulas.table, self.context)
            self.formulas.absorbed = set(self.factors.columns)
        self.formulas.add_model(formula)
        self.parts = list(self.formulas.terms)
        self.response, self.kind = self.formulas.response_name, self.formulas.response_kind

    def _read_arrays(self, y: Any, X: Any) -> None:
        if X is None or isinstance(X, str):
            raise TypeError("Pass a formula and then data, or a vector y and then a matrix X.")
        count = len(y) if hasattr(y, "shape") and y.shape else len(as_values(y, "y"))
        index = index_of(y)
        self.rows = Rows(count, index_of(X) if index is None else index, "y")
        name = getattr(y, "name", None)
        self.response = name if isinstance(name, str) and name else "y"
        if np.shape(y if hasattr(y, "shape") else as_values(y, "y"))[1:] == (2,):
            self.y, self.kind = read_matrix(y, "y", self.rows).values, "interval"
        else:
            values = self.rows.read_vector(y, "y")
            self.y = values if self.binary else as_floats(values, "y")
        self.matrices["location"] = read_matrix(X, "X", self.rows)

    def check_two_ends(self, is_accepted: bool) -> None:
        what = self.response if self.y is None else "A y of two columns"
        if not is_accepted:
            start = "" if self.y is None else f"y must be one-dimensional, not of shape {self.y.shape}. "
            raise ValueError(f"{start}{what} is a censored response, which needs a likelihood. Use mle.")
        if self.binary:
            raise ValueError(
                f"{what} is a censored response, and a binary one cannot be. "
                "For successes out of several attempts, give the successes as the response, and trials=."
            )
        if self.kind == "interval" and len(ends := self._columns_of_response()) == 2:
            refuse_gaps_for_open_ends(ends[0], ends[1], self.rows.index)

    def _columns_of_response(self) -> list[Values]:
        """The data that it reads, on every row."""
        if self.y is not None:
            return list(self.y.T)
        assert self.formulas is not None
        features, columns = self.formulas.features, self.formulas.columns
        return [settle(columns[name]) for atom in self.formulas.response for name in features[atom].variables]

    def add_part(self, part: str, given: Any) -> None:
        if part in self.parts:
            raise ValueError(f"{part} are given twice: in the formula, and as {part}=.")
        self.parts.append(part)
        if isinstance(given, str):
            self._add_formula(part, split_formula(given), given)
        elif given is not None:
            self.matrices[part] = read_matrix(given, part, self.rows)

    def _add_formula(self, part: str, formula: Formula, text: str) -> None:
        if formula.response is not None or formula.endogenous + formula.instruments:
            raise ValueError(f"{part} must be a one-sided formula such as '~ x', not {text!r}.")
        if self.formulas is None:
            if not is_table(self.second):
                if parse_terms(formula.right, ("",)).terms == ((),):
                    return
                raise TypeError(
                    f"{part}={text!r} needs named columns, and X has none. Pass {part} as a matrix."
                )
            self.formulas = Formulas(
                NamedColumns(self.rows.match(self.second, "X"), "X"), self.context, self.offsets, self.smooths
            )
        self.formulas.add_part(part, formula.right)

    def design(self, row_options: dict[str, Any], given: dict[str, Any], discrete: bool) -> Design:
        """``given`` holds the limits of the response."""
        formulas, selection = self.formulas, RowFilter(self.rows.count)
        options = RowOptions(row_options, self.rows, formulas.table if formulas else None)
        limits = Limits(given, self.rows, formulas.table if formulas else None) if given else None
        feature_rows = (
            FeatureRows(formulas.features, formulas.columns, self.rows, selection) if formulas else None
        )
        if self.y is not None:
            selection.drop(missing_rows(self.y))
        self.suspect = [part for part, matrix in self.matrices.items() if not all_finite(matrix.values)]
        for part in self.suspect:
            selection.drop(missing_rows(self.matrices[part].values))
        options.drop_missing(selection)
        if self.factors:
            self.factors.drop_missing(self.rows, selection)
        if limits:
            limits.columns.drop_missing(selection)
        if (n_complete := selection.n_rows) == 0:
            raise self._no_complete_row({**options.values, **(limits.columns.values if limits else {})})
        options.drop_weightless(selection)

        if formulas and feature_rows:
            formulas.evaluate(feature_rows, options.values.get("freq_weights"), self.binary)
        design, columns = self._assemble(selection)
        if limits or self.kind != "value":
            self._observe(design, columns, limits, selection, discrete)
        design.variables = dict(feature_rows.kept.columns) if feature_rows else {}
        design.n_dropped, design.n_zero_weight = self.rows.count - n_complete, n_complete - selection.n_rows
        options.attach(design, selection)
        return design

    def _observe(
        self,
        design: Design,
        columns: list[Floats],
        limits: Limits | None,
        selection: RowFilter,
        discrete: bool,
    ) -> None:
        encoder = None
        if self.kind != "value":
            encoder, design.response_encoder, design.response_levels = design.response_encoder, None, None
        scheme = Scheme(self.kind, discrete, limits.sources if limits else {}, encoder=encoder)
        values = limits.on_rows(selection) if limits else {}
        design.observation = read_observation(columns, values, scheme, self.response, design.index)
        design.y = design.observation.y

    def _assemble(self, selection: RowFilter) -> tuple[Design, list[Floats]]:
        """The design, and the columns of its response, of which it holds the first."""
        blocks = {part: self._block(part, selection) for part in self.parts}
        if self.y is not None and self.kind == "interval":
            ends = list(selection.take(self.y).T)
            return Design(ends[0], self.response, blocks, self.rows.index, selection.keep), ends
        if self.y is not None:
            design = self._on_arrays(blocks, selection)
            return design, [design.y]
        assert self.formulas is not None
        columns, encoder, levels = self.formulas.response_values()
        design = Design(columns[0], self.response, blocks, self.rows.index, selection.keep)
        design.response_levels = levels if self.binary else None
        design.response_encoder = encoder
        design.endogenous = self.formulas.endogenous(blocks["location"])
        return design, columns

    def _on_arrays(self, blocks: dict[str, Block], selection: RowFilter) -> Design:
        y = settle(selection.take(self.y))
        levels: tuple[Any, ...] | None = (False, True) if y.dtype.kind == "b" else None
        if kind_of(y) == "labels":
            coding, y = Coding.learn(self.response, y, None)
            levels = coding.as_binary()
        y = as_floats(y, "y")
        check_finite(y, f"The response {self.response!r}")
        X = self.matrices["location"]
        if X.is_named:  # as a sheet's columns are
            varying = {name: x for name, x in zip(X.names, X.values.T, strict=True) if not is_constant(x)}
            refuse_total_row({self.response: self.y, **varying}, selection.keep)
        design = Design(y, self.response, blocks, self.rows.index, selection.keep)
        design.response_levels = levels
        return design

    def _block(self, part: str, selection: RowFilter) -> Block:
        if self.formulas and part in self.formulas.terms:
            return self.formulas.block(part, selection)
        if part not in self.matrices:
            return Block(INTERCEPT, [ones(selection.n_rows)])
        values, names, is_named = self.matrices[part]
        matrix = Matrix(selection.take(values), names, is_named)
        if part in self.suspect:
            matrix.check_finite(_argument(part))
        return Block(MatrixEncoder(names, is_named), matrix.values)

    def _no_complete_row(self, options: dict[str, Values]) -> ValueError:
        inputs = {
            **(self.formulas.columns if self.formulas else {}),
            **(self.factors.columns if self.factors else {}),
            **({} if self.y is None else {self.response: self.y}),
            **{_argument(part): matrix.values for part, matrix in self.matrices.items()},
            **options,
        }
        masks = {name: mask for name, values in inputs.items() if (mask := missing_rows(values)) is not None}
        blamed = [name for name, mask in masks.items() if mask.all()] or list(masks)
        where = f" in {listed(blamed)}" if blamed else ""
        return ValueError(f"No rows are left: every one has a missing value{where}.")


def _argument(part: str) -> str:
    return "X" if part == "location" else part
