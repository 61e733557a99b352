"""SciPy's searches, run on a problem rescaled so that its units do not matter."""

import math
from contextlib import suppress

import numpy as np
from scipy import optimize

from estimix.aliases import Floats, Seed
from estimix.inputs.arguments import random_generator
from estimix.inputs.parameters import Bounds
from estimix.optimize.lines import FIRST_STEP, Line
from estimix.optimize.newton import Newton
from estimix.optimize.objective import EPS, TrackedFunction, rounding
from estimix.optimize.quadratic import QuadraticModel

# SciPy's BFGS multiplies p x p matrices at every step.
_LARGEST_DENSE = 100
# L-BFGS-B aims at a bound at every step. If the objective is infinite there, it only crawls.
_MOST_WALLS = 3
# A scale needs far fewer digits than a proof does.
SCALING_BLUR = 1e-3


class _Done(Exception):
    """Leaves a SciPy search from inside its objective."""


def _reach(line: Line) -> float:
    """How many steps away the line's parabola can be believed."""
    if abs(line.curvature) < 10 * line.noise or not line.regular:
        return 1 / FIRST_STEP
    return 1 / line.misfit


class Rescaled:
    """The objective in coordinates z with unit curvature and unit slope at the current point, z = 0.

    Curvature lets a weak parameter leap, which far from the minimum can throw away the user's guess at
    it. ``cautious`` narrows the widths until each is the same share of its parameter's magnitude.
    """

    def __init__(self, newton: Newton, cautious: bool = False) -> None:
        self.objective = objective = newton.objective
        self.origin, self.level = objective.x, objective.value
        lines, free = newton.axes(SCALING_BLUR), newton.free()
        slopes = np.array([line.slope for line in lines])
        heights = np.array([max(line.signal + line.noise, abs(line.slope) / _reach(line)) for line in lines])
        self.unit = float(slopes / heights @ slopes)
        # Far from a minimum, the drop on offer is large beside the rise over one difference step.
        self.far = self.unit > 10 * min(heights, default=0.0)
        if not 0 < self.unit < math.inf:
            self.unit = max(abs(self.level), 1e-300)
        lower, upper = objective.bounds
        self.width = np.minimum(objective.size, np.where(upper > lower, upper - lower, 1))
        for j, line, height in zip(free, lines, heights, strict=True):
            if line.regular:
                self.width[j] = line.step[j] * min(math.sqrt(self.unit / height), _reach(line))
        self._curved_width = self.width.copy()
        if cautious and not all(line.parabolic for line in lines):
            guessed = free[self.origin[free] != 0]
            shares = self.width[guessed] / np.abs(self.origin[guessed])
            self.width[guessed] *= np.maximum(shares.min(initial=np.inf) / shares, 1e-8)
        self.walls_left = math.inf
        self._first_gradient = None
        if len(free) == len(lower) and all(line.regular for line in lines):
            steps = np.array([line.step[j] for j, line in enumerate(lines)])
            self._first_gradient = slopes / steps * self.width / self.unit
        self._bounded = objective.bounded
        self.lower, self.upper = (lower - self.origin) / self.width, (upper - self.origin) / self.width

    def is_outside(self, z: Floats) -> bool:
        return self._bounded and not Bounds(self.lower, self.upper).contains(z)

    def point(self, z: Floats) -> Floats:
        x = self.origin + self.width * z
        if not self._bounded:
            return x
        lower, upper = bounds = self.objective.bounds
        return np.where(z <= self.lower, lower, np.where(z >= self.upper, upper, bounds.clip(x)))

    @property
    def tolerance(self) -> float:
        """Forward differences cannot resolve a slope below this."""
        return max(1e-6, 10 * math.sqrt(EPS * abs(self.level) / self.unit))

    def value_and_gradient(self, z: Floats, ceiling: float = 1e3) -> tuple[float, Floats]:
        """The rise from z = 0, and its gradient. Above ``ceiling`` no gradient is measured."""
        length = z.dot(z)
        if length == 0 and self._first_gradient is not None:
            return 0.0, self._first_gradient
        if not length < math.inf:
            raise _Done
        objective, x = self.objective, self.point(z)
        value = objective.fn(x)
        rise = (value - self.level) / self.unit
        if rise > ceiling:
            return self._wall()
        objective.offer(x, value)
        gradient = objective.gradient(x) if objective.has_gradient else self._differences(x, value)
        gradient = gradient * self.width / self.unit
        if self._bounded:
            gradient[(z < self.lower) | (z > self.upper)] = 0
        return (rise, gradient) if gradient.dot(gradient) < math.inf else self._wall()

    def _wall(self) -> tuple[float, Floats]:
        """A line search cannot interpolate an infinite or enormous value, so it is shown a modest one."""
        self.walls_left -= 1
        if self.walls_left == 0:
            raise _Done
        return 10.0, np.zeros(len(self.origin))

    def _differences(self, x: Floats, value: float) -> Floats:
        fn = self.objective.fn
        steps = self._curved_width * math.sqrt(EPS * max(1.0, 4 * abs(value) / self.unit))
        steps = np.maximum(steps, 1e3 * EPS * np.abs(x))
        gradient, moved = np.zeros(len(x)), x.copy()
        for j, (here, step) in enumerate(zip(x.tolist(), steps.tolist(), strict=True)):
            for there in (here + step, here - step):
                moved[j] = there
                if there != here and (other := fn(moved)) < math.inf:
                    gradient[j] = (other - value) / (there - here)
                    break
            moved[j] = here
        return gradient


