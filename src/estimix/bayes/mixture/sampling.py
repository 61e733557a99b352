"""From a design to a mixture's posterior: the prior, the modes, the chains, and the labels."""

import math
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from estimix.aliases import Floats, Seed
from estimix.bayes.chains import Schedule, Tuning, reserve, run_chains
from estimix.bayes.mixture.chain import MixtureChain, Sampler
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.group_posterior import GroupPosterior
from estimix.bayes.mixture.labels import Labeller
from estimix.bayes.mixture.model import BayesianMixture, Survey
from estimix.bayes.mixture.modes import find_modes
from estimix.bayes.mixture.posterior import MixturePosterior
from estimix.bayes.mixture.prior import MixturePrior
from estimix.bayes.mixture.separation import find_separation
from estimix.bayes.prior import Prior
from estimix.bayes.sampling_weights import widen
from estimix.design import Design
from estimix.families.base import Family
from estimix.mixtures.estimator import MixtureModel, build_model
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import read_start, user_table
from estimix.parallel.runner import Streams
from estimix.parallel.threads import blas_threads

TIED_PROPORTIONS = 0.1  # times 1 / sqrt(k n): a smaller gap is within Monte Carlo error
THREADED_WORK = 2e6  # rows times iterations: a shorter run is over before threads pay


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
    likelihood = build_model(design, options, family, k, True, "hessian", threads)
    layout, sample, streams, stop = likelihood.layout, likelihood.sample, Streams(seed), Event()
    samples = reserve(len(layout.names), schedule)
    with blas_threads(1):
        numbers = MixturePrior(prior, design, layout, sample)
        space = Space(sample, layout, numbers, stop)
        points = [_start_point(space, start) for start in starts]
        best = likelihood.estimate(threads=threads).solution
        with np.errstate(all="ignore"):  # a climb may stray to where the density overflows
            modes = find_modes(space, best, points, streams(schedule.chains))
            sampler = Sampler(space, modes, points, schedule)
        top = space.thetas(modes[0].point[None])[0]
        separation = None if best.converged else find_separation(space, top, design.index)
        if sample.rows * layout.k * schedule.iterations < THREADED_WORK:
            threads = 1
        tuning = Tuning(sampler.stages, sampler.adapt, stop)
        make_chain = partial(MixtureChain, sampler)
        chains = run_chains(make_chain, samples, streams, threads=threads, progress=progress, tuning=tuning)
        visits = np.array([chain.visits for chain in chains])
        collapsed, ties = any(chain.collapsed for chain in chains), _judge_ties(likelihood, top)
        survey = Survey(sampler.masses, visits, collapsed, separation, *ties)
        kind = MixturePosterior if design.groups is None else GroupPosterior
        posterior = kind(BayesianMixture(design, likelihood, numbers, survey), samples)
        if layout.k > 1:
            reference = user_table(top, layout, sample.coordinates)
            Labeller(design, layout, reference).relabel(samples.draws, samples.warmup)
        widen(posterior.model, posterior._own_cases(), samples.draws)
        return posterior if layout.k == 1 else _in_descending_order(posterior)


def _judge_ties(model: MixtureModel, mode: Floats) -> tuple[bool, str]:
    """Whether the mode rests on tied responses, and any advice on them."""
    if (repeats := model.repeats) is None:
        return False, ""
    rests = repeats.hold_up(mode, model.sample, model.layout)
    return rests, repeats.advice if rests or repeats.is_plainly_discrete else ""


def _start_point(space: Space, start: Any) -> Floats:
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
