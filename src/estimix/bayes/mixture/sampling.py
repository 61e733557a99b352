"""From a design to a mixture's posterior: the prior, the modes, the chains, and the labels."""

import math
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.bayes.chains import Schedule, Tuning, reserve, run_chains
from estimix.bayes.mixture.chain import Sampler
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.mixture.group_posterior import GroupPosterior
from estimix.bayes.mixture.labels import Labeller
from estimix.bayes.mixture.model import BayesianMixture, Survey
from estimix.bayes.mixture.modes import find_modes
from estimix.bayes.mixture.posterior import MixturePosterior
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.random_effects_prior import on_plain_axes
from estimix.bayes.mixture.separation import find_separation
from estimix.bayes.prior import Prior
from estimix.bayes.sampling_weights import widen
from estimix.bayes.smooths.chain import SmoothSampler
from estimix.bayes.smooths.levels import check_levels, with_levels, with_levels_last, with_stand_ins
from estimix.bayes.smooths.prior import knee_note, with_knees
from estimix.bayes.smooths.space import SmoothSpace, uncoupled
from estimix.bayes.smooths.starts import fitted_point, read_state
from estimix.design import Design
from estimix.families.base import Family
from estimix.mixtures.estimator import MixtureModel, build_model
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import read_start, user_table
from estimix.mixtures.model.pooled_weights import check_weights
from estimix.mixtures.search.pile_advice import pile_advice, plain_advice
from estimix.mixtures.search.piles import rests_on_repeats
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads

TIED_PROPORTIONS = 0.1  # times 1 / sqrt(k n): a smaller gap is within Monte Carlo error
THREADED_WORK = 2e6  # rows times iterations: a shorter run is over before threads pay
SMOOTH_EFFORT = 10  # an iteration with smooths costs so many without


def sample_mixture(
    design: Design,
    options: Options,
    family: Family,
    k: int,
    prior: Prior,
    schedule: Schedule,
    starts: list[Any],
    *,
    seed: Seed,
    threads: int,
    progress: bool,
) -> MixturePosterior:
    """The search of ``ex.mixture`` leads to the modes."""
    check_weights(design, family, k, discounted=False)
    design, streams, stop = with_levels_last(design), Streams(seed), Event()
    fitted = on_plain_axes(build_model(with_stand_ins(design), options, family, k, True, "hessian", threads))
    plain = replace(fitted, sample=uncoupled(fitted.sample, fitted.layout))
    model = with_levels(plain, design)
    layout, sample = model.layout, model.sample
    check_levels(layout, design, schedule)
    samples = reserve(drawn_of(layout).size, schedule)
    with blas_threads(1):
        numbers = MixturePrior(prior, design, layout, sample)
        space = (SmoothSpace if layout.is_smooth else Space)(sample, layout, numbers, stop)
        points = [_start_point(space, start) for start in starts]
        best = fitted.estimate(threads=threads).solution
        if best.smoothness is not None and (knees := best.smoothness.knees):
            numbers.smooths = with_knees(numbers.smooths, layout, knees)
            numbers.notes.append(knee_note(knees))
            space = SmoothSpace(sample, layout, numbers, stop)
        sampler: Sampler | SmoothSampler
        with np.errstate(all="ignore"):  # a climb may stray to where the density overflows
            if isinstance(space, SmoothSpace):
                sampler = SmoothSampler(space, fitted_point(space, fitted, best.theta), points, schedule)
                judged, top = fitted.smoothed_as(best), best.theta
            else:
                sampler = Sampler(
                    space, find_modes(space, best, points, streams(schedule.chains)), points, schedule
                )
                judged, top = model, sampler.top
        separation = None if best.converged else find_separation(judged, top, numbers.stated, stop)
        work = sample.rows * layout.k * schedule.iterations * (SMOOTH_EFFORT if layout.is_smooth else 1)
        tuning, threads = Tuning(sampler.stages, sampler.adapt, stop), threads if work >= THREADED_WORK else 1
        chains: list[Any] = run_chains(
            sampler.chain, samples, streams, threads=threads, progress=progress, tuning=tuning
        )
        visits = np.array([chain.visits for chain in chains])
        collapsed, ties = any(chain.collapsed for chain in chains), _judge_ties(judged, top)
        survey = Survey(sampler.masses, visits, collapsed, separation, *ties, plain_advice(judged.repeats))
        if layout.k > 1:
            reference = user_table(sampler.top, layout, sample.coordinates)
            Labeller(design, layout, reference).relabel(samples.draws, samples.warmup)
        edf = sampler.mean_edf(samples.draws) if isinstance(sampler, SmoothSampler) else np.zeros(0)
        kind = MixturePosterior if design.groups is None else GroupPosterior
        posterior = kind(BayesianMixture(design, model, numbers, survey, edf), samples)
        widen(posterior.model, posterior._own_cases(), samples.draws)
        return posterior if layout.k == 1 else _in_descending_order(posterior)


def _judge_ties(model: MixtureModel, mode: Floats) -> tuple[bool, str]:
    """Whether the mode rests on tied responses, and any advice on them."""
    if (repeats := model.repeats) is None:
        return False, ""
    rests = rests_on_repeats(repeats, mode, model.sample, model.layout)
    return rests, pile_advice(repeats) if rests or repeats.is_plainly_discrete else ""


def _start_point(space: Space, start: Any) -> Floats:
    if isinstance(space, SmoothSpace):
        return read_state(space, start)
    with np.errstate(all="ignore"):
        point = space.point(read_start(start, space.layout, space.sample))
    if not space.density.value(point) > -math.inf:
        raise ValueError("The posterior density is zero at start. Give a less extreme one, or none.")
    return point


def _in_descending_order(posterior: MixturePosterior) -> MixturePosterior:
    """Proportions that only Monte Carlo error tells apart keep their order, so that seeds agree on it."""
    shares = posterior.proportions
    spread = math.sqrt(1 / (posterior.k * posterior.model.n_units))
    handicaps = TIED_PROPORTIONS * spread * np.arange(posterior.k)
    return posterior._renumbered(np.argsort(handicaps - shares, kind="stable"))
