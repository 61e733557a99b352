"""Drops the dummies that other columns explain, such as the empty cells of an interaction.

A dummy is any column that crosses a factor. Which of a dependent set goes decides what the others mean, so it
is, in order: a named baseline; a factor that finer ones explain; a slope by level; an interaction; a level of
the factor with the fewest; and, as in R, the last. Collinear numeric columns are left for `check_rank`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.design.algebra import lengths, quiet_blas
from estimix.design.design import Block, Design
from estimix.design.dropped import ROUNDING, Dropped
from estimix.design.encoder import Encoder, FormulaEncoder
from estimix.design.formula.parser import Atom
from estimix.design.formula.terms import Origin, Product
from estimix.design.rank import triangular_factor

DEPENDENT = 1e-11  # what pivoting leaves of a unit column that others explain is rounding, well below this
INVOLVED = 1e-6  # a column's share of a dependence. One row's dummy among a billion rows has 3e-5
CLEARLY_INDEPENDENT = 1e-7  # the squared share of a column that is left, which cross-products can vouch for
ROWS_FOR_EACH_COLUMN = 16  # in a sample that misses a level of ordinary size once in e^16 times
CHUNK_ROWS = 4_096


def drop_redundant_dummies(design: Design, codes: Mapping[Atom, Ints] | None = None) -> None:
    """Replaces each block that has any. An exogenous regressor that is kept stays an instrument.

    The factors' ``codes``, if each of their levels has rows, spare most blocks a pass over their columns.
    """
    blocks = design.blocks
    for part, block in blocks.items():
        if not (crossing := _products_with_factors(block.encoder)):
            continue
        fixed = blocks["location"].names if part == "instruments" else ()
        is_additive = not fixed and all(len(product) == 1 for product in crossing)
        if codes and is_additive and _are_linked([codes[product[0][0]] for product in crossing]):
            continue
        with quiet_blas(design.n_rows, len(block.names)):
            if not _is_clearly_independent(block, design.n_rows):
                R = triangular_factor(block.columns)
                blocks[part] = block.without(redundant_dummies(block.encoder, R, fixed))
    if design.endogenous:
        design.endogenous = tuple(name for name in design.endogenous if name in blocks["location"].names)


def _products_with_factors(encoder: Encoder) -> list[Product]:
    if not isinstance(encoder, FormulaEncoder):
        return []
    return [each for each in encoder.products if any(encoder.features[atom].coding for atom, _ in each)]


def _are_linked(factors: list[Ints]) -> bool:
    """Whether these factors' dummies share only the constant, as tables of counts show. False is no proof."""
    if len(factors) == 1:
        return True
    sizes = [int(each.max()) + 1 for each in factors]
    step = len(factors[0]) // (ROWS_FOR_EACH_COLUMN * sum(sizes) + 200)
    return (step > 1 and _are_linked_on([each[::step] for each in factors], sizes)) or _are_linked_on(
        factors, sizes
    )


def _are_linked_on(factors: list[Ints], sizes: list[int]) -> bool:
    """What is linked on some rows is so on all."""
    (size, largest), *others = sorted(zip(sizes, factors, strict=True), key=lambda pair: -pair[0])

    def against_others(levels: int, codes: Ints) -> Floats:
        tables = [
            np.bincount(codes * n + other, minlength=levels * n).reshape(levels, n) for n, other in others
        ]
        return np.concatenate([table[:, 1:] for table in tables], axis=1, dtype=np.float64)

    gram = np.concatenate([against_others(*other)[1:] for other in others])
    shared = (
        against_others(size, largest) / np.sqrt(np.maximum(np.bincount(largest, minlength=size), 1))[:, None]
    )
    with quiet_blas(*shared.shape):
        return _is_clearly_positive(gram - shared.T @ shared, gram.diagonal())


def _is_clearly_independent(block: Block, n: int) -> bool:
    """A quick test that most blocks pass. What is independent on some rows is so on all."""
    few = ROWS_FOR_EACH_COLUMN * len(block.names) + 200
    if n > 2 * few:
        rows = np.sort(np.random.default_rng(0).integers(n, size=few))
        if has_full_rank(block.part(rows[at : at + CHUNK_ROWS]) for at in range(0, few, CHUNK_ROWS)):
            return True
    return has_full_rank(block.part(slice(at, at + CHUNK_ROWS)) for at in range(0, n, CHUNK_ROWS))


def has_full_rank(chunks: Iterable[Floats]) -> bool:
    """Whether cross-products show the columns of these rows to be independent. False is no proof."""
    with np.errstate(all="ignore"):
        gram = np.asarray(sum(part.T @ part for part in chunks))
        return _is_clearly_positive(gram, gram.diagonal())


def _is_clearly_positive(gram: Floats, squares: Floats) -> bool:
    factor, failed = linalg.lapack.dpotrf(gram)
    return not failed and bool((factor.diagonal() ** 2 > CLEARLY_INDEPENDENT * squares).all())


