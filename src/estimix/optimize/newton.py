"""Newton's method on measured quadratic models. It ends every search, and proves a smooth minimum."""

from enum import Enum

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.optimize.lines import FIRST_STEP, Line, first_steps, sample
from estimix.optimize.objective import TrackedFunction, rounding
from estimix.optimize.quadratic import QuadraticModel, probe_all

_LONG_STEP = 1e5  # times a parameter's size


class Ending(Enum):
    PROVED = "a positive definite model fits, and its minimum lies within the points measured"
    STALLED = "no step helps, and no such model fits"
    UNFINISHED = "still descending when the steps ran out"


class Newton:
    """Active-set Newton steps from the objective's current point.

    After ``run``, ``model`` is the last model of the parameters off their bounds, and ``loose`` lists
    the parameters that sit on a bound with no clear slope pressing them against it.
    """

    def __init__(self, objective: TrackedFunction) -> None:
        self.objective = objective
        self.model: QuadraticModel | None = None
        self.ending = Ending.UNFINISHED
        self.loose: list[int] = []
        self._every = np.arange(len(objective.x))
        self._axis_steps = first_steps(objective.x)
        self._axes_at: tuple[Floats, list[Line]] | None = None

    def free(self) -> Ints:
        objective = self.objective
        return objective.bounds.inside(objective.x) if objective.bounded else self._every

    def axes(self, blur: float = 1e-6) -> list[Line]:
        """A line along each free parameter. The searches take their scales from these."""
        objective, free = self.objective, self.free()
        x = objective.x
        if self._axes_at is None or self._axes_at[0] is not x:
            steps = np.diag(self._axis_steps)[free]
            lines = probe_all(objective.fn, x, objective.value, steps, objective.bounds, blur)
            for j, line in zip(free.tolist(), lines, strict=True):
                self._axis_steps[j] = line.step[j] if line.regular else first_steps(objective.size)[j]
            self._axes_at = x, lines
        return self._axes_at[1]

    def last_steps(self, curvature: bool) -> tuple[Floats, Floats | None]:
        """Difference steps that suit the current point, one row for each free parameter.

        With ``curvature``, also the Hessian along them, if the proof's values nearly suffice to measure it.
        """
        model, free = self.model, self.free()
        if self.ending is not Ending.PROVED or model is None or len(model.lines) != len(free):
            return np.diag(self._axis_steps)[free], None
        if not curvature:
            return model.steps, None
        if model.refine():
            return model.steps, model.matrix
        return model.steps if model.spectrum[0][0] > 0.5 else model.conjugate_steps(), None

    def run(self, iterations: int) -> Ending:
        self.ending = self._iterate(iterations)
        return self.ending

    def _iterate(self, iterations: int) -> Ending:
        objective = self.objective
        steps, free, idle, creeping, rough = None, self.free(), 0, 0, 0
        for _ in range(iterations):
            if (now_free := self.free()).tolist() != free.tolist():
                steps, free = None, now_free
            x, value = objective.x, objective.value
            self.model = model = self._measure(steps) if free.size else None
            if model is None or self._settle(model):
                if not self._leave_bounds():
                    return Ending.PROVED
                continue
            steps = model.conjugate_steps()
            idle = 0 if self._advance(model) else idle + 1
            creeping = creeping + 1 if self._negligible(x, value, model) else 0
            rough = 0 if model.curved else rough + 1
            if idle > 3 or creeping > 5 or rough > 12:
                if not (self._leave_bounds() or self._land_on_bounds()):
                    return Ending.STALLED
                steps, idle, creeping, rough = None, 0, 0, 0
        return Ending.UNFINISHED

    def _measure(self, steps: Floats | None) -> QuadraticModel:
        objective = self.objective
        fn, x, value = objective.fn, objective.x, objective.value
        if steps is None or not (np.isfinite(steps).all() and steps.any(axis=1).all()):
            lines = self.axes()
        else:
            reach = np.maximum(objective.size, 1e7 * self._axis_steps)
            lines = probe_all(fn, x, value, steps, objective.bounds, reach=reach)
        model = QuadraticModel(fn, x, value, lines)
        if objective.has_gradient:
            objective.has_gradient = model.measure_by(objective.gradient)
        if not objective.has_gradient:
            model.measure()
        return model

    def _settle(self, model: QuadraticModel) -> bool:
        """If the model proves that a minimum is at hand, step onto it."""
        # A small eigenvalue can be noise that the error estimate missed, so it needs a wide margin.
        if model.doubt > (0.2 if model.spectrum[0][0] > 0.1 else 1e-2):
            return False
        step, length = model.newton(model.slope)
        drift = model.doubt + length * max(line.bend for line in model.lines) / model.spectrum[0][0]
        if length > 0.3 or drift > 0.25 or not self._is_smooth(model):
            return False
        self._step_onto(model, step, length, drift)
        self._polish(model)
        return True

    def _step_onto(self, model: QuadraticModel, step: Floats, length: float, drift: float) -> None:
        """Newton steps with one matrix. Each leaves about ``drift`` of the distance."""
        objective = self.objective
        free = self.free()
        extent = np.abs(model.steps[:, free]).max(axis=0)
        tolerance = max(line.noise + abs(line.quartic) for line in model.lines)
        for _ in range(10):
            x = objective.bounds.clip(objective.x + step)
            # So near the minimum the slopes are more exact than a comparison of two values.
            if (
                x.tolist() == objective.x.tolist()
                or not (value := objective.fn(x)) <= objective.value + tolerance
            ):
                break
            objective.move(x, value)
            # A parameter far smaller than its difference step needs that many more digits.
            if length * drift < max(1e-12, min(1e-6, 1e-8 * min((np.abs(x[free]) / extent).tolist()))):
                break
            lines = [sample(objective.fn, x, value, direction) for direction in model.steps]
            previous, (step, length) = length, model.newton(np.array([line.slope for line in lines]))
            if length > previous / 2:
                break

    def _polish(self, model: QuadraticModel) -> None:
        """Steps that grew to swamp a far start's rounding cost a small parameter its digits. Look closer."""
        objective = self.objective
        if not (np.abs(model.steps) > _LONG_STEP * objective.size).any():
            return
        for _ in range(10):
            shares = np.minimum(1, 1 / (np.abs(model.steps) / objective.size).max(axis=1))
            slopes = [
                sample(objective.fn, objective.x, objective.value, share * step).slope / share
                for share, step in zip(shares, model.steps, strict=True)
            ]
            x = objective.bounds.clip(objective.x + model.newton(np.array(slopes))[0])
            if not objective.offer(x, objective.fn(x)):
                return

    def _is_smooth(self, model: QuadraticModel) -> bool:
        """Seen from far enough away, a kink or a level floor passes for a parabola. Look closer."""
        objective = self.objective
        extents = np.abs(model.steps) / np.maximum(np.abs(objective.x), 0.01 * objective.typical)
        return all(
            abs(objective.fn(objective.x + t * line.step) - objective.value - line.rise(t))
            <= line.noise + (3e-6 + 3e-3 * line.bend) * line.signal
            for line, extent in zip(model.lines, extents.max(axis=1).tolist(), strict=True)
            if not line.bend * extent < 1e-5
            for t in (5 / 32, -5 / 32)
        )

    def _advance(self, model: QuadraticModel) -> bool:
        """Take the Newton step, or failing that any way down that the model has seen."""
        objective = self.objective
        x, bounds = objective.x, objective.bounds
        step, length = model.newton(model.slope)
        if np.isfinite(step).all():
            if not bounds.contains(x + step):
                share = np.nanmin(np.where(step != 0, (bounds.clip(x + step) - x) / step, np.nan))
                step = step * share * (1 + 1e-9)  # just past the first bound met, so as to land on it
            if objective.descend(step) and (length > 1 or model.spectrum[0][0] > 0):
                return True
        if model.spectrum[0][0] < 0:
            direction = model.least_curved()
            if objective.descend(direction, 1) or objective.descend(-direction, 1):
                return True
        if objective.x is not x:
            return True
        line = min(model.lines, key=lambda line: min(line.ahead, line.behind))
        return min(line.ahead, line.behind) < 0 and objective.descend(
            line.step if line.ahead < line.behind else -line.step, 1
        )

    def _negligible(self, x: Floats, value: float, model: QuadraticModel) -> bool:
        """Whether the move from ``x`` was too small to matter, as on the slow way into x^4 or a kink."""
        objective = self.objective
        moved, gain = np.abs(objective.x - x), value - objective.value
        if not model.curved:
            return bool((moved <= 1e-4 * objective.size).all())
        total = objective.path[0][1] - objective.value
        return bool((moved <= 1e-9 * objective.size).all() and gain <= 1e-9 * total)

    def _leave_bounds(self) -> bool:
        """Move inward every parameter that gains by leaving its bound."""
        x = self.objective.x
        if not self.objective.bounded:
            return False
        pressed = self.objective.bounds.pressed(x).nonzero()[0].tolist()
        self.loose = [j for j in pressed if self._try_leaving(j)]
        return self.objective.x is not x

    def _try_leaving(self, j: int) -> bool:
        """Move one parameter off its bound if that pays. True if it stays with no clear slope to hold it."""
        objective = self.objective
        x, value, (lower, upper) = objective.x, objective.value, objective.bounds
        inward = np.zeros_like(x)
        inward[j] = 1 if x[j] == lower[j] else -1
        widest = (upper[j] - lower[j]) / 2
        length, shortened = min(FIRST_STEP * objective.size[j], widest), 0
        for _ in range(10):
            rise = objective.fn(x + length * inward) - value
            if rise < -rounding(value):
                return not objective.descend(length * inward, 1)
            if rise <= 10 * rounding(value):
                if shortened or length == widest:
                    break
                length = min(64 * length, widest)
            elif shortened < 2 and 1.2 * rise < objective.fn(x + 2 * length * inward) - value < 2.5 * rise:
                return False
            else:
                length, shortened = length / 32, shortened + 1
        return True

    def _land_on_bounds(self) -> bool:
        """Put on its bound any parameter that is too near it to be measured, if that costs nothing."""
        objective = self.objective
        before, (lower, upper) = objective.x, objective.bounds
        nearest = np.where(before - lower < upper - before, lower, upper)
        for j in self.free():
            if abs(nearest[j] - before[j]) < FIRST_STEP * objective.size[j]:
                x = objective.x.copy()
                x[j] = nearest[j]
                if (value := objective.fn(x)) <= objective.value + rounding(objective.value):
                    objective.move(x, value)
        return objective.x is not before
