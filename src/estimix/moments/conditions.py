"""What the GMM methods ask of a set of moment conditions. Moments are summed over rows, not averaged."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.design.algebra import invert_upper, lengths
from estimix.design.table import listed
from estimix.inputs.weights import Weighting
from estimix.results.clusters import UnitRows
from estimix.results.errors import Errors

# In a well-conditioned basis, a variance this far below the largest is rounding error.
SINGULAR = 1e-13


class SearchEnd(NamedTuple):
    """Where a search ended. ``fault`` says why that is not a checked minimum, or is empty."""

    point: Floats
    fault: str = ""


class Local(NamedTuple):
    """The summed moments near a point: about ``total + jacobian @ t`` at ``point + frame @ t``.

    The frame keeps ``scaling @ jacobian`` well conditioned. ``fault`` is set if no frame can, because the
    moments do not determine the parameters.
    """

    total: Floats
    jacobian: Floats
    frame: Floats
    scaling: Floats
    fault: str = ""


class MomentVariance(NamedTuple):
    """The variance of the summed moments, as ``root @ root.T``.

    ``inverse_root`` is None if it is singular, and ``fault`` then says why. ``width`` is the kernel's.
    With clusters in several ways, ``scores`` keeps the moments' rows, since ``root`` may have been repaired.
    """

    root: Floats
    inverse_root: Floats | None
    width: float | None = None
    fault: str = ""
    scores: UnitRows | None = None

    def whitener(self) -> Floats:
        """A such that A'A is the efficient weight matrix."""
        if self.inverse_root is None:
            raise ValueError(f"The weight matrix is singular. {self.fault}")
        return self.inverse_root


class Conditions(Protocol):
    """Moment conditions, bound to their data."""

    names: tuple[str, ...]
    n_moments: int

    def total(self, point: Floats) -> Floats: ...

    def linearise(self, point: Floats) -> Local: ...

    def spread(self, point: Floats, errors: Errors) -> MomentVariance: ...

    def minimise(self, whitener: Floats, start: Floats) -> SearchEnd:
        """The minimum of the squared length of ``whitener @ total``."""

    def cue_gradient(self, errors: Errors) -> Callable[[Floats], Floats] | None:
        """The gradient of the continuously updated criterion, where there is a formula for it."""


def spread_of_rows(
    scores: Floats,
    errors: Errors,
    weighting: Weighting,
    cluster: Ints | None,
    R: Floats,
    basis: Floats,
    names: Sequence[str],
) -> MomentVariance:
    """The spread of well-conditioned ``scores``, which are centred in place.

    The user's moments, with these ``names``, are ``scores @ R``. ``basis`` is as in `serial_meat`.
    """
    counts = weighting.counts
    middle, width = errors.meat(centred(scores, counts), cluster, counts, basis)
    if not np.isfinite(middle).all():
        return MomentVariance(middle, None, width, "The moments are too large to square. Rescale them.")
    variances, directions = np.linalg.eigh(middle)
    sizes = np.sqrt(np.maximum(variances, 0))
    rows = None if errors.ways is None else UnitRows.of(scores, cluster, counts, errors.ways)
    # The other ways fill out the rank, but cannot make up for the few clusters of one.
    is_short = errors.ways is not None and min(errors.ways.sizes) <= len(middle)
    if variances[0] > SINGULAR * variances[-1] and not is_short:
        return MomentVariance(directions * sizes, (directions / sizes).T, width, "", rows)
    fault = _why_singular(directions[:, 0], R, names, cluster, len(scores))
    return MomentVariance(directions * sizes, None, width, fault, rows)


def centred(scores: Floats, counts: Floats | None) -> Floats:
    """Works in place."""
    scores -= scores.mean(axis=0) if counts is None else counts @ scores / counts.sum()
    return scores


def _why_singular(
    direction: Floats, R: Floats, names: Sequence[str], cluster: Ints | None, n_rows: int
) -> str:
    groups, unit = (n_rows, "rows") if cluster is None else (int(cluster.max()) + 1, "clusters")
    if groups <= len(names):
        return (
            f"Estimating it takes more {unit} than moments, and there are {groups} for {len(names)}. "
            "The methods '2sls' and 'one-step' need no such matrix."
        )
    shares = np.abs(invert_upper(R) @ direction) * lengths(R)
    blamed = [name for name, share in zip(names, shares, strict=True) if share > 1e-5 * shares.max()]
    subject = f"The moment {listed(blamed)}" if len(blamed) == 1 else f"A combination of {listed(blamed)}"
    advice = "Remove it, or use a method that needs no such matrix: '2sls' or 'one-step'."
    return f"{subject} does not vary between {unit}. {advice}"


def weighted_inverse(whitener: Floats, jacobian: Floats) -> Floats:
    """B such that ``-B @ total`` is the step that minimises the linearised, whitened moments.

    Sorted rows and pivoted columns keep QR accurate when the moments' weights differ by many orders of
    magnitude (Cox and Higham 1998), as they do under an identity weight matrix.
    """
    weighted = whitener @ jacobian
    order = np.argsort(-np.abs(weighted).max(axis=1))
    Q, R, pivots = linalg.qr(weighted[order], mode="economic", pivoting=True, check_finite=False)
    return (invert_upper(R) @ Q.T @ whitener[order])[np.argsort(pivots)]
