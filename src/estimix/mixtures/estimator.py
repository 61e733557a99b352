"""A mixture model with its data: it fits itself, and refits itself for bootstraps and profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimix._core.fit.climb import Outcome
from estimix.aliases import Floats, Ints, Seed
from estimix.caching import cached_property
from estimix.design import Design
from estimix.design.ways import Ways, read_ways
from estimix.families.base import Family
from estimix.inputs.arguments import random_generator
from estimix.inputs.weights import repeated_rows
from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.inference import covariance as errors
from estimix.mixtures.inference.profile import maximise_holding
from estimix.mixtures.inference.relabel import coincidence, renumbering
from estimix.mixtures.levels.accuracy import biased_mode, inaccuracy
from estimix.mixtures.levels.design import MOST_DENSE_LEVELS, resampled_levels
from estimix.mixtures.levels.effects import LevelEffects
from estimix.mixtures.levels.fitted import CONFOUNDED, FittedLevels
from estimix.mixtures.levels.information_loss import information_loss
from estimix.mixtures.levels.search import search_levels
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.narrowing import narrowed
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parts import softmax
from estimix.mixtures.model.random_effects import boundary_remark, to_spreads
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.model.source import Source
from estimix.mixtures.model.whitening import whiten_design
from estimix.mixtures.predict.conditional import on_sample
from estimix.mixtures.predict.observed import draw_observation, recorder_for
from estimix.mixtures.search.divergence import find_divergence
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.plan import FULL_SEARCH, Plan
from estimix.mixtures.search.repeats import Repeats, find_repeats
from estimix.mixtures.search.search import Found, Search
from estimix.mixtures.search.verdict import cautions, describe, divergence_message, judge_ties, words_of_rows
from estimix.mixtures.smoothing.fitted import fitted_smooths
from estimix.mixtures.smoothing.new_levels import (
    drawn_effects,
    few_level_terms,
    with_copies_apart,
    with_effects,
)
from estimix.mixtures.smoothing.search import UNSETTLED, SmoothSearch
from estimix.mixtures.smoothing.selection import Choice
from estimix.mixtures.smoothing.uncertainty import added_covariance, smoothness_of
from estimix.mixtures.solution import Solution
from estimix.parallel.threads import blas_threads
from estimix.results.calibration import Calibration
from estimix.results.clusters import count_clusters

MAX_STARTS = 100_000


@dataclass(frozen=True)
class MixtureModel:
    sample: Sample
    layout: Layout
    source: Source
    penalised: bool
    cov: str
    repeats: Repeats | None

    @property
    def n_rows(self) -> int:
        return self.sample.rows

    @property
    def cluster(self) -> Ints | None:
        return self.source.cluster

    @property
    def ways(self) -> Ways | None:
        return self.source.ways

    @property
    def freq_weights(self) -> Floats | None:
        return self.source.freq_weights

    @property
    def groups(self) -> Ints | None:
        return None if self.sample.groups is None else self.sample.groups.codes

    @cached_property
    def level_units(self) -> Ints | None:
        """The smallest units that split no group, cluster or level of ``re``, if they can be resampled."""
        few = few_level_terms(self.sample)
        terms = [*few, *(term for own in self.sample.level_terms.values() for term in own)]
        if not terms:
            return None
        outer = [codes for codes in (self.groups, self.cluster) if codes is not None]
        codes, ways = read_ways([*(term.first.astype(np.intp) for term in terms), *outer])
        # A term in theta has a fixed number of levels, so it must be the factor that is resampled.
        return (
            None if ways or self.ways or any(term.smooth.size != codes.max() + 1 for term in few) else codes
        )

    def bootstrap_method(self, method: str | None) -> str | None:
        """Resamples within the levels of ``re`` miss the variation between them, so are never the default.

        With an eliminated term they would also take sigma for the levels' variance, and are refused.
        """
        has_few, has_many = bool(few_level_terms(self.sample)), bool(self.sample.level_terms)
        if method == "parametric" or not (has_many or (has_few and method is None)):
            return method
        sizes = [term.smooth.size for own in self.sample.level_terms.values() for term in own]
        is_small = has_few or max(sizes) <= MOST_DENSE_LEVELS
        if method is None and is_small and self.cov not in ("sandwich", "cluster"):
            return "parametric"  # a few levels are too few to resample well
        if self.level_units is not None and method != "blocks":
            return "groups" if self.cluster is None else "clusters"
        if method is None and not self.source.weighted and (has_many or self.cluster is None):
            return "parametric"
        raise ValueError(
            "Resamples must keep the levels of re() whole. Blocks do not, and nothing does if factors are "
            "crossed, or if one with few levels lies within another. Use method='parametric', or the fit's "
            "own errors."
        )

    def estimate(
        self,
        n_starts: int | None = None,
        seed: Seed = 0,
        given: Sequence[Floats] = (),
        threads: int = 1,
        plan: Plan = FULL_SEARCH,
    ) -> MixtureFit:
        """Fits from ``n_starts`` random starts (None: the default) and the ``given`` thetas. Never warns."""
        with blas_threads(1):
            if self.sample.level_terms and n_starts != 0:  # each start is costly, and the search has its own
                plan = plan._replace(hints=plan.hints[:1])
            problem = self._unfitted().sample, self.layout, self.penalised, threads, plan
            if self.layout.is_smooth:
                smooth = SmoothSearch(*problem)
                found = smooth.run(n_starts, random_generator(seed), given)
                solution = self._solution(found, smooth.choice.surface, smooth.choice)
                is_at_mode = self.layout.family.discrete and few_level_terms(self.sample)
                if (
                    solution.converged
                    and is_at_mode
                    and (fault := biased_mode(fitted_smooths(self, solution)))
                ):
                    solution = replace(solution, converged=False, message=fault)
                return MixtureFit(self, solution)
            if self.sample.level_terms:
                found, surface = search_levels(*problem, n_starts, random_generator(seed), given)
                return MixtureFit(self, self._solution(found, surface))
            search = Search(*problem)
            found = search.run(n_starts, random_generator(seed), given)
            return MixtureFit(self, self._solution(found, search.whole))

    def _unfitted(self, start: LevelEffects | None = None) -> "MixtureModel":
        """With the effects of eliminated terms free."""
        if self.sample.level_effects is None:
            return self
        return replace(self, sample=replace(self.sample, level_effects=None, level_start=start))

    def _solution(self, found: Found, surface: Surface, choice: Choice | None = None) -> Solution:
        """The best maximum with its covariance and verdict, and its components in descending proportion."""
        sample, layout, winner = self.sample, self.layout, found.maxima[0]
        best, offset = winner.ascent, sample.loglik_offset
        # The last step is too small to change the objective. It shifts the two parts by up to about 1e-7,
        # which is worth a pass only where that is within the log-likelihood's first twelve digits.
        loglik = best.loglik if surface.has_penalty else best.value
        averaged, lost, levels = surface.averaged, None, None
        if averaged is not None:
            sample, loglik = (
                replace(sample, level_effects=averaged.effects(best.theta)),
                averaged.loglik(best.theta),
            )
            lost = information_loss(averaged) if winner.usable else None
        elif surface.has_penalty and (abs(loglik) < 1e5 or best.outcome != Outcome.CONVERGED):
            loglik = surface.likelihood.evaluate(best.theta.ravel(), 0)[0]
        logits = best.theta[:, layout.span["gate"].start]
        shares = surface.mean_memberships(best) if layout.gated else softmax(logits)
        order = np.argsort(-shares.round(9), kind="stable")
        matrix = renumbering(order, layout)
        theta = (matrix @ best.theta.ravel()).reshape(best.theta.shape)
        component, entry = divmod(best.culprit, layout.width)
        culprit = order.tolist().index(component) * layout.width + entry
        covariance, doubt = np.full((theta.size,) * 2, np.nan), ""
        if winner.usable:
            covariance, doubt = errors.theta_covariance(
                surface,
                best.theta,
                best.information,
                matrix,
                self.cov,
                self.cluster,
                self.freq_weights,
                self.ways,
                lost,
            )
        fault, smoothness = "", None
        if choice is not None:
            smoothness = replace(
                smoothness_of(choice, covariance).renumbered(order, matrix), conditional=covariance
            )
            covariance = covariance + matrix @ added_covariance(choice) @ matrix.T
            fault = UNSETTLED * (best.outcome == Outcome.CONVERGED and not choice.settled)
        if sample.level_effects is not None:
            back, is_known = renumbering(np.argsort(order), layout), np.isfinite(covariance).all()
            climbed = back @ covariance @ back.T
            levels = FittedLevels.of(sample.level_effects, best.loglik + offset, lost, climbed)
            levels = levels.renumbered(order, back)
            fault = fault or CONFOUNDED * (best.outcome == Outcome.CONVERGED and not is_known)
        if divergence := find_divergence(best, layout, sample):
            number = order.tolist().index(divergence.component)
            fault = divergence_message(divergence, number, layout, self.source.index, self.penalised)
        if best.outcome == Outcome.CONVERGED and not fault:
            fault = coincidence(theta, layout, sample) or errors.singularity(self.cov, covariance)
            if averaged is not None and lost is not None:
                fault = fault or inaccuracy(averaged, lost, climbed)
        verdict = fault or describe(found, theta, culprit, layout, self.penalised)
        converged = best.outcome == Outcome.CONVERGED and not fault
        if converged and layout.effects:
            spreads = to_spreads(theta[0, layout.span["random"]], sample.coordinates.bases["random"])
            verdict = f"{verdict} {boundary_remark(spreads, layout.effects)}".rstrip()
        if choice is not None:
            sample = replace(sample, ridge=surface.sample.ridge)
        refusal = judge_ties(self.repeats, best, sample, layout, "" if converged else verdict)
        return Solution(
            theta=theta,
            covariance=covariance,
            proportions=shares[order],
            loglik=loglik + offset,
            objective=best.value + offset,
            history=best.history + offset,
            em_steps=best.em_steps,
            converged=converged and not refusal,
            message=refusal or f"{verdict} {doubt}".rstrip(),
            cautions=cautions(found, layout, self.penalised) + (doubt,) * bool(doubt),
            n_starts=found.tried,
            starts_reached=len(winner.starts) if winner.usable else 0,
            starts_collapsed=found.collapsed,
            rivals=tuple((rival.ascent.value + offset, rival.ascent.theta) for rival in found.rivals),
            cut_short=found.cut_short,
            abandoned=best.outcome == Outcome.ABANDONED,
            rests_on_ties=bool(refusal),
            smoothness=smoothness,
            levels=levels,
            of_rows=words_of_rows(refusal, divergence, self.source.index),
        )

    def smoothed_as(self, solution: Solution) -> "MixtureModel":
        """With the smoothing parameters held where a fit chose them, as its profiles hold them."""
        if solution.levels is not None:
            effects = solution.levels.effects
            source = replace(self.source, level_effects=effects.for_user(self.sample.coordinates.unit))
            self = replace(self, sample=replace(self.sample, level_effects=effects), source=source)
        if (held := solution.smoothness) is None:
            return self
        sample = replace(
            self.sample,
            ridge=held.ridge,
            tilt=held.tilt,
            restriction=held.restriction,
            props_scale=held.props_scale,
        )
        return replace(self, sample=sample)

    def calibration(self, theta: Floats, df: float) -> Calibration | None:
        if self.cov not in ("sandwich", "cluster"):
            return None
        with blas_threads(1):
            surface = Surface(self.sample, self.layout, False)
            return errors.calibration(surface, theta, self.cluster, self.freq_weights, df, self.ways)

    def on_rows(self, rows: Ints, counts: Floats | None = None, codes: Ints | None = None) -> "MixtureModel":
        """The same model on these rows, with these frequency weights. ``codes`` are as in `Sample.take`."""
        weights = None
        if self.source.weighted and self.sample.weights is not None:
            weights = self.sample.weights[rows] / (
                1 if self.freq_weights is None else self.freq_weights[rows]
            )
        cov = "sandwich" if self.cov == "cluster" else self.cov
        sample = self.sample.take(rows, weights, counts=counts, codes=codes)
        codes = None if sample.groups is None else sample.groups.codes
        source = replace(self.source.resampled(rows, codes), freq_weights=counts)
        # Resampling makes ties of its own, and those of the data were judged with the first fit.
        return replace(self, sample=sample, source=source, cov=cov, repeats=None)

    def simulated(
        self, theta: Floats, layout: Layout, rng: np.random.Generator, levels: LevelEffects | None = None
    ) -> "MixtureModel":
        """The same model on a response drawn from ``theta`` of ``layout``, one draw for each observation.

        Eliminated terms have the effects ``levels``, or by default new ones.
        """
        groups = None if self.source.groups is None else self.source.groups.drawn(self.source.groups.codes)
        model = replace(self, source=replace(self.source, groups=groups), repeats=None)
        if self.freq_weights is not None:
            numbers = layout.width + 8 * layout.k + 10
            rows = repeated_rows(self.freq_weights, numbers, "Drawing a response")
            model = self.on_rows(rows, codes=None if self.groups is None else self.groups[rows])
        drawn = model.sample
        if drawn.level_effects is not None:
            drawn = replace(drawn, level_effects=levels or drawn.level_effects.redrawn(rng))
        own = on_sample(theta, layout, drawn, model.source.index)
        if own.observation is None:
            return replace(model, sample=model.sample.with_response(own.draw(rng)))
        recorder = recorder_for(layout.family, own.observation, model.sample.row_weights)
        seen = draw_observation(own, recorder, rng)
        return replace(model, sample=model.sample.with_response(seen.y, seen))

    def refit(self, fit: MixtureFit, rows: Ints, counts: Floats | None = None) -> MixtureFit:
        return self._refit(self.on_rows(rows, counts), fit, rows, fit.solution.theta)

    def refit_units(self, fit: MixtureFit, rows: Ints, counts: Floats | None = None) -> MixtureFit:
        """`refit`, to whole `level_units`. Their labels then mean nothing, so each keeps the fit's effect."""
        if self.level_units is None:
            return self.refit(fit, rows, counts)
        model, theta = self.on_rows(rows, counts), fit.solution.theta
        model = replace(model, source=replace(model.source, has_copied_levels=True))
        if not few_level_terms(self.sample):
            return self._refit(model, fit, rows, theta)
        model = replace(model, sample=with_copies_apart(model.sample, rows, self.level_units))
        start = with_effects(theta, np.zeros_like(theta), self.layout, self.sample)
        again = self._refit(model, fit, rows, start).aligned(fit)
        return self._with_effects(again, theta)

    def _with_effects(self, again: MixtureFit, effects: Floats) -> MixtureFit:
        theta = with_effects(again.solution.theta, effects, self.layout, self.sample)
        moved = MixtureFit(again.model, replace(again.solution, theta=theta))
        moved._unidentified = again._unidentified
        return moved

    def _refit(self, model: "MixtureModel", fit: MixtureFit, rows: Ints, start: Floats) -> MixtureFit:
        if self.sample.level_terms:  # only the estimates are read
            terms = resampled_levels(self.sample.level_terms, rows)
            model = replace(model, sample=replace(model.sample, level_terms=terms), cov="hessian")
        with blas_threads(1):
            fewer = narrowed(model.sample, model.layout)
        if fewer is None:
            return model.estimate(0, given=[start])
        smaller = replace(model, sample=fewer.sample, layout=fewer.layout)
        solution = smaller.estimate(0, given=[start @ fewer.fold]).solution
        theta = fewer.widened(solution.theta)
        unknown = np.full((theta.size,) * 2, np.nan)
        # Resampling reads only the estimates. The rest need only have the whole model's shape.
        solution = replace(
            solution, theta=theta, covariance=unknown, rivals=(), smoothness=fit.solution.smoothness
        )
        again = MixtureFit(model, solution)
        again._unidentified = fewer.unidentified
        return again

    def refit_simulated(self, fit: MixtureFit, rng: np.random.Generator) -> MixtureFit:
        theta, smoothness = fit.solution.theta, fit.solution.smoothness
        truth, fitted = theta, self.sample.level_effects
        if fitted is None and not few_level_terms(self.sample):
            return self.simulated(theta, self.layout, rng).estimate(0, given=[theta])
        if smoothness is not None:
            effects = drawn_effects(smoothness.ridge, self.layout, rng)
            truth = with_effects(theta, effects, self.layout, self.sample)
        drawn = None if fitted is None else fitted.redrawn(rng)
        again = self.simulated(truth, self.layout, rng, drawn).estimate(0, given=[truth]).aligned(fit)
        # A level's effect is the fit's plus this refit's error, so that its predictions vary as they should.
        if fitted is not None and drawn is not None and (levels := again.solution.levels) is not None:
            own = replace(levels.effects, means=fitted.means + levels.effects.means - drawn.means)
            again = MixtureFit(again.model, replace(again.solution, levels=replace(levels, effects=own)))
        return self._with_effects(again, theta + again.solution.theta - truth)

    def profile_point(self, fit: MixtureFit, name: str, value: float, start: Any) -> tuple[float, Any, bool]:
        theta = fit.solution.theta if start is None else start
        with blas_threads(1):
            return maximise_holding(
                self._unfitted(self.sample.level_effects), name, value, theta, fit.solution.covariance
            )

    def inverse_information(self, solution: Solution) -> Floats:
        """The covariance of theta that ``cov="hessian"`` gives."""
        if self.cov == "hessian" and solution.levels is None:
            return solution.covariance if solution.smoothness is None else solution.smoothness.conditional
        surface = Surface(self.sample, self.layout, self.penalised)
        information = surface.objective.derivatives(solution.theta.ravel())[2]
        same_order = np.eye(solution.theta.size)
        return errors.theta_covariance(
            surface, solution.theta, information, same_order, "hessian", None, None
        )[0]


def build_model(
    design: Design, options: Options, family: Family, k: Any, penalised: bool, cov: str, threads: int
) -> MixtureModel:
    """Makes the model's own whitened copy of the design."""
    layout = options.layout(design, family, k)
    design.require_rows(layout.unpenalised)
    if design.cluster is not None:
        count_clusters(design.cluster)
    with blas_threads(1):
        sample = whiten_design(design, layout, threads)
    return MixtureModel(sample, layout, Source.of(design), penalised, cov, find_repeats(design, sample))
