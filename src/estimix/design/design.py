"""The checked numbers that every estimator starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design.absorb.absorbed import Absorbed
from estimix.design.dropped import Dropped
from estimix.design.encoder import Encoder, MatrixEncoder
from estimix.design.formula.terms import ones
from estimix.design.groups import Groups
from estimix.design.needed import needed_variables
from estimix.design.observation import Observation
from estimix.design.smooths.smooth import SmoothRows
from estimix.design.ways import Ways
from estimix.inputs.weights import Weighting


class Block:
    """The columns of one linear predictor, held as a list or as a matrix and converted on demand.

    ``offset`` is added to the predictor with no coefficient. It is never the caller's memory.
    ``smooths`` are the penalised terms, whose unpenalised parts are among the columns.
    """

    __slots__ = ("_columns", "_matrix", "encoder", "names", "offset", "smooths")

    def __init__(
        self,
        encoder: Encoder,
        values: list[Floats] | Floats,
        offset: Floats | None = None,
        smooths: tuple[SmoothRows, ...] = (),
    ) -> None:
        self.encoder, self.names, self.offset, self.smooths = encoder, encoder.names, offset, smooths
        self._columns: list[Floats] | None = values if isinstance(values, list) else None
        self._matrix: Floats | None = None if isinstance(values, list) else values

    @property
    def columns(self) -> list[Floats]:
        """One-dimensional arrays, which may be strided or read-only."""
        if self._columns is None:
            self._columns = list(self.matrix.T)
        return self._columns

    @property
    def matrix(self) -> Floats:
        """Rows by columns, in either memory order. It may be the caller's own array."""
        if self._matrix is None:
            self._matrix = np.array(self.columns).T
        return self._matrix

    def part(self, rows: slice | Ints) -> Floats:
        """Some rows of `matrix`, without making the whole of it, which would be a second copy of the data."""
        if self._matrix is not None:
            return self._matrix[rows]
        return np.array([column[rows] for column in self.columns]).T

    def take(self, rows: Ints) -> "Block":
        offset = None if self.offset is None else self.offset[rows]
        smooths = tuple(each.take(rows) for each in self.smooths)
        if self._columns is None:
            return Block(self.encoder, _take_rows(self.matrix, rows), offset, smooths)
        return Block(self.encoder, [_take(column, rows) for column in self._columns], offset, smooths)

    def holding(self, values: list[Floats] | Floats) -> "Block":
        """The same block, with its columns in other memory."""
        return Block(self.encoder, values, self.offset, self.smooths)

    def without(self, dropped: Dropped | None) -> "Block":
        if dropped is None:
            return self
        kept = dropped.kept
        values = [self.columns[at] for at in kept] if self._matrix is None else self._matrix[:, kept]
        encoder = self.encoder.without(dropped)
        pairs = zip(self.smooths, encoder.smooths, strict=True)
        return Block(encoder, values, self.offset, tuple(rows._replace(smooth=t.smooth) for rows, t in pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._columns if self._matrix is None else self._matrix
        return Block, (self.encoder, values, self.offset, self.smooths)


def _take_rows(matrix: Floats, rows: Ints) -> Floats:
    """Along the matrix's own memory order, which is several times quicker than indexing."""
    if matrix.flags.f_contiguous:
        return matrix.T.take(rows, axis=1).T
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]


def _take(column: Floats, rows: Ints) -> Floats:
    return ones(len(rows)) if column.strides == (0,) and column[0] == 1 else column[rows]


class Design:
    """A response, its blocks of columns and its weights, on the rows that are used.

    A design may borrow the caller's memory. Never write to it, and call `owned` before keeping it.

    Attributes
    ----------
    y : ndarray
    response : str
        The name of ``y``.
    blocks : dict of Block
        "location", and any other part that was asked for.
    weights, freq_weights : ndarray or None
        Positive: rows of zero weight are left out.
    trials : ndarray or None
        Whole and positive: rows with no trials are left out, and counted in ``n_zero_weight``.
    trials_source : str, float or None
        The column or the number that ``trials`` came from, for `new_trials`.
    response_levels : tuple or None
        What 0 and 1 stand for, where the response was boolean or had two levels.
    cluster : ndarray or None
        Codes from 0, with none skipped. Of several ways, that with the fewest clusters.
    ways : Ways or None
        The clusters, if they are in several ways.
    groups : Groups or None
    level_terms : mapping
        The ``re`` terms of each part that an estimator has taken out of its block, to eliminate them.
    n_dropped, n_zero_weight : int
        The rows left out for a missing value, and for a weight of zero.
    endogenous : tuple of str
        The last columns of "location", if the formula had a bracket.
    variables : dict
        The data columns that the formulas read, as NumPy or pandas arrays.
    response_encoder : Encoder or None
        For `new_response`. None on arrays, and for ``Surv`` and ``interval``.
    observation : Observation or None
        Where the response is censored, truncated or rounded. Its ``y`` is the design's.
    absorbed : Absorbed or None
        Under ``absorb=``, the effects that have been taken out of ``y`` and of every block.
    """

    weights: Floats | None = None
    freq_weights: Floats | None = None
    trials: Floats | None = None
    trials_source: str | float | None = None
    response_levels: tuple[Any, ...] | None = None
    cluster: Ints | None = None
    ways: Ways | None = None
    groups: Groups | None = None
    level_terms: Mapping[str, tuple[SmoothRows, ...]] = {}
    n_dropped = 0
    n_zero_weight = 0
    endogenous: tuple[str, ...] = ()
    response_encoder: Encoder | None = None
    observation: Observation | None = None
    absorbed: Absorbed | None = None

    def __init__(
        self, y: Floats, response: str, blocks: dict[str, Block], index: pd.Index | None, kept: Any
    ) -> None:
        """``index`` labels the rows of the input, and ``kept`` is a mask or the positions of those used."""
        self.y, self.response, self.blocks = y, response, blocks
        self.variables: dict[str, Any] = {}
        self._labels = (index, kept)
        self._is_owned = kept is not None  # dropping rows has copied everything

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def nobs(self) -> int:
        """The number of observations, counting each row as often as ``freq_weights`` says."""
        return len(self.y) if self.freq_weights is None else int(self.freq_weights.sum())

    @property
    def df_absorbed(self) -> int:
        """The degrees of freedom that absorbed effects take."""
        return 0 if self.absorbed is None else self.absorbed.counts.rank

    @property
    def nobs_within(self) -> int:
        """The observations' worth of variation that absorbed effects leave."""
        return self.nobs - self.df_absorbed

    @property
    def df_charged(self) -> int:
        """The absorbed effects that shrink a sandwich. Effects that are nested in the clusters do not."""
        if self.absorbed is None or self.cluster is None:
            return self.df_absorbed
        return self.absorbed.counts.beyond_clusters

    @property
    def given_y(self) -> Floats:
        """The response with any absorbed effects still in it."""
        return self.y if self.absorbed is None else self.absorbed.y

    @property
    def encoders(self) -> dict[str, Encoder]:
        return {part: block.encoder for part, block in self.blocks.items()}

    @property
    def index(self) -> pd.Index:
        """The labels of the rows that are used; their positions if the input had no index."""
        index, kept = self._labels
        if kept is not None:
            index = (pd.RangeIndex(len(kept)) if index is None else index)[kept]
        elif index is None:
            index = pd.RangeIndex(self.n_rows)
        self._labels = (index, None)
        return index

    def weighting(self) -> Weighting:
        return Weighting.of(self.weights, self.freq_weights)

    def require_rows(self, n_parameters: int) -> None:
        """Refuse a model that has more parameters than there are observations."""
        if n_parameters > self.nobs:
            dropped = f" ({self.n_dropped:,} more have missing values)" if self.n_dropped else ""
            raise ValueError(
                f"The model for {self.response!r} has more parameters than rows: "
                f"{n_parameters:,} parameters for {self.nobs:,} rows{dropped}."
            )

    def take(self, rows: Ints) -> "Design":
        """A copy that holds these rows, in this order. They may repeat."""
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == np.bool_ else np.array(rows)
        taken = self._copy()
        taken.y = self.y[rows]
        taken.observation = None if self.observation is None else self.observation.take(rows)
        taken.blocks = {part: block.take(rows) for part, block in self.blocks.items()}
        taken.variables = {name: values[rows] for name, values in self.variables.items()}
        taken.weights = None if self.weights is None else self.weights[rows]
        taken.freq_weights = None if self.freq_weights is None else self.freq_weights[rows]
        taken.trials = None if self.trials is None else self.trials[rows]
        taken.cluster = None if self.cluster is None else pd.factorize(self.cluster[rows])[0]
        taken.groups = None if self.groups is None else self.groups.take(rows)
        if self.ways is not None:
            taken.ways = self.ways.take(rows)
            taken.cluster = taken.ways.fewest
        taken._labels = (self.index, rows)
        taken._is_owned = True
        return taken

    def owned(self) -> "Design":
        """The same design, sharing no memory with the caller. A column used twice is copied once."""
        if self._is_owned:
            return self
        copies: dict[int, Any] = {}

        def own(values: Any) -> Any:
            if values is None:
                return None
            if id(values) not in copies:
                copies[id(values)] = (
                    values.copy(order="K") if isinstance(values, np.ndarray) else values.copy()
                )
            return copies[id(values)]

        mine = self._copy()
        mine.y, mine.weights, mine.freq_weights = own(self.y), own(self.weights), own(self.freq_weights)
        mine.trials = own(self.trials)
        mine.variables = {name: own(values) for name, values in self.variables.items()}
        mine.blocks = {}
        has_matrix_variable = any(values.ndim == 2 for values in self.variables.values())
        for part, block in self.blocks.items():
            if isinstance(block.encoder, MatrixEncoder) or has_matrix_variable:
                mine.blocks[part] = block.holding(own(block.matrix))
            else:  # a formula's column is either one of the variables, or was made here
                mine.blocks[part] = block.holding([copies.get(id(each), each) for each in block.columns])
        if (index := self._labels[0]) is not None:
            mine._labels = (index.copy(), self._labels[1])  # an index's values are fixed, but its name is not
        mine._is_owned = True
        return mine

    def stacked(self) -> "Design":
        """An `owned` design of whole matrices and few ``variables``, which copies each column only once."""
        if self.absorbed is not None:
            return self
        bare = self.without_columns()
        bare.blocks = {p: b for p, b in self.blocks.items() if isinstance(b.encoder, MatrixEncoder)}
        bare.variables = self.needed_variables()
        mine = bare.owned()
        mine.blocks = {
            part: mine.blocks.get(part) or block.holding(np.array(block.columns).T)
            for part, block in self.blocks.items()
        }
        return mine

    def needed_variables(self) -> dict[str, Any]:
        """Those that the effects on a line need, besides its columns."""
        names = needed_variables([self.blocks["location"].encoder]) if self.variables else ()
        return {name: self.variables[name] for name in names}

    def without_columns(self) -> "Design":
        bare = self._copy()
        bare.variables, bare.blocks = {}, {}
        return bare

    def with_response(self, y: Floats) -> "Design":
        """The same rows with another response, which is exactly observed, and is not copied."""
        if y.shape != self.y.shape:
            raise ValueError(f"y must have shape {self.y.shape}, not {y.shape}.")
        other = self._copy()
        other.y, other.observation = y, None
        if self.response in self.variables:
            other.variables = {**self.variables, self.response: y}
        return other

    def _copy(self) -> "Design":
        other = Design.__new__(Design)  # several times quicker than copy.copy
        vars(other).update(vars(self))
        return other


def shared_columns(design: Design) -> dict[int, int]:
    """For each regressor that is also an instrument, its place among the instruments."""
    X, Z = design.blocks["location"], design.blocks["instruments"]
    step = max(design.n_rows // 1000, 1)
    candidates: dict[bytes, list[int]] = {}
    for at, column in enumerate(Z.columns):
        candidates.setdefault(column[::step].tobytes(), []).append(at)
    shared = {}
    for j, column in enumerate(X.columns):
        for at in candidates.get(column[::step].tobytes(), ()):
            if column is Z.columns[at] or np.array_equal(column, Z.columns[at]):
                shared[j] = at
                break
    return shared
