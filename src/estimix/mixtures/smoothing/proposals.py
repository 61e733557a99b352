"""The next smoothing parameters: by scans of their whole range while they are far off, and then by Newton."""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.smoothing.acceleration import Accelerator
from estimix.mixtures.smoothing.marginal import STRAIGHT, Marginal
from estimix.mixtures.smoothing.penalties import PenalisedBlock, Penalties

# A curve must raise the log marginal likelihood this much to bend at all. Noise does so one time in ten.
EVIDENCE = 0.5
LEAST_EVIDENCE = 1e-4  # the same for a random effect, whose variance is of interest however small
MOST_RELEASES, MOST_LEAPS = 3, 3  # of a straight curve, and from a peak that was all but reached
LONGEST_STEP = 1.0  # in log lambda; further than this, a scan knows better than Newton's method
RETREAT = 2.0
# A scan trusts the quadratic model this far, or to twice the present edf. At first a location may go further.
EDF_GROWTH, FREE_ROUNDS, SCANNED_ROUNDS = 4, 8, 14
ROUGHLY_SETTLED = 1e-2  # the gain that Newton's step promises
LEAST_CURVATURE, LEAST_RATE = 1e-4, 0.1


class Proposer:
    """Serves one selection. ``spare_rows`` is for the location's scans, as in `Scan.peak`."""

    def __init__(self, penalties: Penalties, spare_rows: float) -> None:
        self.penalties, self.spare_rows, self.accelerator = penalties, spare_rows, Accelerator()
        count = len(penalties.roughness)
        self._releases, self._rates, self._last = np.zeros(count, np.intp), np.ones(count), np.zeros(count)
        self._turn = self._leaps = 0
        self._last_sweep = np.zeros(count)
        self._is_scanned = False  # whether a scan has found nothing better than the peak that is near

    def step(self, marginal: Marginal, logs: Floats, edfs: Floats) -> tuple[Floats, Floats, float]:
        """The step in the log lambdas, their rough precision, and a gain that is infinite after a scan."""
        step, weights, gain = _newton(marginal, logs)
        turn, self._turn = self._turn, self._turn + 1
        is_long = np.abs(step).max() > 0.99 * LONGEST_STEP
        is_long |= np.abs(logs - self._last_sweep).max() > LONGEST_STEP  # short steps can creep to infinity
        is_close = gain < ROUGHLY_SETTLED and not is_long
        if turn >= SCANNED_ROUNDS and is_long:
            # Scans can leap between two peaks for ever. From here on, they only straighten a curve.
            self._last_sweep = logs
            straightened = (self._swept(marginal, logs, edfs) > STRAIGHT / 2) & (logs < STRAIGHT / 2)
            if straightened.any():
                return self._damped((STRAIGHT - logs) * straightened), weights, math.inf
        elif turn == 0 or is_long or (is_close and not self._is_scanned and self._leaps < MOST_LEAPS):
            leap = self._swept(marginal, logs, edfs) - logs
            self._is_scanned = is_close and np.abs(leap).max() < LONGEST_STEP
            self._last_sweep = logs
            if not self._is_scanned:
                self._leaps += is_close
                self._last_sweep = logs + (leap := self._damped(leap))
                return leap, weights, math.inf
        return step, weights, gain

    def retreat(self, logs: Floats, safe: Floats, count: int) -> Floats:
        """The lambdas to try after the ``count``-th failed climb, given the last that were ``safe``."""
        self._rates /= 2
        self.accelerator.forget()
        gaps = np.maximum(safe - logs, 0)
        return logs + np.where(
            gaps > STRAIGHT / 2, RETREAT * count, gaps - np.minimum(gaps / 4, LONGEST_STEP)
        )

    def _damped(self, leap: Floats) -> Floats:
        """The information moves with the fit, so a lambda can swing to and fro."""
        self.accelerator.forget()
        self._rates = (self._rates * np.where(leap * self._last < 0, 0.5, 1.5)).clip(LEAST_RATE, 1)
        is_finite = np.abs(leap) < STRAIGHT / 2
        self._last = leap * is_finite
        return np.where(is_finite, self._rates * leap, leap)

    def _swept(self, marginal: Marginal, logs: Floats, edfs: Floats) -> Floats:
        """Gives each lambda in turn its best value over its whole range, and each tensor's pair together."""
        logs = logs.copy()
        for block, edf in zip(self.penalties.blocks, edfs.tolist(), strict=True):
            is_location, is_random = block.part.name == "location", block.curve.kind == "re"
            is_quadratic = is_random or (is_location and self.penalties.layout.k == 1)
            most = math.inf if is_quadratic and self._turn <= FREE_ROUNDS else edf + max(edf, EDF_GROWTH)
            needed, spare = (
                LEAST_EVIDENCE if is_random else EVIDENCE,
                self.spare_rows if is_location else math.inf,
            )
            for moved in _directions(block):
                is_straight, top = logs[moved] > STRAIGHT / 2, logs[moved].max()
                is_held = (is_straight & (self._releases[moved] >= MOST_RELEASES)).any()
                if is_held or is_straight.any() != is_straight.all():
                    continue
                offsets = logs[moved] - top
                place = gain = 0.0
                for scan in marginal.scans(logs, moved, [np.exp(offsets) @ marginal.roughness[moved]]):
                    place, gain = scan.peak(most, float(scan.explained(math.exp(top))), spare)
                self._releases[moved] += is_straight & (gain > needed)
                logs[moved] = place + offsets if gain > needed else STRAIGHT
        return logs


def _newton(marginal: Marginal, logs: Floats) -> tuple[Floats, Floats, float]:
    gradient, curvature = marginal.derivatives(logs)
    step, weights = np.zeros(len(logs)), np.sqrt(curvature.diagonal().clip(LEAST_CURVATURE))
    bent = np.flatnonzero(logs < STRAIGHT / 2)
    if not len(bent):
        return step, weights, 0.0
    values, vectors = np.linalg.eigh(curvature[bent][:, bent])
    # Two terms that can stand for each other leave a level direction.
    step[bent] = vectors @ (gradient[bent] @ vectors / np.maximum(np.abs(values), LEAST_CURVATURE))
    return step / max(np.abs(step).max() / LONGEST_STEP, 1), weights, float(gradient @ step) / 2


def _directions(block: PenalisedBlock) -> list[slice]:
    each = [slice(at, at + 1) for at in range(block.penalties.start, block.penalties.stop)]
    return each if len(each) == 1 else [block.penalties, *each]