def jump_to_vertices(newton: Newton) -> float:
    """Try the vertex of every axis's parabola at once. Gives the relative error of the predicted drop.

    If the function behaves like the parabolas' sum, the jump is made and the error counts as 0.
    """
    objective, lines = newton.objective, newton.axes(SCALING_BLUR)
    if not lines or not all(line.regular and line.curvature > 0 for line in lines):
        return math.inf
    jump, drop = _to_vertices(lines)
    value = objective.fn(x := objective.x + jump)
    miss = abs(objective.value - drop - value) / drop if 0 < drop < math.inf else math.inf
    if miss <= 1e-4 + max(line.blur for line in lines) and objective.offer(x, value):
        return 0.0
    return miss


def _to_vertices(lines: list[Line]) -> tuple[Floats, float]:
    """The step to every parabola's vertex, and the sum of their drops."""
    moves = np.array([-line.slope / line.curvature for line in lines])
    return moves @ np.array([line.step for line in lines]), float(moves @ [-line.slope / 2 for line in lines])


def is_parabola_ahead(newton: Newton) -> bool:
    """Whether the function stays quadratic on the way down. A logit at zero is so only very nearby."""
    objective, lines = newton.objective, newton.axes(SCALING_BLUR)
    if not all(line.curvature > 0 for line in lines):
        return True
    jump, drop = _to_vertices(lines)
    half, whole = (objective.fn(objective.x + t * jump) - objective.value + 2 * t * drop for t in (0.5, 1))
    return not abs(4 * half - whole) > 1e-3 * (abs(whole) + drop)


def are_coupled(newton: Newton) -> bool:
    """Whether cross terms may make up much of the curvature on the way down."""
    objective, lines = newton.objective, newton.axes(SCALING_BLUR)
    if len(lines) < 2 or not all(line.regular for line in lines):
        return len(lines) > 1
    model = QuadraticModel(objective.fn, objective.x, objective.value, lines)
    return model.gap_along(np.sign(model.slope) / math.sqrt(len(lines))) > 0.25


def take_full_steps(problem: Rescaled) -> bool:
    """BFGS without SciPy's line search, which costs more than a cheap objective does.

    It gives up, and returns False, at the first step that needs a real search or that meets a bound.
    """
    z, tolerance = np.zeros(len(problem.origin)), problem.tolerance
    if len(z) > _LARGEST_DENSE:
        return False
    inverse = optimize.BFGS(init_scale=1.0)
    inverse.initialize(len(z), "inv_hess")
    value, gradient = problem.value_and_gradient(z)
    with suppress(_Done):
        for _ in range(50 + 10 * len(z)):
            if max(map(abs, gradient.tolist())) < tolerance:
                return value <= 0
            step = -inverse.dot(gradient)
            for _ in range(4):
                slope = gradient.dot(step)
                new_value, new_gradient = problem.value_and_gradient(z + step, value + 1e-4 * slope)
                if new_value <= value:
                    break
                step /= 3
            z, change = z + step, new_gradient - gradient
            if new_value > value or not change.dot(step) > -0.1 * slope or problem.is_outside(z):
                break
            inverse.update(step, change)
            value, gradient = new_value, new_gradient
    return False


def follow_gradient(problem: Rescaled, method: str) -> None:
    """One run of "bfgs", "l-bfgs-b", "cg" or "gradient"."""
    is_dense = len(problem.origin) <= _LARGEST_DENSE
    if method == "gradient":
        with suppress(_Done):
            _steepest_descent(problem, problem.tolerance)
    elif method == "l-bfgs-b" or (method == "bfgs" and (problem.objective.bounded or not is_dense)):
        problem.walls_left = _MOST_WALLS if is_dense and problem.objective.bounded else math.inf
        limits = optimize.Bounds(problem.lower, problem.upper)
        _by_scipy(problem, "l-bfgs-b", limits, ftol=1e-14, maxcor=20, maxfun=10**9)
        if problem.walls_left == 0:
            _by_scipy(problem, "bfgs")
    else:
        _by_scipy(problem, method)


