"""The density, mixtures and one-component fits, against NumPy, JAX, flexmix, gamlss and sn.

Fits have three columns in each design and a known df, unless a row says otherwise. The two sides must
reach the same log-likelihood; the peers stop at their default tolerances, a little short of it.
"""

from functools import partial

import numpy as np

import estimix as ex
from benchmarks import mixture_scaling
from benchmarks.harness import gamlss_rscript, on_each_kernel, timed, timed_r
from benchmarks.mixture_data import DF, as_frame, simulate
from benchmarks.peers import jax_mixture, numpy_density, numpy_em
from estimix.mixtures.model.parameters import read_start
from estimix.mixtures.search.objective import Surface

SAME_MAXIMUM = {"rtol": 0.0, "atol": 0.05}


def run():
    yield from densities()
    yield from em_step(n=200_000)
    yield from ten_starts(n=700, k=2, p=3)
    yield from ten_starts(n=3_000, k=3, p=6)
    yield from default_call(n=400_000)
    yield from normal_mixture(n=900)
    yield from normal_mixture(n=20_000)
    yield from t_with_a_scale_model(n=20_000)
    yield from skew_normal(n=20_000)
    yield from mixture_scaling.rows()


def loglik(fit):
    return fit.loglik


def densities():
    params = DF, 2.0, 0.3, 1.5
    x = ex.skewtnorm.rvs(*params, size=1_000_000, random_state=0)
    for method, goal in ("logpdf", 5), ("score", None), ("hessian", None):
        peer = timed(partial(getattr(numpy_density, method), x, *params))
        ours = partial(getattr(ex.skewtnorm, method), x, *params)
        work = f"skewtnorm.{method}, 1e6 values"
        yield from on_each_kernel(work, ours, np.asarray, {"NumPy": peer}, goal, rtol=1e-9, atol=1e-12)


def em_step(n):
    """An E-step, a Newton M-step, and the E-step that confirms the rise, from the same parameters.

    The two M-steps use different curvatures, so they end at different points. Both sides must find
    the same log-likelihood at the start, and raise it.
    """
    y, X, H = simulate(n, 2)
    fit = ex.mixture(y, X, scale=H, k=2, df=DF, penalty=False)
    location = 0.8 * np.asarray(fit.location)
    moved = fit.params.copy()
    moved[moved.index.str.startswith("location")] *= 0.8
    theta = read_start(moved, fit.model.layout, fit.model.sample).ravel()
    coefficients, proportions = np.column_stack([location, fit.scale, fit.skew]), np.asarray(fit.proportions)
    em = numpy_em.EM(y, X, H, DF)

    def ours():
        climber = Surface(fit.model.sample, fit.model.layout, penalised=False).climber
        history = climber.climb(theta, em_steps=2, most_steps=1, tolerance=0.0).history
        return history[[0, -1]] + fit.model.sample.loglik_offset

    def peer():
        terms = em.terms(coefficients)
        membership, before = em.e_step(terms, proportions)
        _, terms = em.m_step(coefficients, terms, membership)
        return before, em.e_step(terms, membership.mean(axis=1))[1]

    def start_if_it_rose(logliks):
        return logliks[0] if logliks[1] > logliks[0] else np.nan

    peers = {"NumPy": timed(peer, start_if_it_rose)}
    note = f"gains {np.ptp(ours()):,.0f} in log-likelihood, and the peer {np.ptp(peer()):,.0f}"
    work = f"one EM step, k = 2, n = {n:,}"
    yield from on_each_kernel(work, ours, start_if_it_rose, peers, rtol=1e-12, note=note)


def python_peers(y, X, H, k, n_starts):
    compiled = jax_mixture.compile_fit(y, X, H, k, DF)
    return {
        "NumPy EM": timed(lambda: numpy_em.fit(y, X, H, k, DF, n_starts), loglik),
        "JAX, L-BFGS-B": timed(lambda: compiled(n_starts), loglik),
    }


def ten_starts(n, k, p):
    y, X, H = simulate(n, k, p=p)
    ours = partial(ex.mixture, y, X, scale=H, k=k, df=DF, n_starts=10, penalty=False, threads=1)
    work = f"mixture, 10 starts, k = {k}, n = {n:,}, p = {p}"
    yield from on_each_kernel(work, ours, loglik, python_peers(y, X, H, k, 10), 10, **SAME_MAXIMUM)


def default_call(n):
    y, X, H = simulate(n, 2)
    ours = partial(ex.mixture, y, X, scale=H, k=2, df=DF, threads=1)
    work = f"mixture, default starts and penalty against the peers' one start, k = 2, n = {n:,}"
    yield from on_each_kernel(work, ours, loglik, python_peers(y, X, H, 2, 1), 20, **SAME_MAXIMUM)


def normal_mixture(n):
    data = as_frame(*simulate(n, 2, q=1, df=np.inf, skewed=False))
    code = """
        library(flexmix)
        timed(function() {
          set.seed(1)
          stepFlexmix(y ~ x1 + x2, data = d, k = 2, nrep = 10, verbose = FALSE)
        }, logLik)
    """
    options = {"k": 2, "family": "normal", "n_starts": 10, "penalty": False, "threads": 1}
    ours = partial(ex.mixture, "y ~ x1 + x2", data, **options)
    work = f"normal mixture by formula, 10 starts, n = {n:,}"
    yield from on_each_kernel(work, ours, loglik, {"flexmix": timed_r(code, d=data)}, 30, **SAME_MAXIMUM)


def t_with_a_scale_model(n):
    data = as_frame(*simulate(n, 1, skewed=False))
    code = """
        library(gamlss)
        timed(function() gamlss(y ~ x1 + x2, ~ h1 + h2, family = TF, data = d, trace = FALSE), logLik)
    """
    peers = {"gamlss": timed_r(code, rscript=gamlss_rscript(), d=data)}
    ours = partial(ex.mle, "y ~ x1 + x2", data, scale="~ h1 + h2", family="t", threads=1)
    work = f"mle by formula, t with a scale model and df estimated, n = {n:,}"
    yield from on_each_kernel(work, ours, loglik, peers, 50, **SAME_MAXIMUM)


def skew_normal(n):
    data = as_frame(*simulate(n, 1, q=1, df=np.inf))
    code = """
        library(sn)
        timed(function() selm(y ~ x1 + x2, family = "SN", data = d), function(fit) fit@logL)
    """
    ours = partial(ex.mle, "y ~ x1 + x2", data, family="skew-normal", threads=1)
    work = f"mle by formula, skew-normal, n = {n:,}"
    yield from on_each_kernel(work, ours, loglik, {"sn::selm": timed_r(code, d=data)}, 25, **SAME_MAXIMUM)
