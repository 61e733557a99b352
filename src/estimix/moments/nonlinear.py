"""The moment conditions of a user's function, and the checked search for their minimum."""

import functools
import math
from typing import Any

import numpy as np
from scipy import optimize

from estimix.aliases import Floats
from estimix.design import Design
from estimix.design.algebra import EPSILON, invert_upper, lengths
from estimix.design.rank import check_rank, triangular_factor
from estimix.design.table import listed
from estimix.moments.conditions import Local, MomentVariance, SearchEnd, spread_of_rows, weighted_inverse
from estimix.moments.function import MomentFunction
from estimix.moments.methods import NEGLIGIBLE, SETTLED, fixed_directions, unit_frame
from estimix.optimize.derivatives import along, jacobian
from estimix.optimize.lines import FIRST_STEP
from estimix.optimize.minimize import Minimum, minimize
from estimix.results.errors import Errors

WELL_CONDITIONED = 1e3  # a worse Jacobian is measured again, along directions that it has orthogonalised
UNIDENTIFIED = 1e11  # parameters this nearly collinear cannot be told apart by differences
PROBE = 1e-3  # the step, in standard errors, over which the moments must follow their Jacobian
NEARBY = 3  # standard errors
NO_ROOT = "The moments cannot all be brought to zero from this start. They may have no solution; try another."


