"""optim, grid_search and mle on a function, beside SciPy and statsmodels: accuracy, evaluations and time."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from statsmodels.base.model import GenericLikelihoodModel

import estimix as ex
from benchmarks.harness import Comparison, Figure, Row, timed
from tests.optimize.problems import EASY, HOPELESS, Problem, nist

OUR_METHODS = ("auto", "bfgs", "l-bfgs-b", "cg", "nelder-mead", "newton")
SCIPY_METHODS = ("BFGS", "L-BFGS-B", "CG", "Nelder-Mead")

Solver = Callable[[Problem], tuple[Any, float, bool, int]]


def run() -> Iterator[Row]:
    solvers: dict[str, Solver] = {f"optim, {method}": partial(_ours, method) for method in OUR_METHODS}
    solvers |= {f"SciPy at its defaults, {method}": partial(_scipy, method) for method in SCIPY_METHODS}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield from (_nist(name, solver) for name, solver in solvers.items())
        yield from (_hopeless(name, solver) for name, solver in solvers.items())
    yield from map(_easy, EASY)
    yield from _grids()
    yield from (_mle(n, p) for n, p in [(100, 2), (10_000, 2), (1_000_000, 2), (10_000, 50)])


def _ours(method: str, problem: Problem) -> tuple[Any, float, bool, int]:
    found = ex.optim(problem.fn, problem.start, method=method, bounds=problem.bounds)
    return found.params, found.value, found.converged, found.evaluations


def _scipy(method: str, problem: Problem) -> tuple[Any, float, bool, int]:
    found = optimize.minimize(problem.fn, problem.start, method=method)
    return found.x, found.fun, found.success, found.nfev


def _nist(name: str, solver: Solver) -> Figure:
    """A false success ends over 0.1% above the certified sum of squares, even at a true local minimum."""
    solved = false = evaluations = 0
    for problem in nist():
        x, value, converged, calls = solver(problem)
        solved += np.allclose(x, problem.answer, rtol=1e-6, atol=0)
        # Lanczos1's certified sum, 1e-25, is itself mostly rounding in double precision.
        false += converged and value > 1.001 * problem.values[0] + 1e-26
        evaluations += calls
    judged = name == "optim, auto"
    return Figure(
        f"NIST's 54 nonlinear runs: {name}",
        f"{solved} to six digits, {false} false successes",
        goal="52, and none" if judged else "",
        met=solved >= 52 and not false if judged else None,
        note=f"{evaluations:,} evaluations",
    )


def _hopeless(name: str, solver: Solver) -> Figure:
    problems = [problem for problem in HOPELESS if problem.bounds is None]
    false = sum(solver(problem)[2] for problem in problems)
    return Figure(f"{len(problems)} objectives with no isolated minimum: {name}", f"{false} false successes")


def _easy(problem: Problem) -> Comparison:
    ours, peer = partial(_ours, "auto", problem), partial(_scipy, "BFGS", problem)
    calls, peer_calls = ours()[3], peer()[3]
    return Comparison(
        f"optim: {problem.name}",
        timed(ours, lambda found: found[0], budget=0.3),
        {"SciPy, BFGS": timed(peer, lambda found: found[0], budget=0.3)},
        goal=1,
        atol=1e-4,
        note=f"{calls:,} evaluations against {peer_calls:,}: {calls / peer_calls:.1f}x, goal at most 3x",
    )


def _grids() -> Iterator[Comparison]:
    def fn(p: Any) -> Any:
        return (p[0] - 0.3) ** 2 + np.cosh(p[1] - 0.6)

    axis = np.linspace(0, 1, 201)
    peer = timed(lambda: optimize.brute(fn, [(0, 1)] * 2, Ns=len(axis), finish=None))
    for vectorized in (False, True):
        ours = timed(
            partial(ex.grid_search, fn, [axis, axis], vectorized=vectorized), lambda found: found.params
        )
        yield Comparison(f"grid_search, 201 x 201, {vectorized=}", ours, {"SciPy, brute": peer}, goal=1)


def _mle(n: int, p: int) -> Comparison:
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = rng.poisson(np.exp(design @ np.full(p, 0.1))).astype(float)

    def loglik(params: Any, data: Any) -> Any:
        linear = data[1] @ params
        return data[0] * linear - np.exp(linear)

    class Poisson(GenericLikelihoodModel):
        def loglikeobs(self, params: Any) -> Any:
            return loglik(params, (self.endog, self.exog))

    start = np.zeros(p)
    ours = timed(lambda: ex.mle(loglik, (y, design), start=start), lambda fit: [fit.params, fit.se])
    peer = timed(lambda: Poisson(y, design).fit(start, "bfgs", disp=False), lambda fit: [fit.params, fit.bse])
    work = f"mle on a Poisson log-likelihood, n = {n:,}, p = {p}"
    return Comparison(work, ours, {"statsmodels, GenericLikelihoodModel": peer}, goal=1, rtol=1e-3, atol=1e-5)
