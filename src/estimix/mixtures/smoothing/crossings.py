"""Starts in which two components trade curves where these meet.

Curves that cross, and curves that touch and turn back, fit the rows alike. No climb leads between them.
"""

from itertools import combinations

import numpy as np

from estimix.aliases import Floats
from estimix.design.smooths.smooth import SmoothRows
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.smoothing.part_basis import PartBasis

NEAR = 2.5  # standard deviations
STEPS_IN_A_SPAN = 3  # between two knots
MOST_TRADES = 8
STIFFNESS = 0.1  # of the lesser ridge, which keeps the new curves from following the jump at the cut


class Crossings:
    def __init__(self, sample: Sample, layout: Layout) -> None:
        self.sample, self.layout = sample, layout
        splines = [term for term in sample.smooths.get("location", ()) if term.smooth.kind == "s"]
        self.places = [_places(term) for term in splines if layout.k > 1]
        self.weights = np.ones(sample.rows) if sample.row_weights is None else sample.row_weights
        traded = [name for name in ("location", "scale", "skew") if self.places and layout.parts[name].varies]
        self.bases = {name: PartBasis(sample, name) for name in traded}
        self.grams = {name: basis.gram(self.weights) for name, basis in self.bases.items()}

    def starts(self, theta: Floats, ridge: Floats, sigmas: Floats) -> list[Floats]:
        """The closest meetings come first. ``sigmas`` are the components' spreads about the location."""
        layout, meetings = self.layout, []
        values = {name: self.sample.times(name, theta[:, layout.span[name]]) for name in self.bases}
        for pair in combinations(range(layout.k), 2) if self.places else ():
            one, other = pair
            gaps = np.abs(values["location"][one] - values["location"][other]) / max(
                sigmas[one], sigmas[other]
            )
            for number, places in enumerate(self.places):
                steps = np.flatnonzero(counts := np.bincount(places))
                means = np.bincount(places, gaps)[steps] / counts[steps]
                is_low = (means[1:-1] < np.minimum(means[:-2], means[2:])) & (means[1:-1] < NEAR)
                meetings += [(means[at], pair, number, steps[at]) for at in np.flatnonzero(is_low) + 1]
        return [
            self._traded(theta, ridge, values, list(pair), self.places[number] > cut)
            for _, pair, number, cut in sorted(meetings)[:MOST_TRADES]
        ]

    def _traded(
        self, theta: Floats, ridge: Floats, values: dict[str, Floats], pair: list[int], beyond: np.ndarray
    ) -> Floats:
        out = theta.copy()
        for name, basis in self.bases.items():
            span, own = self.layout.span[name], values[name][pair]
            prior = STIFFNESS * np.minimum(ridge[pair, span].min(axis=0), self.sample.total) + 1e-8
            sums = np.array([basis.sums(each * self.weights) for each in np.where(beyond, own[::-1], own)])
            out[pair, span] = np.linalg.solve(self.grams[name] + np.diag(prior), sums.T).T
        return self.layout.tidy(out)


def _places(term: SmoothRows) -> np.ndarray:
    """Whole numbers that rise along the spline: a row's weights have their centre further on as x grows."""
    assert term.values is not None
    sizes = np.abs(term.values)
    centres = term.first + sizes @ np.arange(sizes.shape[1]) / (sizes.sum(axis=1) + 1e-300)
    return (STEPS_IN_A_SPAN * centres + 1e-6).astype(np.intp)
