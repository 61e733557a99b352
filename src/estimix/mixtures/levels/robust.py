"""The scores of a sandwich, once the effects are eliminated. Its clusters hold whole levels."""

import numpy as np
from scipy import sparse

from estimix.aliases import Floats, Ints
from estimix.design.ways import is_nested
from estimix.mixtures.levels.averaged import AveragedLikelihood


class LevelScores:
    """Levels that lie within the clusters give their priors' scores to their rows. Those of a crossed factor
    are taken at the model's word: ``curvature`` is what they add to the meat.

    ``regression`` is that of `Response`, if the variances were estimated.
    """

    def __init__(
        self, averaged: AveragedLikelihood, theta: Floats, cluster: Ints, regression: Floats | None
    ) -> None:
        sample, rows, effect = averaged.sample, averaged.rows, averaged.sample.design_effect
        averaged.sums(theta.ravel(), False)
        effects, count = averaged.effects(theta), rows.rows.rows
        slopes = sum(
            weight * np.array(rows.slopes(theta.ravel())[1]) for _, weight in averaged.at_nodes(effects.means)
        )
        weights = np.ones(count) if rows.rows.weights is None else rows.rows.weights[:count]
        units = np.arange(count) if rows.unit_of is None else rows.unit_of
        pulls, is_crossed = effects.precisions * effects.means, np.zeros(len(effects.means), dtype=bool)
        spreads = (effects.edf - pulls * effects.means) / 2
        scores, self.variance_scores = [], np.zeros((sample.units.rows, len(effects.variances)))
        for run, codes, channel in zip(averaged.runs, averaged.pattern.codes, rows.channel_of, strict=True):
            is_crossed[run.span] = crossed = not is_nested(run.term_in(sample.level_terms).first, cluster)
            shares = effect * (not crossed) * weights / np.bincount(codes, weights)[codes]
            own = slopes[channel] - shares * pulls[run.span][codes]  # type: ignore[index]
            scores.append(sparse.coo_array((own, (units, codes)), (sample.units.rows, run.size)).tocsr())
            self.variance_scores[:, run.variance] += np.bincount(units, shares * spreads[run.span][codes])
        assert effects.follow is not None
        self.scores, self.follow = sparse.hstack(scores, format="csr"), effects.follow
        self.regression = np.zeros((len(effects.variances), theta.size)) if regression is None else regression
        crossed_follow = self.follow[is_crossed]
        self.curvature = effect * crossed_follow.T @ (crossed_follow * effects.precisions[is_crossed, None])

    def explained(self, units: slice) -> Floats:
        """What the effects and their variances take from these units' weighted scores, a column each."""
        return (self.scores[units] @ self.follow + self.variance_scores[units] @ self.regression).T
