"""A mixture's chains, and the warm-up in which they tune one sampler together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimix._core.mcmc.hmc_moves import Mover
from estimix.aliases import Floats
from estimix.bayes.chains import Schedule
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.modes import Mode, has_long_tail, is_collapsed
from estimix.bayes.mixture.proposal import Atlas

STAGES = (0.1, 0.25, 0.45, 0.7, 1.0)  # the shares of the warm-up after which the sampler is tuned
SHORTEST_STAGE = 16
BATCH = 8  # iterations, for judging how fast the chains forget
MOST_RECORDS = 600  # of one chain in one stage
MOST_POOLED = 5_000
MOST_CHARTS = 12
MOST_EVALUATIONS = 400  # in an iteration
REFIT_BELOW, SPLIT_BELOW = 0.8, 0.48  # shares of jumps accepted, under which the atlas is changed
# A posterior is nearly normal if so many jumps are accepted, and so few sweeps give an effective draw.
NEARLY_NORMAL, SHORT_MEMORY = 0.8, 4.5
BLOCK_WORK = 3e8  # multiplications
MOST_BLOCK_VALUES = 1 << 18


@dataclass(frozen=True)
class Recipe:
    """An iteration is some ``sweeps``, each of some ``jumps`` and, with a ``chance``, a trajectory."""

    sweeps: int = 1
    jumps: int = 2
    chance: float = 1.0
    correlation: float = 0.0  # between the ends of a jump
    length: float = 10.0  # gradients in a trajectory, as last measured

    @property
    def sweep_cost(self) -> float:
        return self.jumps + self.chance * self.length


# For a nearly normal posterior. Leaning to the far side makes up for the draws that rejections repeat. More
# would favour means at the cost of variances. The rare trajectories free a chain that sticks in a tail.
ANTITHETIC = Recipe(jumps=1, chance=0.05, correlation=-0.3)


class Sampler:
    """What the chains share. It changes only between the stages of the warm-up, when no chain is running."""

    def __init__(self, space: Space, modes: list[Mode], starts: list[Floats], schedule: Schedule) -> None:
        self.space, self.modes, self.starts, self.warmup = space, modes, starts, schedule.warmup
        self.atlas = Atlas.of_modes(space, modes)
        self._may_be_normal = len(modes) == space.layout.k == 1
        if self._may_be_normal and has_long_tail(space, modes[0]):
            self._may_be_normal, self.atlas = False, self.atlas.heavy_tailed()
        self.masses, self.top = self.atlas.weights, space.thetas(modes[0].point[None])[0]
        self.charts = self.mode_charts = self.atlas.charts(space)
        self.stages = stage_ends(schedule.warmup)
        self._stages_left = len(self.stages)
        # Chains settle into their own modes before they may jump, or they would leave every ill-charted one.
        settling = len(modes) > 1 and len(self.stages) > 1 and not starts
        self.recipe = Recipe(jumps=0) if settling else Recipe()

    def chain(self, index: int, rng: np.random.Generator) -> "MixtureChain":
        return MixtureChain(self, index, rng)

    def adapt(self, chains: Sequence["MixtureChain"]) -> None:
        """Learns from the stage just run."""
        movers = [chain.mover for chain in chains]
        records, stride = zip(*(chain.records.take() for chain in chains), strict=True)
        points, values = np.split(np.array(records), [-1], axis=2)
        series = np.concatenate([self.space.unlabelled(points), values], axis=2)
        memory = memory_of(series, BATCH * self.recipe.sweeps // stride[0])
        jumps = sum(mover.jumps for mover in movers)
        acceptance = sum(mover.jumps_taken for mover in movers) / max(jumps, 1)
        self._stages_left -= 1
        self.atlas = replace(self.atlas, steps=pooled_steps(movers))
        if self._stages_left and acceptance < REFIT_BELOW:
            pooled = np.concatenate(points)
            apart = math.ceil(len(pooled) / MOST_POOLED)
            self._improve_atlas(pooled[::apart], min(1, apart / memory), acceptance)
        self._revise_recipe(movers, acceptance if jumps else 0.3, memory * stride[0])
        for mover in movers:
            mover.use(self.charts, self.atlas.steps)

    def _improve_atlas(self, points: Floats, worth: float, acceptance: float) -> None:
        """The first stage's acceptance says more about the starts than about the posterior's shape."""
        atlas, settled = self.atlas, self._stages_left < len(self.stages) - 1
        if settled:
            atlas = atlas.heavy_tailed()
        atlas = atlas.refitted(points, worth)
        if settled and acceptance < SPLIT_BELOW:
            room = min(MOST_CHARTS - len(atlas.weights), 3)
            if len((halved := atlas.split(points, worth, room)).weights) > len(atlas.weights):
                atlas = halved.refitted(points, worth)
        self.atlas, self.charts = atlas, atlas.charts(self.space)

    def _revise_recipe(self, movers: Sequence[Mover], acceptance: float, memory: float) -> None:
        """``memory`` is the number of sweeps that gave one effective draw."""
        recipe = self.recipe
        if trajectories := sum(mover.trajectories for mover in movers):
            recipe = replace(recipe, length=sum(mover.gradients for mover in movers) / trajectories)
        is_single = self._may_be_normal and self.charts.count == 1
        if is_single and acceptance > NEARLY_NORMAL and memory < SHORT_MEMORY:
            self.recipe = replace(ANTITHETIC, length=recipe.length)
            return
        if self._stages_left or recipe.correlation:
            # Jumps are cheap but can stick in a tail, so the fewer succeed, the more goes on trajectories.
            jumps = min(1.3 / max(acceptance, 0.01), 1 + 20 * acceptance * recipe.length)
            chance = min(1, max(0.2, 2 * (0.85 - acceptance)))
            recipe = Recipe(jumps=round(jumps), chance=chance, length=recipe.length)
        # A poorly charted posterior has slow corners that a short stage misses, above all with components.
        margin = np.interp(acceptance, [0.5, 0.62], [0.8 if self.space.layout.k == 1 else 2.0, 0.4])
        sweeps = min(math.ceil(margin * memory), max(1, int(MOST_EVALUATIONS / recipe.sweep_cost)))
        self.recipe = replace(recipe, sweeps=sweeps)


class MixtureChain:
    """Runs the sampler's recipe. This meets ``chains.Chain``.

    ``visits`` counts the kept draws near each mode, and ``collapsed`` is whether a scale collapsed.
    """

    def __init__(self, sampler: Sampler, index: int, rng: np.random.Generator) -> None:
        self.sampler, self.space = sampler, sampler.space.for_thread()
        if sampler.starts:
            given = sampler.starts[index % len(sampler.starts)]
            point = self.space.matched(given, sampler.top)
        else:
            given = point = _dispersed(self.space, sampler.modes[index % len(sampler.modes)], rng)
        self.start = self.space.parameters(given[None])[:, 0]
        self.mover = Mover(self.space.density, rng.bit_generator, point)
        self.mover.use(sampler.charts, sampler.atlas.steps)
        self.visits, self.collapsed = np.zeros(len(sampler.modes), dtype=np.intp), False
        self._done, self.records = 0, Records(MOST_RECORDS)

    @property
    def block(self) -> int:
        sampler, size = self.sampler, self.space.size
        labellings = len(self.space.labellings[0])
        work = self.space.sample.rows * (20 * size + 200 * self.space.layout.k)
        work += 10 * size * size * (2 + labellings * sampler.charts.count)
        sweeps = min(BLOCK_WORK / (work * sampler.recipe.sweep_cost), MOST_BLOCK_VALUES / size)
        return max(1, int(sweeps / sampler.recipe.sweeps))

    def advance(self, iterations: int, keep: slice, out: Floats) -> None:
        recipe, warming = self.sampler.recipe, self._done < self.sampler.warmup
        points, values = self.mover.run(
            iterations * recipe.sweeps, recipe.jumps, recipe.chance, recipe.correlation, warming
        )
        kept = np.ascontiguousarray(points[recipe.sweeps - 1 :: recipe.sweeps][keep])
        out[:] = self.space.parameters(kept)
        self._done += iterations
        if warming:
            self.records.add(np.column_stack([points, values]))
        elif len(kept):
            self.collapsed |= is_collapsed(self.space, kept[-1])
            nearest = self.sampler.mode_charts.nearest(kept) if len(self.visits) > 1 else [0] * len(kept)
            self.visits += np.bincount(nearest, minlength=len(self.visits))


class Records:
    """Every so many sweeps of a stage: between ``most`` and twice as many, once the stage is that long."""

    def __init__(self, most: int) -> None:
        self._most, self._swept, self._stride = most, 0, 1
        self._rows: Floats = np.empty(0)

    def add(self, rows: Floats) -> None:
        new = rows[-self._swept % self._stride :: self._stride]
        self._rows = np.concatenate([self._rows, new]) if self._swept else new
        self._swept += len(rows)
        while len(self._rows) > 2 * self._most:
            self._rows, self._stride = self._rows[::2], 2 * self._stride

    def take(self) -> tuple[Floats, int]:
        """Those past the first few, and the sweeps between them. The next stage starts afresh."""
        taken = self._rows[len(self._rows) // 10 :], self._stride
        self._rows, self._swept, self._stride = np.empty(0), 0, 1
        return taken


def stage_ends(warmup: int) -> list[int]:
    """A stage that is too short to learn from joins the next."""
    ends = [0]
    for share in STAGES:
        end = round(share * warmup)
        if end - ends[-1] >= SHORTEST_STAGE and (end == warmup or warmup - end >= SHORTEST_STAGE):
            ends.append(end)
    return ends[1:]


def _dispersed(space: Space, mode: Mode, rng: np.random.Generator) -> Floats:
    """Twice as far out as a typical draw, or nearer where the density falls much faster than a normal's."""
    offset = 2 * mode.factor @ rng.standard_normal(space.size)
    while space.density.value(mode.point + offset) < mode.height - 4 * space.size - 10:
        offset /= 1.5
    return mode.point + offset


def pooled_steps(movers: Sequence[Mover]) -> Floats:
    weights = np.array([mover.tuned for mover in movers]) + 1e-3
    return np.exp(np.average(np.log(np.array([mover.steps for mover in movers])), axis=0, weights=weights))


def memory_of(series: Floats, batch: int) -> float:
    """Records for each effective draw of the slowest coordinate, from the variance of batch means."""
    series = series / np.maximum(np.abs(series).max(axis=(0, 1)) / 1e100, 1)  # so that no square overflows
    _, length, size = series.shape
    batch = max(1, min(max(batch, 4), length // 2))
    means = series[:, length % batch :].reshape(-1, batch, size).mean(axis=1)
    variances = series.reshape(-1, size).var(axis=0)
    if not variances.all():
        return float(batch)
    return max(1.0, float(batch * (means.var(axis=0, ddof=1) / variances).max()))
