"""The chains of a model with smooths, and their warm-up. They run the moves of any mixture, in one chart."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimix._core.mcmc.smooth_moves import SmoothMover
from estimix.aliases import Floats
from estimix.bayes.chains import Schedule
from estimix.bayes.mixture.chain import (
    BATCH,
    BLOCK_WORK,
    MOST_BLOCK_VALUES,
    MOST_EVALUATIONS,
    MOST_RECORDS,
    Recipe,
    Records,
    memory_of,
    pooled_steps,
    stage_ends,
)
from estimix.bayes.mixture.modes import is_collapsed
from estimix.bayes.mixture.proposal import FIRST_STEP
from estimix.bayes.mixture.tables import spaced
from estimix.bayes.smooths.approximation import Approximation, climbed, curve_moves
from estimix.bayes.smooths.space import SmoothSpace

KEPT_STATES = 12  # of a chain in a stage, and up to twice as many: the approximation is fitted to them
CURVATURE_WORK, CURVED = 2000, (4, 32)  # the gradients spent on it in a stage; the fewest and most states
WATCHED_LEVELS, EDF_DRAWS = 50, 100
START_SPREAD = 0.5  # of a log sd
USEFUL_JUMPS, ENOUGH_JUMPS = 0.15, 0.7  # shares accepted
# Sweeps for an effective draw. Past this, some direction is far wider than the chart, and a longer trajectory
# crosses it sooner than several short ones.
LONG_MEMORY = 4.5
MOST_REFUSED = 0.33  # of the carries, if all the curves are to be carried together


class SmoothSampler:
    """What the chains share. It changes only between the stages of the warm-up, when no chain is running."""

    def __init__(self, space: SmoothSpace, point: Floats, starts: list[Floats], schedule: Schedule) -> None:
        self.space, self.starts, self.warmup = space, starts, schedule.warmup
        self.logs = space.first_logs(point)
        self.point, self.approximation = climbed(space, point, self.logs)
        self.by_curve, self.top = self.approximation.by_curve(space), space.thetas(self.point[None])[0]
        self.steps, self.recipe, self.masses = np.full(1, FIRST_STEP), Recipe(jumps=1), np.ones(1)
        self.stages = stage_ends(schedule.warmup)
        self._stages_left, self.together, self.reach = len(self.stages), False, 0.0
        levels = space.order[space.n_dense :]
        levels = levels[:: len(levels) // WATCHED_LEVELS + 1]
        self.watched = np.concatenate(
            [space.order[: space.n_dense], levels, space.size + np.arange(len(self.logs))]
        )

    def chain(self, index: int, rng: np.random.Generator) -> "SmoothChain":
        return SmoothChain(self, index, rng)

    def adapt(self, chains: Sequence["SmoothChain"]) -> None:
        """Learns from the stage just run. The last stage tunes the steps for an approximation that stays."""
        movers, space = [chain.mover for chain in chains], self.space
        series, stride = zip(*(chain.series.take() for chain in chains), strict=True)
        states = np.concatenate([chain.states.take()[0] for chain in chains])
        memory = stride[0] * memory_of(np.array(series), BATCH * self.recipe.sweeps // stride[0])
        self._stages_left -= 1
        self.steps = pooled_steps(movers)
        if self._stages_left:
            points = np.array([space.matched(state, self.top)[: space.size] for state in states])
            curved = min(len(points), int(np.clip(CURVATURE_WORK // space.n_dense, *CURVED)))
            self.approximation = Approximation.over(space, points, curved)
            self.by_curve = self.approximation.by_curve(space)
            refused = 1 - sum(mover.carries_taken for mover in movers) / sum(
                mover.carries for mover in movers
            )
            self.together = refused * (1 if self.together else len(space.curves)) < MOST_REFUSED
            if memory > LONG_MEMORY and self._stages_left < len(self.stages) - 1:
                self.reach += math.pi
        self._revise_recipe(movers, memory)
        for chain in chains:
            chain.follow()

    def mean_edf(self, draws: Floats) -> Floats:
        """From draws whose components are numbered as those of ``top``."""
        sds = draws[self.space.drawn.sds]
        sds = spaced(sds.reshape(len(sds), -1), EDF_DRAWS)
        return np.mean([self.approximation.edf(self.space, each) for each in sds.T], axis=0)

    def _revise_recipe(self, movers: Sequence[SmoothMover], memory: float) -> None:
        """``memory`` is the number of sweeps that gave one effective draw."""
        recipe = self.recipe
        if trajectories := sum(mover.trajectories for mover in movers):
            recipe = replace(recipe, length=sum(mover.gradients for mover in movers) / trajectories)
        acceptance = sum(mover.jumps_taken for mover in movers) / max(sum(mover.jumps for mover in movers), 1)
        if not self._stages_left:
            recipe = replace(
                recipe, jumps=int(acceptance > USEFUL_JUMPS), chance=0.5 if acceptance > ENOUGH_JUMPS else 1
            )
        margin = 0.5 if self.space.layout.k == 1 else 1.0  # a mixture has slow corners that a stage misses
        most = MOST_EVALUATIONS / (recipe.sweep_cost + len(self.space.curves))
        self.recipe = replace(recipe, sweeps=max(1, min(math.ceil(margin * memory), int(most))))


class SmoothChain:
    """This meets ``chains.Chain``. ``visits`` and ``collapsed`` are as for a `MixtureChain`."""

    def __init__(self, sampler: SmoothSampler, index: int, rng: np.random.Generator) -> None:
        self.sampler, self.space = sampler, sampler.space.for_thread()
        if sampler.starts:
            given = sampler.starts[index % len(sampler.starts)]
            state = self.space.matched(given, sampler.top)
        else:
            given = state = self._dispersed(rng)
        self.start, self.density = (
            self.space.parameters(given[None])[:, 0],
            self.space.joint(state[self.space.size :]),
        )
        self.mover = SmoothMover(self.density, rng.bit_generator, state[: self.space.size])
        self.follow()
        self.series, self.states = Records(MOST_RECORDS), Records(KEPT_STATES)
        self.visits, self.collapsed, self._done = np.zeros(1, dtype=np.intp), False, 0

    def follow(self) -> None:
        sampler = self.sampler
        chart = sampler.approximation.chart(self.space, self.density)
        self.mover.reach = sampler.reach
        self.mover.follow(
            chart, curve_moves(self.space, self.density, sampler.by_curve), sampler.steps, sampler.together
        )

    @property
    def block(self) -> int:
        space, recipe = self.space, self.sampler.recipe
        dense = space.n_dense
        each = space.sample.rows * (20 * dense + 200 * space.layout.k) + 10 * space.size * dense
        work = each * (recipe.sweep_cost + len(space.curves)) + space.size * dense**2
        return max(1, int(min(BLOCK_WORK / work, MOST_BLOCK_VALUES / space.size) / recipe.sweeps))

    def advance(self, iterations: int, keep: slice, out: Floats) -> None:
        recipe, warming = self.sampler.recipe, self._done < self.sampler.warmup
        states, values = self.mover.run(iterations * recipe.sweeps, recipe.jumps, recipe.chance, 0, warming)
        kept = states[recipe.sweeps - 1 :: recipe.sweeps][keep]
        out[:] = self.space.parameters(kept)
        self._done += iterations
        if warming:
            self.series.add(np.column_stack([states[:, self.sampler.watched], values]))
            self.states.add(states)
        elif len(kept):
            self.collapsed |= is_collapsed(self.space, kept[-1])
            self.visits += len(kept)

    def _dispersed(self, rng: np.random.Generator) -> Floats:
        """Twice as far out as a typical draw, or nearer where the density falls off steeply."""
        sampler, space = self.sampler, self.space
        logs = sampler.logs + START_SPREAD * rng.standard_normal(len(sampler.logs))
        density = space.joint(logs)
        normals = rng.standard_normal(space.size) * np.where(np.arange(space.size) < space.n_dense, 2, 1)
        offset = sampler.approximation.chart(space, density).point_at(normals) - sampler.point
        floor = density.value(sampler.point) - 4 * space.size - 10
        while density.value(sampler.point + offset) < floor:
            offset /= 1.5
        return np.append(sampler.point + offset, logs)
