"""Chooses the smoothing parameters, by turns with climbs to the coefficients' maximum.

docs/mathematics.md gives the method.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.smoothing.marginal import STRAIGHT, Marginal, cholesky, eliminated, with_diagonal
from estimix.mixtures.smoothing.penalties import Block, Penalties

CEILING = 1e8  # of a coefficient's information: a precision that holds it at zero, and leaves H its digits
START_EDF = 5
# A curve must raise the marginal likelihood this much to bend at all. Noise does so about one time in 20.
EVIDENCE = 1.0
LEAST_EVIDENCE = 1e-4  # the same for a random effect, whose variance is of interest however small
MOST_ROUNDS, MOST_RELEASES = 200, 3
LONGEST_STEP = 1.0  # in log lambda; further than this, a scan knows better than Newton's method
EDF_GROWTH = 4  # in one round, or doubling; but a location's likelihood is near enough quadratic for any
SETTLED, ROUGHLY_SETTLED = 1e-9, 1e-2  # the gain that Newton's step promises
CLIMB_GAIN = 0.05


@dataclass
class Choice:
    """The end of a selection. ``ascent`` is a climb on ``surface``, under the lambdas ``exp(logs)``.

    ``evidence`` is the log marginal likelihood, up to a constant. ``marginal`` is None if the climb failed.
    """

    surface: Surface
    penalties: Penalties
    ascent: Ascent
    logs: Floats
    marginal: Marginal | None
    inflation: Floats
    settled: bool
    evidence: float


class Selector:
    """One model's smoothness on one sample. An instance serves one thread at a time."""

    def __init__(self, sample: Sample, layout: Layout, penalised: bool, threads: int = 1) -> None:
        self.penalties, self.layout, self.sample = Penalties(layout, sample), layout, sample
        self.ridge = np.zeros((layout.k, layout.width))
        self.surface = Surface(replace(sample, ridge=self.ridge), layout, penalised, threads=threads)
        self.is_penalised = np.zeros(layout.free, dtype=bool)
        self.is_penalised[self.penalties.slots] = True
        self.sizes = np.array([b.coefficients.stop - b.coefficients.start for b in self.penalties.blocks])

    def run(self, theta: Floats, logs: Floats | None = None, exact: bool = True) -> Choice:
        """Without ``logs``, the first lambdas are those that suit theta's own curves."""
        penalties, blocks = self.penalties, self.penalties.blocks
        logs = self._first_logs(theta) if logs is None else logs.copy()
        ceiling = np.full(len(penalties.slots), CEILING * self.sample.total)
        precisions = np.minimum(np.exp(logs) @ penalties.roughness, ceiling)
        self.edfs, self.inflation = np.zeros(len(blocks)), np.ones(len(precisions))
        self.releases = np.zeros(len(logs), np.intp)
        tolerance = SETTLED if exact else ROUGHLY_SETTLED
        gain, settled, marginal, is_scanned = math.inf, False, None, False
        rates, last = np.ones(len(logs)), np.zeros(len(logs))
        for turn in range(MOST_ROUNDS):
            self.ridge[:] = penalties.ridge(precisions)
            is_last = exact and gain < 30 * tolerance
            ascent = self.surface.climb(
                theta, em_steps=EM_STEPS * (turn == 0), exact=is_last, rough_gain=min(CLIMB_GAIN, gain)
            )
            marginal = self._marginal(ascent, precisions)
            if marginal is None:
                break
            step, gain = self._newton(marginal, logs)
            is_close = gain < ROUGHLY_SETTLED
            if turn == 0 or gain == math.inf or (is_close and not is_scanned):
                scanned = self._swept(marginal, logs)
                is_scanned = is_close and np.abs(scanned - logs).max() < LONGEST_STEP
                if not is_scanned:
                    step, gain = scanned - logs, math.inf
            if gain < tolerance and (is_last or not exact):
                settled = True
                break
            # The information moves with the fit, so steps can overshoot, or fall short, by a steady factor.
            is_small = (np.abs(step) < STRAIGHT / 2) & (last != 0)
            ratios = np.divide(step, last, out=np.zeros(len(logs)), where=is_small)
            rates = np.where(
                is_small, (rates / (1 - ratios.clip(-3, 0.5))).clip(0.05, 1 if gain == math.inf else 3), 1
            )
            last = np.where(np.abs(step) < STRAIGHT / 2, step, 0)
            logs += rates * step
            precisions = marginal.precisions(logs)
            theta = ascent.theta
        return Choice(
            self.surface,
            penalties,
            ascent,
            logs,
            marginal,
            self.inflation,
            settled,
            -math.inf if marginal is None else self._evidence(ascent, marginal, logs),
        )

    def _first_logs(self, theta: Floats) -> Floats:
        """A curve that theta leaves at zero gets a few degrees of freedom if it is a location's."""
        penalties = self.penalties
        squares, logs = penalties.coefficients(theta) ** 2, np.empty(len(penalties.roughness))
        for block in penalties.blocks:
            roughness = penalties.roughness[block.penalties, block.coefficients].sum(axis=0)
            count = len(roughness) if block.curve.kind == "re" else min(START_EDF, len(roughness))
            rows = self.sample.total / self.layout.k
            usual = (
                rows / np.sort(roughness)[(count - 1) // (1 if block.part.name == "location" else 2 * count)]
            )
            own = roughness @ squares[block.coefficients]
            logs[block.penalties] = math.log(min(count / own, 100 * usual) if own else usual)
        return logs

    def _marginal(self, ascent: Ascent, precisions: Floats) -> Marginal | None:
        """The quadratic model round a climb's end, with the unpenalised parameters maximised out."""
        penalties, information = self.penalties, ascent.information
        if ascent.outcome in (Outcome.COLLAPSED, Outcome.NOT_FINITE) or not np.isfinite(information).all():
            return None
        if penalties.contrasts is not None:
            restore = np.linalg.inv(penalties.contrasts)
            information = restore.T @ information @ restore
        rest = np.flatnonzero(self.layout.off_bounds(ascent.theta) & ~self.is_penalised)
        order = np.concatenate([rest, penalties.slots])
        information = information[order][:, order]
        is_kept = np.arange(len(order)) >= len(rest)
        if ascent.outcome != Outcome.CONVERGED:
            information[: len(rest), : len(rest)] += 1e-3 * np.eye(len(rest))
        try:
            information = eliminated(information, np.zeros(len(order)), is_kept)[0]
        except np.linalg.LinAlgError:
            return None
        information = with_diagonal(information, -precisions)
        typical = np.repeat(penalties.by_block(np.abs(information.diagonal())) / self.sizes, self.sizes)
        typical = np.maximum(typical, 1e-6 * precisions.clip(0, self.sample.total))
        information = _positive(information, typical)
        self.inflation = self._inflation(ascent)
        coefficients = penalties.coefficients(ascent.theta) / np.sqrt(self.inflation)
        linear = information @ coefficients + precisions * coefficients
        return Marginal(information, linear, penalties.roughness, CEILING * typical)

    def _inflation(self, ascent: Ascent) -> Floats:
        """How far the information overstates what is known of each coefficient.

        Unequal weights are worth fewer rows, and a fitted scale is too small by the rows that the
        location uses up.
        """
        layout, sample, blocks = self.layout, self.sample, self.penalties.blocks
        factors = np.full(len(blocks), sample.design_effect)
        located = [at for at, block in enumerate(blocks) if block.part.name == "location"]
        if located and not layout.family.discrete:
            rows = ascent.counts / sample.design_effect
            used = np.full(layout.k, float(layout.parts["location"].n_dense))
            for at in located:
                own = blocks[at].components
                used[own] += self.edfs[at] * rows[own] / rows[own].sum()
            for at in located:
                own = blocks[at].components
                factors[at] /= max(1 - used[own].sum() / rows[own].sum(), 0.05)
        return np.repeat(factors, self.sizes)

    def _newton(self, marginal: Marginal, logs: Floats) -> tuple[Floats, float]:
        """The step in the finite log lambdas and its gain, infinite if the step is not to be trusted."""
        gradient, curvature, edfs = marginal.derivatives(logs)
        self.edfs, step = self.penalties.by_block(edfs), np.zeros(len(logs))
        bent = np.flatnonzero(logs < STRAIGHT / 2)
        if not len(bent):
            return step, 0.0
        values, vectors = np.linalg.eigh(curvature[bent][:, bent])
        # Two terms that can stand for each other leave a level direction.
        step[bent] = vectors @ (gradient[bent] @ vectors / np.maximum(values, 1e-4))
        return step, float(gradient @ step) / 2 if np.abs(step).max() < LONGEST_STEP else math.inf

    def _swept(self, marginal: Marginal, logs: Floats) -> Floats:
        """Gives each lambda in turn its best value over its whole range, and each tensor's pair together."""
        logs = logs.copy()
        for block, edf in zip(self.penalties.blocks, self.edfs.tolist(), strict=True):
            is_quadratic = block.part.name == "location" and self.layout.k == 1 or block.curve.kind == "re"
            most = math.inf if is_quadratic else edf + max(edf, EDF_GROWTH)
            needed = LEAST_EVIDENCE if block.curve.kind == "re" else EVIDENCE
            for moved in _directions(block):
                is_straight = logs[moved] > STRAIGHT / 2
                if (
                    is_straight.any() != is_straight.all()
                    or (is_straight & (self.releases[moved] >= MOST_RELEASES)).any()
                ):
                    continue
                offsets = logs[moved] - logs[moved].max()
                scan = marginal.scan(logs, moved, np.exp(offsets))
                place, gain = (0.0, 0.0) if scan is None else scan.peak(most)
                self.releases[moved] += is_straight & (gain > needed)
                logs[moved] = place + offsets if gain > needed else STRAIGHT
        return logs

    def _evidence(self, ascent: Ascent, marginal: Marginal, logs: Floats) -> float:
        precisions = marginal.precisions(logs)
        pivots = cholesky(with_diagonal(marginal.information, precisions)).diagonal()
        return ascent.merit + self.sample.design_effect * float(np.log(np.sqrt(precisions) / pivots).sum())


def _directions(block: Block) -> list[slice]:
    each = [slice(at, at + 1) for at in range(block.penalties.start, block.penalties.stop)]
    return each if len(each) == 1 else [block.penalties, *each]


def _positive(information: Floats, typical: Floats) -> Floats:
    """Where the log-likelihood curves upward, the size of its curvature stands for the information."""
    try:
        cholesky(information)
    except np.linalg.LinAlgError:
        sizes = np.outer(root := np.sqrt(typical), root)
        values, vectors = np.linalg.eigh(information / sizes)
        return (vectors * np.maximum(np.abs(values), 1e-12)) @ vectors.T * sizes
    return information
