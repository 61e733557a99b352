"""Chooses the smoothing parameters, by turns with climbs to the coefficients' maximum.

docs/mathematics.md gives the method.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import NOMINAL_EDF
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.smoothing.leverage import ScaleGuard, has_own_scale
from estimix.mixtures.smoothing.marginal import STRAIGHT, Marginal, Scan, cholesky, eliminated, with_diagonal
from estimix.mixtures.smoothing.penalties import Penalties
from estimix.mixtures.smoothing.proposals import LONGEST_STEP, ROUGHLY_SETTLED, Proposer
from estimix.mixtures.smoothing.restriction import Restrictor

CEILING = 1e8  # of a coefficient's information: a precision that holds it at zero, and leaves H its digits
START_EDF, START_ROWS = 5, 6  # a location's curve starts with so many, but with this many rows for each
MOST_ROUNDS, MOST_RETREATS = 150, 6
SETTLED, ONE_ROUND_LEFT = 1e-10, 1e3  # the gain that the next step promises, and what a round divides it by
CLIMB_GAIN = 0.05
FAILURES = Outcome.COLLAPSED, Outcome.NOT_FINITE, Outcome.RUNAWAY, Outcome.UNFINISHED


@dataclass
class Choice:
    """The end of a selection. ``ascent`` is a climb on ``surface``, under the lambdas ``exp(logs)``.

    ``evidence`` is the log marginal likelihood, up to a constant. ``marginal`` is None if the climb failed.
    ``restored`` is the degrees of freedom for which the scale has been corrected. ``knees`` says which
    of its `Penalties.shapes` each penalty has.
    """

    surface: Surface
    penalties: Penalties
    ascent: Ascent
    logs: Floats
    marginal: Marginal | None
    inflation: Floats
    settled: bool
    evidence: float
    restored: float
    knees: Ints

    @property
    def is_sound(self) -> bool:
        return self.settled and self.ascent.outcome == Outcome.CONVERGED

    @cached_property
    def scans(self) -> list[list[Scan]]:
        """For each penalty, one of each of its shapes."""
        assert self.marginal is not None
        return [
            self.marginal.scans(self.logs, slice(at, at + 1), self.penalties.shapes(block, at))
            for block in self.penalties.blocks
            for at in range(block.penalties.start, block.penalties.stop)
        ]


class Selector:
    """One model's smoothness on one sample. An instance serves one thread at a time.

    If it ``restricts``, the covariance of ``random=`` allows for the curves.
    """

    def __init__(
        self,
        sample: Sample,
        layout: Layout,
        penalised: bool,
        threads: int = 1,
        knees: Ints | None = None,
        restricts: bool = False,
    ) -> None:
        self.penalties, self.layout, self.sample = Penalties(layout, sample), layout, sample
        self.roughness = self.penalties.roughness.copy()
        self.knees = np.zeros(len(self.roughness), np.intp) if knees is None else knees
        for block in self.penalties.blocks:
            if knee := self.knees[at := block.penalties.start]:
                self.roughness[at] = self.penalties.shapes(block, at)[knee]
        self.ridge = np.zeros((layout.k, layout.width))
        self.guard = ScaleGuard(sample, layout) if has_own_scale(layout) else None
        self.is_restricted = self.guard is not None and bool(layout.parts["location"].curves)
        self.tilted = layout.span["scale"] if self.is_restricted else slice(0, 0)
        self.tilt = np.zeros((2 + (size := self.tilted.stop - self.tilted.start), size))
        self.spare_rows = math.inf
        if self.guard is not None and self.guard.is_normal:
            self.spare_rows = max(sample.total / sample.design_effect - layout.parts["location"].n_dense, 1)
        self.restrictor = Restrictor(replace(sample, ridge=self.ridge), layout) if restricts else None
        own = replace(
            sample,
            ridge=self.ridge,
            tilt=self.tilt if self.is_restricted else None,
            restriction=self.restrictor.held if self.restrictor else None,
        )
        self.surface = Surface(own, layout, penalised, threads=threads)
        self.is_located = np.array([block.part.name == "location" for block in self.penalties.blocks])
        self.is_penalised = np.zeros(layout.free, dtype=bool)
        self.is_penalised[self.penalties.slots] = True
        self.is_known = _taken_as_known(layout)
        self.sizes = np.array([b.coefficients.stop - b.coefficients.start for b in self.penalties.blocks])

    def run(self, theta: Floats, logs: Floats | None = None, exact: bool = True) -> Choice:
        """Without ``logs``, the first lambdas are those that suit theta's own curves."""
        penalties, scale = self.penalties, self.tilted
        logs = self._first_logs(theta) if logs is None else logs
        ceiling = np.full(len(penalties.slots), CEILING * self.sample.total)
        self.edfs, self.inflation = np.zeros(len(penalties.blocks)), np.ones(len(ceiling))
        self.tilt[:], proposer = 0, Proposer(penalties, self.spare_rows)
        tolerance, gain, settled, retreats = SETTLED if exact else ROUGHLY_SETTLED, math.inf, False, 0
        safe = theta, logs + STRAIGHT, self.tilt.copy()
        for turn in range(MOST_ROUNDS):
            precisions = np.minimum(np.exp(logs) @ self.roughness, ceiling)
            self.ridge[:], self.tilt[0] = penalties.ridge(precisions), theta[0, scale]
            is_last = exact and gain < ONE_ROUND_LEFT * tolerance
            ascent = self.surface.climb(
                theta, em_steps=EM_STEPS * (turn == 0), exact=is_last, rough_gain=min(CLIMB_GAIN, gain)
            )
            marginal = None if ascent.outcome in FAILURES else self._marginal(ascent, precisions, logs)
            if marginal is None:
                if (retreats := retreats + 1) > MOST_RETREATS:
                    break
                theta, self.tilt[:], gain = safe[0], safe[2], math.inf
                logs = proposer.retreat(logs, safe[1], retreats)
                continue
            ceiling, safe = marginal.ceiling, (ascent.theta, logs, self.tilt.copy())
            self._count_coefficients(ascent)
            unrestricted = self._restrict(ascent)
            correction = self._correction(ascent)
            lean, errors = (
                correction[0] - self.tilt[1],
                (np.abs(ascent.information.diagonal()[scale]) + 1e-8) ** -0.5,
            )
            step, weights, gain = proposer.step(marginal, logs, self.edfs)
            unmet = lean + self.tilt[2:] @ (ascent.theta[0, scale] - self.tilt[0]) @ self.tilt[2:]
            gain += float(np.sum((unmet * errors) ** 2)) / 2 + unrestricted
            settled = gain < tolerance and (is_last or not exact)
            if settled or turn + 1 == MOST_ROUNDS:
                break
            if gain < math.inf:
                both = proposer.accelerator.move(np.append(step, lean), np.append(weights, errors))
                step, lean = both[: len(step)].clip(-LONGEST_STEP, LONGEST_STEP), both[len(step) :]
            logs, self.tilt[1], self.tilt[2:] = logs + step, self.tilt[1] + lean, correction[1:]
            theta = (
                self._foreseen(ascent, marginal.precisions(logs), lean) if gain < math.inf else ascent.theta
            )
        evidence = -math.inf if marginal is None else self._evidence(ascent, marginal, logs)
        found = marginal, self.inflation, settled, evidence, self._restored(), self.knees
        return Choice(self.surface, penalties, ascent, logs, *found)

    def _first_logs(self, theta: Floats) -> Floats:
        """A curve that theta leaves at zero gets a few degrees of freedom if it is a location's."""
        penalties, rows = self.penalties, self.sample.total / self.layout.k
        squares, logs = penalties.coefficients(theta) ** 2, np.empty(len(penalties.roughness))
        spare = math.ceil(self.sample.total / (START_ROWS * len(penalties.blocks)))
        for block in penalties.blocks:
            roughness = penalties.roughness[block.penalties, block.coefficients].sum(axis=0)
            count = min(len(roughness), spare, len(roughness) if block.curve.kind == "re" else START_EDF)
            usual = rows / np.sort(roughness)[count - 1 if block.part.name == "location" else 0]
            usual *= len(roughness) / count if block.curve.kind == "re" else 1
            own = roughness @ squares[block.coefficients]
            logs[block.penalties] = math.log(min(count / own, 100 * usual) if own else usual)
        return logs

    def _count_coefficients(self, ascent: Ascent) -> None:
        """Tells the surface what the smallest component spends, as a supple one threads more rows."""
        own = slice(j := int(ascent.counts.argmin()), j + 1)
        edfs = [
            edf
            for block, edf in zip(self.penalties.blocks, self.edfs, strict=True)
            if block.components == own
        ]
        self.surface.own_coefficients = self.layout.own_coefficients + sum(edfs) - NOMINAL_EDF * len(edfs)

    def _restrict(self, ascent: Ascent) -> float:
        if self.restrictor is None or ascent.outcome != Outcome.CONVERGED:
            return 0.0
        return self.restrictor.update(ascent, float(self.edfs @ self.is_located))

    def _located_edf(self) -> float:
        """What the location's curves take from the residuals."""
        return max(float(self.edfs @ self.is_located) - self._ceded(), 0.0)

    def _ceded(self) -> float:
        """What they take from the effects of ``random=``, or of eliminated terms, instead."""
        if (averaged := self.surface.averaged) is None:
            return 0.0 if self.restrictor is None else self.restrictor.ceded
        return float(sum(averaged.ceded[run.span].sum() for run in averaged.runs if run.part == "location"))

    def _restored(self) -> float:
        return 0.0 if self.guard is None or self.layout.slanted else self.guard.restored(self._located_edf())

    def _correction(self, ascent: Ascent) -> Floats:
        if self.guard is None or not self.is_restricted or ascent.outcome != Outcome.CONVERGED:
            return self.tilt[1:].copy()
        try:
            correction = self.guard.correction(
                ascent.theta, ascent.information, self.ridge, self._located_edf()
            )
        except np.linalg.LinAlgError:  # the scale is all but zero somewhere
            return self.tilt[1:].copy()
        if self.layout.slanted:  # the scale's level lies on a ridge with the skew, which it would drag along
            correction[0] -= correction[0] @ self.sample.means["scale"] * self.sample.means["scale"]
        return correction

    def _foreseen(self, ascent: Ascent, precisions: Floats, lean: Floats) -> Floats:
        """Where Newton's method puts the maximum under new precisions. It saves the next climb a pass."""
        layout, theta = self.layout, ascent.theta
        if ascent.outcome != Outcome.CONVERGED or self.penalties.contrasts is not None:
            return theta
        change = self.penalties.ridge(precisions) - self.ridge
        pull = -change * theta
        pull[0, self.tilted] += lean
        inside, spread = layout.off_bounds(theta), layout.spread
        information = with_diagonal(ascent.information, change.ravel() @ spread)
        if not inside.all():
            information, spread = information[inside][:, inside], spread[:, inside]
        _, step, failed = dposv(information, pull.ravel() @ spread)
        moved = theta + (spread @ step).reshape(theta.shape)
        return theta if failed or (moved[:, layout.bounded] < 0).any() else moved

    def _marginal(self, ascent: Ascent, precisions: Floats, logs: Floats) -> Marginal | None:
        """The quadratic model round a climb's end, with the unpenalised parameters held or maximised out."""
        penalties, information = self.penalties, ascent.information
        if not np.isfinite(information).all():
            return None
        is_dense = self.layout.off_bounds(ascent.theta) & ~self.is_penalised & ~self.is_known
        information = self._steadied(information, is_dense)
        if penalties.contrasts is not None:
            restore = np.linalg.inv(penalties.contrasts)
            information = restore.T @ information @ restore
        rest = np.flatnonzero(is_dense)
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
        marginal = Marginal(information, self.roughness, CEILING * typical)
        self.edfs = penalties.by_block(marginal.edfs(logs))
        if self.guard is not None and self.is_restricted:
            splines = [b.part.name == "scale" and b.curve.kind != "re" for b in penalties.blocks]
            self.guard.scale_edf = float(self.edfs @ splines)
        self.inflation = self._inflation(ascent)
        coefficients = penalties.coefficients(ascent.theta) / np.sqrt(self.inflation)
        marginal.linear = information @ coefficients + precisions * coefficients
        return marginal

    def _steadied(self, observed: Floats, is_dense: np.ndarray) -> Floats:
        """The information, with what is known of its expectation in place of noise."""
        if self.guard is None or self.layout.family.discrete:
            return observed
        layout, information, span = self.layout, observed.copy(), self.layout.span["scale"]
        is_orthogonal = not layout.family.skewed  # under censoring only roughly, but the rest is mostly noise
        if is_orthogonal:
            information[: span.start, span.start :] = information[span.start :, : span.start] = 0
        if layout.parts["scale"].curves:
            own = with_diagonal(observed[span, span], -self.ridge[0, span])
            # Beside observed terms for other parts, some of the observed is needed to stay consistent.
            share = 1 if is_orthogonal and not (layout.estimates_df or layout.effects) else 0.5
            change = share * (self.guard.expected(own) - own)
            information[span, span] += change
            inside = np.ix_(*[is_dense] * 2)
            if not is_orthogonal and np.linalg.eigvalsh(information[inside])[0] <= 0:
                # The scale all but stands for a shape, and has no information to spare: it may only gain.
                values, vectors = np.linalg.eigh(change)
                information[span, span] -= vectors * values.clip(None, 0) @ vectors.T
        return information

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
            # That of the last climb, which lags behind the present edf.
            restored = (
                2 * self.tilt[1] @ sample.means["scale"] / sample.design_effect if self.is_restricted else 0
            )
            used = np.full(layout.k, layout.parts["location"].n_dense - self._ceded() / layout.k)
            for at in located:
                own = blocks[at].components
                used[own] += self.edfs[at] * rows[own] / rows[own].sum()
            for at in located:
                own = blocks[at].components
                left = rows[own].sum() - restored
                factors[at] *= left / max(rows[own].sum() - used[own].sum(), 0.05 * left) if left > 0 else 1
        return np.repeat(factors, self.sizes)

    def _evidence(self, ascent: Ascent, marginal: Marginal, logs: Floats) -> float:
        precisions = marginal.precisions(logs)
        pivots = cholesky(with_diagonal(marginal.information, precisions)).diagonal()
        return ascent.merit + self.sample.design_effect * float(np.log(np.sqrt(precisions) / pivots).sum())


def _taken_as_known(layout: Layout) -> np.ndarray:
    """Which free parameters are those of a scale or a shape without curves.

    What they seem to share with another part's curve is mostly noise, and on few rows it can cancel all the
    information on that curve.
    """
    is_known = np.zeros(layout.free + 1, dtype=bool)
    for name in "scale", "skew", "df":
        if not layout.parts[name].curves:
            is_known[layout.slots[:, layout.span[name]]] = True
    return is_known[:-1]


def _positive(information: Floats, typical: Floats) -> Floats:
    """Where the log-likelihood curves upward, the size of its curvature stands for the information."""
    try:
        cholesky(information)
    except np.linalg.LinAlgError:
        sizes = np.outer(root := np.sqrt(typical), root)
        values, vectors = np.linalg.eigh(information / sizes)
        return (vectors * np.maximum(np.abs(values), 1e-12)) @ vectors.T * sizes
    return information