def redundant_dummies(encoder: Encoder, R: Floats, fixed: Collection[str] = ()) -> Dropped | None:
    """The dummies to drop, given the factor of the block's columns. Those named in ``fixed`` stay."""
    if not np.isfinite(R).all():
        return None
    origins, is_free = encoder.origins, np.array([name not in fixed for name in encoder.names])
    space, is_zero = Dependence(R), lengths(R) == 0
    _set_aside_numbers(space, origins, is_free, is_zero)
    gone = [at for at in np.flatnonzero(is_zero & is_free).tolist() if origins[at].factors]
    gone += _remove_dummies(space, origins, is_free)
    return _record(encoder.names, R, sorted(gone), space.independent()) if gone else None


class Dependence:
    """The combinations of some columns, each scaled to length one, that are zero in every row.

    ``basis @ basis.T`` is the projection onto them. Columns of zeros count as removed from the start.
    """

    def __init__(self, R: Floats) -> None:
        sizes = lengths(R)
        self._is_removed = sizes == 0
        present = np.flatnonzero(sizes)
        self.basis = np.zeros((len(sizes), 0))
        if not present.size:
            return
        factor, order = linalg.qr(R[:, present] / sizes[present], mode="r", pivoting=True)
        rank = int(np.count_nonzero(np.abs(factor.diagonal()) > DEPENDENT))
        if rank < len(present):
            shares = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
            self.basis = np.zeros((len(sizes), len(present) - rank))
            self.basis[present[order]] = np.linalg.qr(np.vstack([-shares, np.eye(shares.shape[1])]))[0]

    def involved(self) -> np.ndarray:
        """The columns that take part in a dependence."""
        return np.linalg.norm(self.basis, axis=1) > INVOLVED

    def independent(self) -> Ints:
        """The columns that have not been removed."""
        return np.flatnonzero(~self._is_removed)

    def count_explained(self, columns: Sequence[int], without: np.ndarray) -> int:
        """How many of these columns are redundant, with no help from those in the mask ``without``."""
        own = self.basis[columns]
        if not (np.abs(own) > INVOLVED).any():
            return 0
        if without.any():
            _, sizes, directions = np.linalg.svd(self.basis[without], full_matrices=False)
            barred = directions[sizes > INVOLVED]
            own = own - own @ barred.T @ barred
        return int(np.count_nonzero(linalg.svdvals(own) > INVOLVED))

    def remove(self, candidates: Sequence[int]) -> list[int]:
        """Removes in turn each of these that the remaining columns explain, and returns them."""
        removed = []
        for at in candidates:
            if (size := np.linalg.norm(self.basis[at])) > INVOLVED:
                direction = self.basis[at] / size
                self.basis -= np.outer(self.basis @ direction, direction)
                removed.append(at)
        self._is_removed[removed] = True
        return removed


def _by_product(origins: Sequence[Origin], chosen: np.ndarray) -> list[list[int]]:
    """The chosen columns of each product, from the last to the first."""
    groups: dict[object, list[int]] = {}
    for at in np.flatnonzero(chosen)[::-1].tolist():
        groups.setdefault(origins[at].product, []).append(at)
    return list(groups.values())


def _set_aside_numbers(
    space: Dependence, origins: Sequence[Origin], is_free: np.ndarray, is_zero: np.ndarray
) -> None:
    """Removes from ``space`` the columns of numeric variables that are at fault themselves.

    To drop a dummy in their place would report a coefficient for them that means nothing.
    """
    is_numeric = np.array([bool(origin.numbers) for origin in origins])
    for columns in _by_product(origins, is_numeric & is_free & ~is_zero):
        own = origins[columns[0]]
        if not space.involved()[columns].any():
            continue
        if not own.factors:  # its own slopes by level may explain it, and one of them then goes
            slopes = np.array([bool(each.factors) and each.numbers == own.numbers for each in origins])
            if space.count_explained(columns, slopes):
                space.remove(columns)
        elif space.count_explained(columns, np.zeros_like(is_zero)) == len(columns):
            foreign = np.array([not each.numbers <= own.numbers for each in origins])
            if space.count_explained(columns, foreign) < len(columns):
                space.remove(columns)


def _remove_dummies(space: Dependence, origins: Sequence[Origin], is_free: np.ndarray) -> list[int]:
    is_dummy = np.array([bool(origin.factors) for origin in origins])
    groups = _by_product(origins, is_dummy & is_free)
    groups.sort(key=lambda own: (not origins[own[0]].numbers, -len(origins[own[0]].product), len(own)))
    gone = space.remove([at for columns in groups for at in columns if origins[at].is_baseline])
    for columns in groups:
        own = origins[columns[0]]
        if len(own.product) == 1 and space.involved()[columns].all():
            # A main effect does not give way to its own interactions.
            barred = np.array([bool(each.numbers) or each.factors > own.factors for each in origins])
            gone += space.remove(columns) if space.count_explained(columns, barred) == len(columns) else []
    return gone + space.remove([at for columns in groups for at in columns])


def _record(names: tuple[str, ...], R: Floats, gone: list[int], independent: Ints) -> Dropped:
    sizes, rank = lengths(R), len(independent)
    relation = np.zeros((len(names), len(gone)))
    if rank:
        factor = triangular_factor([R[:, independent] / sizes[independent], R[:, gone]])
        shares = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
        shares[np.abs(shares) <= ROUNDING * sizes[gone]] = 0
        relation[independent] = shares / sizes[independent, None]
    return Dropped(names, np.array(gone), "redundant", np.delete(relation, gone, axis=0), sizes[gone])
