"""The moment conditions of a user's function, and the checked search for their minimum."""

import math

import numpy as np
from scipy import optimize

from estimix.aliases import Floats
from estimix.design import Design
from estimix.design.rank import check_rank, triangular_factor
from estimix.design.table import listed
from estimix.linear.algebra import EPSILON, invert_upper, lengths
from estimix.linear.conditions import Found, Local, Spread, spread_of_rows, weighted_inverse
from estimix.linear.errors import Errors
from estimix.linear.gmm_methods import NEGLIGIBLE, SETTLED, unit_frame
from estimix.linear.moment_function import MomentFunction
from estimix.linear.weighting import Weighting
from estimix.optimize.derivatives import jacobian
from estimix.optimize.minimize import minimize

WELL_CONDITIONED = 1e3  # a worse Jacobian is measured again, along directions that it has orthogonalised
UNIDENTIFIED = 1e11  # parameters this nearly collinear cannot be told apart by differences
PROBE = 1e-3  # the step, in standard errors, over which the moments must follow their Jacobian
NO_ROOT = "The moments cannot all be brought to zero from this start. They may have no solution; try another."


class NonlinearConditions:
    """A moment function on its weighted rows. It meets `Conditions`."""

    def __init__(self, function: MomentFunction, design: Design) -> None:
        self.function, self.cluster = function, design.cluster
        self.names, self.n_moments = function.names, len(function.moment_names)
        self.weighting = Weighting.of(design.weights, design.freq_weights)
        self._row_weights = np.ones(design.n_rows) if self.weighting.total is None else self.weighting.total
        self._latest: tuple[Floats, Local] | None = None

    def total(self, point: Floats) -> Floats:
        return self._row_weights @ self.function(point)

    def spread(self, point: Floats, errors: Errors) -> Spread:
        scores, R, fault = self._scores(point)
        inverse, names = invert_upper(R), self.function.moment_names
        spread = spread_of_rows((inverse.T @ scores.T).T, errors, self.weighting, self.cluster, R, R, names)
        whitener = None if fault or spread.inverse_root is None else spread.inverse_root @ inverse.T
        return Spread(R.T @ spread.root, whitener, spread.width, fault or spread.fault)

    def cue_gradient(self, errors: Errors) -> None:
        return None

    def require_distinct(self, point: Floats) -> None:
        """Refuses moments that repeat each other, which is one reason for a fit to be unidentified."""
        if fault := self._scores(point)[2]:
            raise ValueError(f"The weight matrix is singular, and the model is not identified. {fault}")

    def _scores(self, point: Floats) -> tuple[Floats, Floats, str]:
        """The weighted rows, and an invertible R that makes them orthonormal unless they are collinear."""
        scores, counts = self.weighting.weigh(self.function(point).T).T, self.weighting.counts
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
        scaling, frame = invert_upper(self._scores(point)[1]).T, np.eye(len(point))
        local = Local(self.total(point), jacobian(self.total, point), frame, scaling)
        for _ in range(5):
            R = np.linalg.qr(scaling @ local.jacobian, mode="r")
            if not np.isfinite(R).all() or not lengths(R).all():
                lost = ~np.isfinite(local.jacobian).all(axis=0) | ~local.jacobian.any(axis=0)
                return self._unidentified(local, frame[:, lost].any(axis=1))
            # A pivot lost to rounding still needs a finite direction to be measured along.
            R.flat[:: len(R) + 1] = np.copysign(
                np.maximum(np.abs(R.diagonal()), 1e-9 * lengths(R)), R.diagonal()
            )
            inverse = invert_upper(R)
            frame = local.frame @ inverse
            if (lengths(inverse, axis=1) * lengths(R)).max() < WELL_CONDITIONED:
                return self._confirmed(point, local._replace(jacobian=local.jacobian @ inverse, frame=frame))
            if _collinearity(frame).max() > UNIDENTIFIED:
                break
            local = local._replace(jacobian=self._jacobian_along(point, frame), frame=frame)
        collinearity = _collinearity(frame)
        return self._unidentified(local, collinearity > 1e-3 * collinearity.max())

    def _jacobian_along(self, point: Floats, frame: Floats) -> Floats:
        return jacobian(lambda t: self.total(point + frame @ t), np.zeros(len(point)))

    def _confirmed(self, point: Floats, local: Local) -> Local:
        """``local``, unless its Jacobian is noise, or too near zero to describe even a small step."""
        step = max(PROBE, 100 * _rounding(point, local))
        for direction, slopes in zip(local.frame.T, local.jacobian.T, strict=True):
            change = (self.total(point + step * direction) - local.total) / step
            if not np.linalg.norm(local.scaling @ (change - slopes)) < 0.5:
                shares = np.abs(direction) * lengths(invert_upper(local.frame))
                return self._unidentified(local, shares > 1e-3 * shares.max())
        return local

    def _unidentified(self, local: Local, blamed: np.ndarray) -> Local:
        names = [name for name, is_blamed in zip(self.names, blamed, strict=True) if is_blamed] or self.names
        fault = (
            f"The model is not identified here: the moments do not determine {listed(names)}, or are not "
            "smooth. Their Jacobian is singular or not finite, so there are no standard errors."
        )
        return local._replace(fault=fault)

    def minimise(self, whitener: Floats, start: Floats) -> Found:
        if self.n_moments == len(start):
            return self._solve(start)
        point = self._approach(whitener, start)
        if self._is_straight(point):
            found = self._gauss_newton(whitener, point)
            if not found.fault:
                return found
        local = self.linearise(point)
        if not local.fault:
            # One unit of the criterion's own noise is taken as the scale, so that units cannot matter.
            whitener = whitener / np.linalg.norm(whitener @ local.jacobian, ord=-2)
            found = self._descend(whitener, point, unit_frame(local, whitener), "newton")
            if not found.fault:
                return found
            if self._distance(whitener, point) < _rounding(point, local) > NEGLIGIBLE:
                return Found(point)  # a perfect fit, whose criterion is all rounding error
        return self._search(whitener, start)

    def _solve(self, start: Floats) -> Found:
        """With as many moments as parameters the weights are free, and are chosen to remove the units."""
        whitener = np.diag(1 / lengths(self._scores(start)[1]))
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

        def residuals(t: Floats) -> Floats:
            return whitener @ self.total(start + units * t) / size

        def finite_slopes(t: Floats) -> Floats:
            known = slopes * units / size if not t.any() else optimize.approx_fprime(t, residuals)
            return np.nan_to_num(np.atleast_2d(known), posinf=0, neginf=0)

        found = optimize.least_squares(
            residuals, np.zeros(len(start)), finite_slopes, gtol=1e-12, max_nfev=200
        )
        return start + units * found.x

    def _gauss_newton(self, whitener: Floats | None, point: Floats) -> Found:
        """Steps to where the linearised moments are least, until the step is negligible."""
        last = math.inf
        for _ in range(50):
            local = self.linearise(point)
            if local.fault:
                return Found(point, local.fault)
            step = (
                -weighted_inverse(local.scaling if whitener is None else whitener, local.jacobian)
                @ local.total
            )
            size, noise = float(np.linalg.norm(step)), _rounding(point, local)
            if size < SETTLED + noise or last / 2 <= size < NEGLIGIBLE + 10 * noise:
                return Found(point)
            trial = point + local.frame @ step
            if not np.isfinite(self.total(trial)).all():
                break
            point, last = trial, size
        return Found(point, NO_ROOT)

    def _distance(self, whitener: Floats, point: Floats) -> float:
        local = self.linearise(point)
        return float(np.linalg.norm(weighted_inverse(whitener, local.jacobian) @ local.total))

    def _is_straight(self, point: Floats) -> bool:
        """Whether the moments are linear here, so that a stationary point of the criterion is its minimum."""
        local = self.linearise(point)
        if local.fault:
            return False
        tolerance = 1e-7 * (1 + np.linalg.norm(local.scaling @ local.total)) + 10 * _rounding(point, local)
        for t in np.random.default_rng(0).normal(size=(2, len(point))):
            step = local.frame @ t
            bend = self.total(point + step) + self.total(point - step) - 2 * local.total
            if not np.linalg.norm(local.scaling @ bend) < tolerance:
                return False
        return True

    def _search(self, whitener: Floats, start: Floats) -> Found:
        """The slower, more careful search, for when steps by the Jacobian have failed."""
        found = minimize(lambda x: self._criterion(whitener, x), start, names=self.names)
        return Found(found.x, "" if found.converged else found.message)

    def _descend(self, whitener: Floats, point: Floats, frame: Floats, method: str) -> Found:
        found = minimize(
            lambda t: self._criterion(whitener, point + frame @ t),
            np.zeros(len(point)),
            method=method,
            names=self.names,
        )
        return Found(point + frame @ found.x, "" if found.converged else found.message)

    def _criterion(self, whitener: Floats, point: Floats) -> float:
        whitened = whitener @ self.total(point)
        return float(whitened @ whitened)


def _collinearity(frame: Floats) -> Floats:
    """For each parameter, how many times larger its error is than it would be were the others known."""
    return lengths(frame, axis=1) * lengths(invert_upper(frame))


def _rounding(point: Floats, local: Local) -> float:
    """The rounding error of the parameters, in standard errors."""
    return 4 * EPSILON * float(np.abs(point) @ lengths(invert_upper(local.frame)))