class NonlinearConditions:
    """A moment function on its weighted rows. It meets `Conditions`."""

    def __init__(self, function: MomentFunction, design: Design) -> None:
        self.function, self.cluster = function, design.cluster
        self.names, self.n_moments = function.names, len(function.moment_names)
        self.weighting = design.weighting()
        self._row_weights = np.ones(design.n_rows) if self.weighting.total is None else self.weighting.total
        self._latest: tuple[Floats, Local] | None = None

    def total(self, point: Floats) -> Floats:
        return self._row_weights @ self.function(point)

    def spread(self, point: Floats, errors: Errors) -> MomentVariance:
        scores, R, fault = self._scores(self.function(point))
        inverse, names = invert_upper(R), self.function.moment_names
        spread = spread_of_rows((inverse.T @ scores.T).T, errors, self.weighting, self.cluster, R, R, names)
        whitener = None if fault or spread.inverse_root is None else spread.inverse_root @ inverse.T
        rows = spread.scores and spread.scores.times(R)
        return MomentVariance(R.T @ spread.root, whitener, spread.width, fault or spread.fault, rows)

    def cue_gradient(self, errors: Errors) -> None:
        return None

    def require_distinct(self, point: Floats) -> None:
        """Refuses moments that repeat each other, which is one reason for a fit to be unidentified."""
        if self.linearise(point).fault and (fault := self._scores(self.function(point))[2]):
            raise ValueError(f"The weight matrix is singular, and the model is not identified. {fault}")

    def is_perfect(self, point: Floats) -> bool:
        """Whether the moments vary between rows by no more than the parameters' rounding moves them."""
        local = self.linearise(point)
        return not local.fault and (_rounding(point, local) > 1 or not self.function(point).any())

    def nearby_rows(self, point: Floats) -> tuple[Floats, Floats]:
        """Orthonormal moments just off ``point``, where none is zero, and the parameters' loadings."""
        step = FIRST_STEP * np.where(np.abs(point) > FIRST_STEP, np.abs(point), 1)
        rows = self.function(point + step * fixed_directions(len(point))[0])
        R, unknown = self._scores(rows)[1], np.full((len(point), self.n_moments), np.nan)
        inverse = invert_upper(R)
        local = self.linearise(point)
        if local.fault or not np.isfinite(inverse).all():
            return rows * np.nan, unknown
        return rows @ inverse, local.frame @ weighted_inverse(inverse.T, local.jacobian) @ R.T

    def row_slopes(self, point: Floats, frame: Floats) -> Floats:
        """How each row's moments, in an arbitrary blend, change along each column of ``frame``."""
        blend = fixed_directions(self.n_moments)[0] @ self.linearise(point).scaling
        steps = frame.T * PROBE
        return np.array(
            [self.function(point + step) @ blend - self.function(point - step) @ blend for step in steps]
        ).T

    def _scores(self, rows: Floats) -> tuple[Floats, Floats, str]:
        """The weighted rows, and an invertible R that makes them orthonormal unless they are collinear."""
        scores, counts = self.weighting.weigh(rows.T).T, self.weighting.counts
        R = triangular_factor([scores], None if counts is None else np.sqrt(counts))
        try:
            check_rank(R, self.function.moment_names, "the moments")
        except ValueError as error:
            sizes = lengths(R)
            return scores, np.diag(np.where(sizes > 0, sizes, 1)), str(error)
        return scores, R, ""

    def linearise(self, point: Floats) -> Local:
        if self._latest is None or not np.array_equal(self._latest[0], point):
            self._latest = point, self._linearise(point)
        return self._latest[1]

    def _linearise(self, point: Floats) -> Local:
        rows, frame = self.function(point).copy(), np.eye(len(point))
        slopes = jacobian(self.total, point)
        scaling = self._scaling(rows, np.abs(slopes) @ np.abs(point))
        local = Local(self._row_weights @ rows, slopes, frame, scaling)
        for _ in range(5):
            R = triangular_factor([scaling @ local.jacobian])
            if not np.isfinite(R).all() or not lengths(R).all():
                lost = ~np.isfinite(local.jacobian).all(axis=0) | ~local.jacobian.any(axis=0)
                return self._unidentified(local, frame[:, lost].any(axis=1))
            # A pivot lost to rounding still needs a finite direction to be measured along.
            pivots = np.maximum(np.abs(R.diagonal()), 1e-9 * lengths(R))
            np.fill_diagonal(R, np.copysign(pivots, R.diagonal()))
            inverse = invert_upper(R)
            frame = local.frame @ inverse
            local = local._replace(jacobian=local.jacobian @ inverse, frame=frame)
            if (lengths(inverse, axis=1) * lengths(R)).max() < WELL_CONDITIONED:
                return self._confirmed(point, local)
            if _collinearity(frame).max() > UNIDENTIFIED:
                break
            local = local._replace(jacobian=self._jacobian_along(point, local))
        collinearity = _collinearity(frame)
        return self._unidentified(local, collinearity > 1e-3 * collinearity.max())

    def _scaling(self, rows: Floats, terms: Floats) -> Floats:
        """Orthonormalises the moments. One that is the same in every row is measured by its ``terms``."""
        R, is_fixed = self._scores(rows)[1], rows[0] == rows[-1]
        is_fixed[is_fixed] = (rows[:, is_fixed] == rows[0, is_fixed]).all(axis=0)
        is_fixed |= np.count_nonzero(rows, axis=0) == 1  # the moment of one row's dummy, which is rounding
        if is_fixed.any():
            return np.diag(1 / np.where(is_fixed, np.where(terms > 0, terms / 100, 1), lengths(R)))
        return invert_upper(R).T

    def _jacobian_along(self, point: Floats, local: Local) -> Floats:
        """Differences of the orthonormalised moments, over steps that swamp the point's rounding."""
        stretch, scaling = 0.25 / FIRST_STEP, local.scaling
        rough = scaling @ local.jacobian @ invert_upper(local.frame)

        def total(t: Floats) -> Floats:
            step = local.frame @ t * stretch
            moved = point + step
            # Two roundings would not average out over rows: that of the sums of nearly collinear moments,
            # which therefore cancel row by row, and that of the step, which the rough slopes make good.
            return self._row_weights @ (self.function(moved) @ scaling.T) + rough @ (step - (moved - point))

        origin = np.zeros(len(point))
        slopes = jacobian(total, origin)
        if (noise := _rounding(point, local)) > SETTLED:
            # Noise can lure that search to short steps. Long ones are better where they agree to within it.
            with np.errstate(all="ignore"):
                steady = along(total, origin, np.eye(len(point)) / stretch) * stretch
            slopes = np.where(np.abs(steady - slopes) < min(30 * noise, 1e-4) * stretch, steady, slopes)
        return invert_upper(scaling.T).T @ slopes / stretch

    def _confirmed(self, point: Floats, local: Local) -> Local:
        """``local``, unless its Jacobian is noise, or too near zero to describe even a small step."""
        step = max(PROBE, 100 * _rounding(point, local))
        for direction, slopes in zip(local.frame.T, local.jacobian.T, strict=True):
            change = (self.total(point + step * direction) - local.total) / step
            if not np.linalg.norm(local.scaling @ (change - slopes)) < 0.5:
                shares = np.abs(direction) * lengths(invert_upper(local.frame))
                return self._unidentified(local, shares > 1e-3 * shares.max())
        return local

    def _unidentified(self, local: Local, blamed: Any) -> Local:
        names = [name for name, is_blamed in zip(self.names, blamed, strict=True) if is_blamed] or self.names
        fault = (
            f"The model is not identified here: the moments do not determine {listed(names)}, or are not "
            "smooth. Their Jacobian is singular or not finite, so there are no standard errors."
        )
        return local._replace(fault=fault)

    def minimise(self, whitener: Floats, start: Floats) -> SearchEnd:
        if self.n_moments == len(start):
            return self._solve(start)
        found = self._descend(whitener, start)
        if found.fault:
            # Uneven weights can lead a search astray where even ones lead it near the minimum.
            found = self._descend(whitener, self._approach(self._even_weights(start), start))
        return self._search(whitener, start) if found.fault else found

    def _even_weights(self, point: Floats) -> Floats:
        return np.diag(1 / lengths(self._scores(self.function(point))[1]))

    def _descend(self, whitener: Floats, start: Floats) -> SearchEnd:
        point, centre = self._short_step(whitener, start), start
        if point is None:
            point = centre = self._approach(whitener, start)
        local = self.linearise(centre)
        if local.fault:
            return SearchEnd(point, local.fault)
        singular = np.linalg.svd(whitener @ local.jacobian, compute_uv=False)
        # Rescaled so that a unit change of the criterion is a standard error or less.
        whitener = whitener / max(singular[-1], EPSILON * singular[0])
        if self._is_straight(centre):
            return self._gauss_newton(whitener, point)
        if singular[0] > WELL_CONDITIONED * singular[-1] or _rounding(point, local) > SETTLED:
            return self._follow_valley(whitener, point, local)
        return self._newton(whitener, point, local)

    def _short_step(self, whitener: Floats, start: Floats) -> Floats | None:
        """One Gauss-Newton step, if it is short and pays, as is usual when only the weights are new."""
        if self._latest is None or (local := self.linearise(start)).fault:
            return None
        step = _step(whitener, local)
        if not np.linalg.norm(step) < NEARBY:
            return None
        point = start + local.frame @ step
        return point if self._criterion(whitener, point) <= self._criterion(whitener, start) else None

    def _follow_valley(self, whitener: Floats, point: Floats, local: Local) -> SearchEnd:
        """For a criterion that is noisy, or that uneven weights make a narrow, curved valley.

        Gauss-Newton steps need no second differences, and cut across the curve. Saddles and maxima repel
        them, so a point that they settle on from a random start is a minimum.
        """
        found = self._gauss_newton(whitener, point + local.frame @ fixed_directions(len(point))[0] / 10)
        slack = NEGLIGIBLE * np.linalg.norm(whitener @ local.jacobian)
        before, after = (math.sqrt(self._criterion(whitener, x)) for x in (point, found.point))
        return found if not found.fault and after <= before + slack else self._newton(whitener, point, local)

    def _solve(self, start: Floats) -> SearchEnd:
        """With as many moments as parameters the weights are free, and are chosen to remove the units."""
        whitener = self._even_weights(start)
        found = self._gauss_newton(None, self._approach(whitener, start))
        if found.fault:
            found = self._gauss_newton(None, self._search(whitener, start).point)
        return found

    def _approach(self, whitener: Floats, start: Floats) -> Floats:
        """Gets near a minimum by a trust region, in coordinates that change the moments alike."""
        slopes = whitener @ jacobian(self.total, start)
        size = float(lengths(whitener @ self.total(start)))
        if not 0 < size < math.inf:
            return start
        units = size / lengths(slopes)
        units = np.where(np.isfinite(units) & (units > 0), units, np.maximum(np.abs(start), 1))
        # Short first steps keep a parameter from jumping across zero, or a pole, into another basin.
        caution = np.where(start == 0, 1, np.clip(np.abs(start) / 2 / units, 1e-6, 1))
        units = units * caution

        @functools.lru_cache(maxsize=1)  # differences start from the point just evaluated
        def evaluate(t: tuple[float, ...]) -> Floats:
            return whitener @ self.total(start + units * t) / size

        def residuals(t: Floats) -> Floats:
            return evaluate(tuple(t))

        def finite_slopes(t: Floats) -> Floats:
            steps = 1e-6 * np.maximum(np.abs(t), 1)
            known = optimize.approx_fprime(t, residuals, steps) if t.any() else slopes * units / size
            return np.nan_to_num(np.atleast_2d(known), posinf=0, neginf=0)

        enough = min(1e-5, caution.min() / 100)  # of relative gain; a cautious first step gains little
        origin = np.zeros(len(start))
        found = optimize.least_squares(
            residuals, origin, finite_slopes, ftol=enough, gtol=1e-12, max_nfev=200
        )
        return start + units * found.x

    def _gauss_newton(self, whitener: Floats | None, point: Floats) -> SearchEnd:
        """Steps to where the linearised moments are least, until the step is negligible."""
        last = math.inf
        for _ in range(50):
            local = self.linearise(point)
            if local.fault:
                break
            step = _step(local.scaling if whitener is None else whitener, local)
            size, noise = float(np.linalg.norm(step)), _rounding(point, local)
            if size < SETTLED + noise or last / 2 <= size < NEGLIGIBLE + 10 * noise:
                return SearchEnd(point)
            trial = point + local.frame @ step
            if not np.isfinite(self.total(trial)).all():
                break
            point, last = trial, size
        return SearchEnd(point, NO_ROOT)

    def _is_straight(self, point: Floats) -> bool:
        """Whether the moments are linear here, so that a stationary point of the criterion is its minimum."""
        local = self.linearise(point)
        tolerance = 1e-7 * (1 + np.linalg.norm(local.scaling @ local.total)) + 10 * _rounding(point, local)
        for t in fixed_directions(len(point)):
            step = local.frame @ t
            bend = self.total(point + step) + self.total(point - step) - 2 * local.total
            if not np.linalg.norm(local.scaling @ bend) < tolerance:
                return False
        return True

    def _search(self, whitener: Floats, start: Floats) -> SearchEnd:
        """The slower, more careful search, for when steps by the Jacobian have failed."""
        found = minimize(lambda x: self._criterion(whitener, x), start, names=self.names)
        return self._verdict(whitener, found.x, found)

    def _newton(self, whitener: Floats, point: Floats, local: Local) -> SearchEnd:
        frame = unit_frame(local, whitener)
        found = minimize(
            lambda t: self._criterion(whitener, point + frame @ t),
            np.zeros(len(point)),
            method="newton",
            names=self.names,
        )
        return self._verdict(whitener, point + frame @ found.x, found)

    def _verdict(self, whitener: Floats, point: Floats, found: Minimum) -> SearchEnd:
        """The criterion's values can hide a lightly weighted moment, so the Jacobian must agree as well."""
        if not found.converged:
            return SearchEnd(point, found.message)
        local = self.linearise(point)
        if local.fault or np.linalg.norm(_step(whitener, local)) < PROBE + _rounding(point, local):
            return SearchEnd(point, local.fault)
        return SearchEnd(
            point, "The search stopped where the moments' Jacobian shows that there is no minimum."
        )

    def _criterion(self, whitener: Floats, point: Floats) -> float:
        whitened = whitener @ self.total(point)
        return float(whitened @ whitened)


def _step(whitener: Floats, local: Local) -> Floats:
    """The Gauss-Newton step in the local frame, whose unit is about a standard error."""
    return -weighted_inverse(whitener, local.jacobian) @ local.total


def _collinearity(frame: Floats) -> Floats:
    """For each parameter, how many times larger its error is than it would be were the others known."""
    return lengths(frame, axis=1) * lengths(invert_upper(frame))


def _rounding(point: Floats, local: Local) -> float:
    """The rounding error of the parameters, in standard errors."""
    return 4 * EPSILON * float(np.abs(point) @ lengths(invert_upper(local.frame)))
