"""The within transformation: a design less what the absorbed effects explain.

By the theorem of Frisch, Waugh and Lovell, it has the coefficients and residuals of the model with dummies.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimix import memory
from estimix._core.linalg.levels import is_nested
from estimix.aliases import Floats, Ints
from estimix.design.absorb.absorbed import Absorbed, Counts
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.factors import Factors
from estimix.design.absorb.projection import Projected, Projection
from estimix.design.algebra import EPSILON, quiet_blas
from estimix.design.design import Block, Design, shared_columns
from estimix.design.dropped import Dropped
from estimix.design.magnitudes import LARGEST_LENGTH, SMALLEST_LENGTH, out_of_range
from estimix.design.rank import (
    SINGLE_ROUNDING,
    TOLERANCE,
    check_rank,
    holds_rounded_singles,
    triangular_factor,
)
from estimix.design.redundancy import redundant_dummies
from estimix.design.table import listed

EXPLAINED = "explained by the absorbed effects"
UNCONVERGED = (
    "The absorbed effects could not be solved for to full precision. The factors are linked by very few "
    "rows, or the weights span a very wide range."
)
SAMPLED_ROWS = 2_000  # and so many for each column again, which show most designs to have full rank


class Stack(NamedTuple):
    """The regressors, the response, and the instruments that are no regressor: a row of ``values`` for each.

    ``places`` has the rows of each block's columns.
    """

    values: Floats
    given: list[Floats]
    names: list[str]
    places: dict[str, Ints]

    @classmethod
    def of(cls, design: Design) -> "Stack":
        X = design.blocks["location"]
        given, names = [*X.columns, design.y], [*X.names, design.response]
        places = {"location": np.arange(len(X.names))}
        if (Z := design.blocks.get("instruments")) is not None:
            # A column in both blocks is transformed once, so that its two copies stay equal to the bit.
            found = {at: j for j, at in shared_columns(design).items()}
            for at in (at for at in range(len(Z.names)) if at not in found):
                found[at] = len(given)
                given.append(Z.columns[at])
                names.append(Z.names[at])
            places["instruments"] = np.array([found[at] for at in range(len(Z.names))], dtype=np.intp)
        memory.require(2 * len(given) * design.n_rows, "Absorbing the effects", "Use fewer columns or rows.")
        return cls(np.array(given), given, names, places)

    @property
    def response(self) -> int:
        return len(self.places["location"])


def within(design: Design, factors: Factors) -> Design:
    """The design without its singletons, and less the effects. It owns its memory."""
    dummies, stack = factors.dummies, Stack.of(design)
    sizes = dummies.totals(design.freq_weights)
    is_alone = dummies.singletons(sizes)
    rows = None if is_alone is None else np.flatnonzero(~is_alone)
    if rows is not None and not rows.size:
        raise ValueError(
            f"No rows are left: the absorbed effects ({listed(term.name for term in factors.terms)}) fit "
            "every one exactly, as each is alone in a level. Does a factor identify the rows?"
        )
    result = design.without_columns()
    result.variables = design.needed_variables()
    result = result.owned() if rows is None else result.take(rows)
    if result.ways is not None:
        result.ways = dataclasses.replace(result.ways, pooled=True)
    if design.weights is None:
        projection = Projection(dummies, design.freq_weights, sizes)
    else:
        weights = design.weights / result.weighting().unit
        weights = weights if design.freq_weights is None else weights * design.freq_weights
        projection = Projection(dummies, weights, dummies.totals(weights))
    with quiet_blas(design.n_rows, 1):
        with np.errstate(all="ignore"):  # an overflow shows in the lengths
            found = projection.remove(stack.values)
        _check_range(stack, found)
        if rows is not None:
            stack = stack._replace(values=stack.values.take(rows, axis=1))
        noise = _noise(stack, found)
        y, result.y = result.y, stack.values[stack.response]
        if found.remainders[stack.response] <= noise[stack.response]:
            raise ValueError(
                f"The absorbed effects explain the response {design.response!r} exactly: it does not vary "
                "within their levels."
            )
        counts = _count(dummies, rows, result)
        places = _set_blocks(result, design.blocks, stack, found, noise)
    result.absorbed = Absorbed(
        factors,
        projection,
        rows,
        counts,
        y,
        design.blocks["location"].encoder,
        found.effects[:, : stack.response + 1],
        {part: noise[own] for part, own in places.items()},
        (found.errors + 4 * EPSILON * found.lengths)[[*places["location"], stack.response]],
        found.converged,
    )
    return result


def within_again(design: Design, absorbed: Absorbed, rows: Ints) -> Design:
    """A resample of transformed ``rows``, less its own effects. It will do for estimates, but not for errors.

    The first effects lie in the span of these, so the result is that of resampling the data as given.
    """
    dummies, stack, weights = absorbed.dummies_of(rows), Stack.of(design), design.weighting().total
    result = design.without_columns()
    with quiet_blas(design.n_rows, 1):
        found = Projection(dummies, weights, dummies.totals(weights)).remove(stack.values)
        if not found.converged:
            raise ValueError(UNCONVERGED)
        noise = TOLERANCE * found.lengths + found.errors
        for part, own in stack.places.items():
            noise[own] += absorbed.noise[part]
        result.y, result.absorbed = stack.values[stack.response], None
        _set_blocks(result, design.blocks, stack, found, noise)
    return result


def _check_range(stack: Stack, found: Projected) -> None:
    for at, length in enumerate(found.lengths.tolist()):
        if not SMALLEST_LENGTH < length < LARGEST_LENGTH and stack.given[at].any():
            raise out_of_range(f"The {'response' if at == stack.response else 'column'} {stack.names[at]!r}")


def _noise(stack: Stack, found: Projected) -> Floats:
    """What may be left of each column although the effects explain it."""
    rounding = [SINGLE_ROUNDING if holds_rounded_singles(column) else TOLERANCE for column in stack.given]
    return rounding * found.lengths + found.errors


def _count(dummies: Dummies, rows: Ints | None, design: Design) -> Counts:
    rank, is_exact = dummies.rank()
    places = np.argsort(dummies.order)
    codes = dummies.codes if rows is None else dummies.codes.take(rows, axis=1)
    levels = [span.stop - span.start for span in dummies.spans]
    if rows is not None:  # a singleton takes one independent effect with it
        rank -= dummies.codes.shape[1] - len(rows)
        levels = [int(np.count_nonzero(np.bincount(own))) for own in codes]
    ways = design.ways.codes if design.ways else () if design.cluster is None else (design.cluster,)
    unnested = [
        at
        for at, place in enumerate(places)
        if not any(is_nested(codes[place], dummies.n_levels, way) for way in ways)
    ]
    return Counts([levels[place] for place in places], rank, is_exact, unnested)


def _set_blocks(
    design: Design, blocks: Mapping[str, Block], stack: Stack, found: Projected, noise: Floats
) -> dict[str, Ints]:
    """Gives the design the columns that are identified, and returns their places in the stack."""
    roots, kept = design.weighting().roots(), {}
    for part, places in stack.places.items():
        encoder = blocks[part].encoder
        if (is_explained := found.remainders[places] <= noise[places]).any():
            encoder = encoder.without(Dropped(encoder.names, np.flatnonzero(is_explained), EXPLAINED))
            places = places[~is_explained]
            if not places.size and part == "location":
                raise ValueError(
                    f"The absorbed effects explain every regressor ({listed(blocks[part].names)}), so no "
                    "coefficient is identified. A regressor must vary within their levels."
                )
        if (R := _singular_factor([stack.values[at] for at in places], roots, noise[places])) is not None:
            fixed = design.blocks["location"].names if part == "instruments" else ()
            if (dropped := redundant_dummies(encoder, R, fixed)) is not None:
                encoder = encoder.without(dataclasses.replace(dropped, reason=EXPLAINED))
                places, R = places[dropped.kept], triangular_factor([R[:, dropped.kept]])
            what = "the model" if part == "location" else "the instruments"
            check_rank(R, encoder.names, f"{what}, less the absorbed effects,", (), encoder)
        is_leading = np.array_equal(places, np.arange(len(places)))
        design.blocks[part] = Block(encoder, stack.values[slice(len(places)) if is_leading else places].T)
        kept[part] = places
    design.endogenous = tuple(name for name in design.endogenous if name in design.blocks["location"].names)
    return kept


def _singular_factor(columns: list[Floats], roots: Floats | None, noise: Floats) -> Floats | None:
    """None if the columns are independent beyond their noise. Else their factor, made exactly singular."""
    if len(columns) < 2:
        return None
    # What is independent on some rows is so on all.
    for step in dict.fromkeys([max(len(columns[0]) // (SAMPLED_ROWS + 20 * len(columns)), 1), 1]):
        R = triangular_factor([each[::step] for each in columns], None if roots is None else roots[::step])
        left, sizes, right = np.linalg.svd(R / noise)
        if sizes[-1] > 1:
            return None
    return triangular_factor([left * np.where(sizes > 1, sizes, 0) @ right * noise])
