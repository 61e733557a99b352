"""Starts that split one component and merge two others, after Ueda, Nakano, Ghahramani and Hinton (2000).

With many components a climb nearly always leaves two on one cluster, and one on two. Each repair is tried on
the rows of the components that it concerns, where it costs little.
"""

from typing import NamedTuple

import numpy as np

from estimix._core.fit.climb import Ascent
from estimix.aliases import Floats
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.search.group_starts import draw_groups, seeder_for, thinner_for
from estimix.mixtures.search.maxima import Maximum, is_usable
from estimix.mixtures.search.objective import EM_STEPS, Surface
from estimix.mixtures.search.subsample import draw_evenly, row_weights

LOCAL_ROWS = 150  # or, if more, this many for each coefficient:
ROWS_FOR_EACH_COEFFICIENT = 10
LOCAL_STARTS = 3
LOCAL_STEPS = 20  # a split that gains much shows it early
CHANCE_GAIN = 1.5  # for each coefficient: what a second component gains on rows that need one


class Edit(NamedTuple):
    """New rows of theta for some components, and about how much the objective gains by them."""

    gain: float
    components: list[int]
    rows: Floats


def with_splits_and_merges(surface: Surface, maximum: Maximum, rng: np.random.Generator) -> Maximum:
    return surface.improved(maximum, lambda theta: _starts(surface, theta, rng))


def with_closest_merged(surface: Surface, ascent: Ascent) -> Floats:
    """Theta with one component fewer. That which stands for the closest two has their mean and variance."""
    sample, span, k = surface.sample, surface.layout.span, surface.layout.k
    pair = list(divmod(int(_overlaps(surface.memberships(ascent.theta)).argmax()), k)) if k > 2 else [0, 1]
    counts, rows = ascent.counts[pair], ascent.theta[pair]
    merged = counts @ rows / counts.sum()
    distances = ((rows - merged)[:, span["location"]] ** 2).sum(axis=1)
    variance = counts @ (distances + counts / ascent.precisions[pair]) / counts.sum()
    sample.set_log_variances(merged, surface.layout, surface.layout.family.start_scale(np.log(variance)))
    merged[span["gate"]] += np.log(2) * sample.means["gate"]
    return surface.layout.tidy(np.vstack([merged, np.delete(ascent.theta, pair, axis=0)]))


def _overlaps(shares: Floats) -> Floats:
    """The cosines between components' memberships; negative for a component and itself."""
    lengths = np.sqrt((shares**2).sum(axis=1)) + 1e-100
    return shares @ shares.T / np.outer(lengths, lengths) - 2 * np.eye(len(shares))


def _starts(surface: Surface, theta: Floats, rng: np.random.Generator) -> list[Floats]:
    """Theta with all the repairs that promise a gain; then with the most promising alone, whatever it is."""
    k, shares = surface.layout.k, surface.memberships(theta)
    pairs = sorted({(min(pair), max(pair)) for pair in enumerate(_overlaps(shares).argmax(axis=1).tolist())})
    splits = [_Local(surface, theta, shares, [j]).in_two(rng) for j in range(k)]
    # A thin component may cut across many clusters, so that no one of them can take its rows in a merger.
    edits = [
        Edit(split.gain - loss, [dropped, j], split.rows)
        for dropped, loss in enumerate(_losses_if_dropped(surface, shares).tolist())
        for j, split in enumerate(splits)
        if j != dropped and loss < split.gain
    ]
    for pair in pairs:
        local = _Local(surface, theta, shares, list(pair))
        merge = local.in_one()
        edits.append(local.in_two(rng))
        edits += [
            Edit(merge.gain + split.gain, [*pair, j], np.vstack([merge.rows, split.rows]))
            for j, split in enumerate(splits)
            if j not in pair
        ]
    edits.sort(key=lambda edit: -edit.gain)
    together: list[Edit] = []
    for edit in edits:
        if edit.gain > 0 and not any(j in other.components for other in together for j in edit.components):
            together.append(edit)
    return [
        _edited(surface.layout, theta, chosen) for chosen in [together] * (len(together) > 1) + [edits[:1]]
    ]


def _losses_if_dropped(surface: Surface, shares: Floats) -> Floats:
    """The fall in the log-likelihood without each component, when the others' proportions fill its place."""
    units = surface.sample.units
    weights = row_weights(units, np.arange(units.rows))
    others = np.maximum(1 - shares[:, surface.sample.unit_rows], np.finfo(float).eps)
    return weights.sum() * np.log(others @ weights / weights.sum()) - np.log(others) @ weights


def _edited(layout: Layout, theta: Floats, edits: list[Edit]) -> Floats:
    out = theta.copy()
    for edit in edits:
        out[edit.components] = edit.rows
    return layout.tidy(out)


class _Local:
    """The rows of one or two components, to which one or two are fitted afresh."""

    def __init__(self, whole: Surface, theta: Floats, shares: Floats, components: list[int]) -> None:
        self.whole, self.components, self.theta = whole, components, theta[components]
        sample, layout = whole.sample, whole.layout
        rows = np.arange(sample.rows)
        sizes = shares[components].sum(axis=0) * row_weights(sample, rows) + 1e-100
        rows = rows[sizes > 1e-6 * sizes.max()]
        self.total = float(sizes.sum())
        count = max(LOCAL_ROWS, ROWS_FOR_EACH_COEFFICIENT * layout.own_coefficients)
        count = max(min(count, round(self.total)), 2)
        if sample.groups is None:
            self.sample = sample.take(rows[draw_evenly(sample, rows, sizes[rows], count)])
        else:
            self.sample = draw_groups(sample, sizes, count)
        logits = self.theta[:, layout.span["gate"]] @ sample.means["gate"]
        self.gate = self.theta[logits.argmax(), layout.span["gate"]]
        self.gate = self.gate + (np.logaddexp.reduce(logits) - logits.max()) * sample.means["gate"]
        self.before = self._best(layout.tidy(self.theta.copy())[None])

    def in_one(self) -> Edit:
        return self._edit(self._best(self.theta[:, None].copy()))

    def in_two(self, rng: np.random.Generator) -> Edit:
        layout = self.whole.layout
        centre = self.theta[:, layout.span["location"]].mean(axis=0)
        seeder = seeder_for(thinner_for(self.sample, rng), layout.with_components(2), rng, centre)
        return self._edit(self._best(seeder.starts(LOCAL_STARTS)))

    def _best(self, starts: Floats) -> Ascent:
        whole = self.whole
        layout = whole.layout.with_components(starts.shape[1])
        surface = Surface(self.sample, layout, True, symmetric=whole.symmetric)
        ascents = [
            surface.climb(theta, em_steps=EM_STEPS, steps=LOCAL_STEPS) for theta in layout.tidy(starts)
        ]
        whole.work += surface.work
        return max(ascents, key=lambda ascent: (is_usable(ascent), ascent.merit))

    def _edit(self, ascent: Ascent) -> Edit:
        layout, rows = self.whole.layout, ascent.theta.copy()
        shares = (ascent.counts + 0.1) / (ascent.counts + 0.1).sum()
        rows[:, layout.span["gate"]] = self.gate + np.outer(np.log(shares), self.whole.sample.means["gate"])
        rows[:, layout.tied] = self.theta[0, layout.tied]
        chance = CHANCE_GAIN * layout.own_coefficients * (len(rows) - 1)
        gain = (ascent.merit - self.before.merit - chance) * self.total / self.sample.total
        is_sound = is_usable(ascent) and np.isfinite(gain)
        return Edit(gain if is_sound else -np.inf, self.components, rows)