def _by_scipy(
    problem: Rescaled, method: str, limits: optimize.Bounds | None = None, **options: float
) -> None:
    fn, z = problem.value_and_gradient, np.zeros(len(problem.origin))
    options |= {"gtol": problem.tolerance, "maxiter": 200 + 50 * len(z)}
    with suppress(_Done):
        optimize.minimize(fn, z, jac=True, method=method, bounds=limits, options=options)


def _steepest_descent(problem: Rescaled, tolerance: float) -> None:
    """Steps against the gradient, at a rate that halves on failure and grows on success."""
    z, rate = np.zeros(len(problem.origin)), 1.0
    value, gradient = problem.value_and_gradient(z)
    for _ in range(1000):
        trial = np.clip(z - rate * gradient, problem.lower, problem.upper)
        if np.abs(trial - z).max() <= rate * tolerance or rate < 1e-12:
            return
        new_value, new_gradient = problem.value_and_gradient(trial)
        if new_value <= value + 0.1 * gradient @ (trial - z):
            z, value, gradient, rate = trial, new_value, new_gradient, 1.5 * rate
        else:
            rate /= 2


def natural_widths(newton: Newton) -> Floats:
    """Each parameter's magnitude, unless that is zero or far from its scale in the function."""
    x = newton.objective.x
    widths = np.where(x == 0, newton.objective.size, np.abs(x))
    for j, line in zip(newton.free(), newton.axes(SCALING_BLUR), strict=True):
        measured = line.step[j] / FIRST_STEP
        if line.regular and (x[j] == 0 or not 1e-3 < measured / widths[j] < 1e3):
            widths[j] = measured
    return widths


def simplex(objective: TrackedFunction, edges: Floats, tolerance: float, evaluations: int) -> None:
    """One Nelder-Mead run, from the current point and that point plus each row of ``edges``."""
    origin, bounds, size = objective.x, objective.bounds, len(edges)

    def fn(z: Floats) -> float:
        x = origin + z @ edges
        if objective.bounded:
            x = bounds.reflect(x)
        objective.offer(x, value := objective.fn(x))
        return min(value, 1e300)

    options = {
        "initial_simplex": np.vstack([np.zeros(size), np.eye(size)]),
        "xatol": tolerance,
        "fatol": math.inf,
        "maxfev": evaluations,
        "adaptive": size > 4,
    }
    optimize.minimize(fn, np.zeros(size), method="nelder-mead", options=options)


def restarted_simplex(newton: Newton, restarts: int, tolerance: float) -> None:
    """Nelder-Mead, begun afresh until a run gains next to nothing."""
    objective = newton.objective
    first = objective.value
    for _ in range(restarts):
        before = objective.value
        edges = np.diag(0.1 * natural_widths(newton))
        simplex(objective, edges, tolerance, 400 * len(edges))
        gain = before - objective.value
        if gain <= rounding(before) + tolerance * min(abs(before), first - objective.value):
            return


def anneal(newton: Newton, seed: Seed) -> None:
    """Simulated annealing within the bounds; where one is missing, within ten widths of the start."""
    objective = newton.objective
    origin, level, (lower, upper) = objective.x, objective.value, objective.bounds
    unit, widths = Rescaled(newton).unit, natural_widths(newton)
    low = np.where(np.isfinite(lower), lower, origin - 10 * widths)
    span = np.where(np.isfinite(upper), upper, origin + 10 * widths) - low

    def fn(z: Floats) -> float:
        x = objective.bounds.clip(low + span * z / 10)
        objective.offer(x, value := objective.fn(x))
        return min(max((value - level) / unit, -1e100), 1e100)

    optimize.dual_annealing(
        fn,
        [(0, 10)] * len(origin),
        x0=np.clip(10 * (origin - low) / np.where(span > 0, span, 1), 0, 10),
        maxfun=10_000,
        no_local_search=True,
        seed=random_generator(seed),
    )


def brent(newton: Newton) -> None:
    """Brent's method for one parameter: between its bounds if both are finite, else from a bracket."""
    objective = newton.objective
    origin, (lower, upper) = objective.x, objective.bounds
    enclosed = bool(np.isfinite(upper - lower).all())
    origin, width = (lower, upper - lower) if enclosed else (origin, 0.1 * natural_widths(newton))

    def fn(z: float) -> float:
        if not math.isfinite(z):
            raise _Done
        x = objective.bounds.clip(origin + width * z)
        objective.offer(x, value := objective.fn(x))
        return min(value, 1e300)

    with suppress(_Done):
        if enclosed:
            optimize.minimize_scalar(fn, bounds=(0, 1), method="bounded", options={"xatol": 1e-9})
        else:
            optimize.minimize_scalar(fn, method="brent")
