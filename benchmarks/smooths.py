"""Smooth terms against R's mgcv and gamlss: speed, memory, and the prediction of held-out rows.

Each time runs from the data to the standard errors, the choice of smoothness included, on the AVX2 kernel.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import estimix as ex
from benchmarks.harness import Comparison, Figure, gamlss_rscript, peak_bytes, timed, timed_r
from estimix._core import dispatch

DATA = Path(__file__).parents[1] / "tests" / "reference" / "data"
BY_AGE = "~ s(age^(1/3))"
CENTILES = {"scale": BY_AGE, "skew": BY_AGE, "df": BY_AGE, "family": "box-cox-t"}
FOUR_CURVES = "y ~ s(a) + s(b) + s(c) + s(d)"
GAMLSS = "suppressMessages(library(gamlss)); quiet <- gamlss.control(n.cyc = 100, trace = FALSE)\n"
FOLDS = 5


class HeldOut(NamedTuple):
    """``peer`` fits ``train`` in R, and ``score`` gives its log-densities on ``test``, from predictions p."""

    data: str
    formula: str
    options: dict
    peer: str
    score: str


def gaulss(y, location, scale):
    fit = f"gam(list({y} ~ {location}, ~ {scale}), family = gaulss(), data = train)"
    return fit, f"dnorm(test${y}, p[, 1], 1 / p[, 2], log = TRUE)"


def gam(formula, family, score):
    return f"gam({formula}, {family}, train, method = 'REML')", score


def pb(y, family, parts):
    fit = f"gamlss({y} ~ {', ~ '.join(parts)}, family = {family}, data = train, control = quiet)"
    return fit, f"do.call(d{family}, c(list(test${y}, log = TRUE), p[names(p) != 'y']))"


SMOOTH_WAGE, BY_TIME = "s(education) + s(experience)", "s(times, k = 20)"
HELD_OUT = [
    HeldOut("mcycle", "accel ~ s(times)", {"scale": "~ s(times)"}, *gaulss("accel", BY_TIME, "s(times)")),
    HeldOut("abdom", "y ~ s(x)", {"scale": "~ s(x)", "family": "t"}, *pb("y", "TF", ["pb(x)"] * 2)),
    HeldOut(
        "faithful",
        "waiting ~ s(eruptions)",
        {"scale": "~ s(eruptions)"},
        *gaulss("waiting", "s(eruptions)", "s(eruptions)"),
    ),
    HeldOut(
        "CPS1985",
        f"wage ~ {SMOOTH_WAGE}",
        {"scale": "~ s(experience)", "family": "gamma"},
        *pb("wage", "GA", ["pb(education) + pb(experience)", "pb(experience)"]),
    ),
    HeldOut(
        "rent99",
        "rentsqm ~ s(area) + s(yearc)",
        {"scale": "~ s(area) + s(yearc)", "skew": "~ s(yearc)", "family": "box-cox-t"},
        *pb("rentsqm", "BCTo", ["pb(area) + pb(yearc)"] * 2 + ["pb(yearc)"]),
    ),
    HeldOut(
        "airquality",
        "Ozone ~ te(Wind, Temp) + s(Solar_R)",
        {"family": "gamma"},
        *gam(
            "Ozone ~ te(Wind, Temp) + s(Solar_R)",
            "Gamma(log)",
            "dgamma(test$Ozone, 1 / fit$sig2, scale = p * fit$sig2, log = TRUE)",
        ),
    ),
    HeldOut(
        "bioChemists",
        "art ~ kid5 + s(ment)",
        {"family": "negative-binomial"},
        *gam(
            "art ~ kid5 + s(ment)", "nb()", "dnbinom(test$art, fit$family$getTheta(TRUE), mu = p, log = TRUE)"
        ),
    ),
    HeldOut(
        "birthwt",
        "low ~ smoke + s(lwt)",
        {"family": "binomial"},
        *gam("low ~ smoke + s(lwt)", "binomial", "dbinom(test$low, 1, p, log = TRUE)"),
    ),
]


def run():
    original = dispatch.level()
    dispatch.use("avx2")
    try:
        children = pd.read_csv(DATA / "dbbmi.csv")
        yield mean_and_scale(children)
        yield centile_chart(children)
        yield many_counts()
        yield memory()
        yield from map(held_out, HELD_OUT)
    finally:
        dispatch.use(original)


def time_fit(formula, data, **options):
    """The answer is the log-likelihood for each row. Bases differ, so it agrees only roughly."""
    return timed(
        lambda: (fit := ex.mle(formula, data, threads=1, **options), fit.se)[0],
        lambda fit: fit.loglik / fit.nobs if fit.converged else np.nan,
    )


def time_peer(call, data, prelude="library(mgcv)\n", rscript="Rscript"):
    code = f"{prelude}timed(function() {call}, function(fit) logLik(fit) / nrow(d))"
    return timed_r(code, rscript=rscript, d=data)


def mean_and_scale(children):
    peer = time_peer("gam(list(bmi ~ s(age, k = 20), ~ s(age)), family = gaulss(), data = d)", children)
    ours = time_fit("bmi ~ s(age)", children, scale="~ s(age)")
    return Comparison(
        f"normal, smooth mean and scale, n = {len(children):,}", ours, {"gaulss": peer}, 30, 0.01
    )


def centile_chart(children):
    call = pb("bmi", "BCTo", ["pb(age^(1/3))"] * 4)[0].replace("train", "d")
    peer, ours = (
        time_peer(call, children, GAMLSS, gamlss_rscript()),
        time_fit(f"bmi {BY_AGE}", children, **CENTILES),
    )
    return Comparison(f"Box-Cox t, four smooths, n = {len(children):,}", ours, {"gamlss": peer}, 50, 0.01)


def counts(n):
    """Gu and Wahba's four test functions, of which the last is zero."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.random((4, n))
    curves = 2 * np.sin(np.pi * a) + np.exp(2 * b) + 2e5 * c**11 * (1 - c) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "y": rng.poisson(np.exp(0.15 * curves))})


def many_counts(n=1_000_000):
    data = counts(n)
    peer = time_peer(f"bam({FOUR_CURVES}, family = poisson, data = d, discrete = TRUE)", data)
    ours = time_fit(FOUR_CURVES, data, family="poisson")
    return Comparison(f"Poisson, four smooths, n = {n:,}", ours, {"bam": peer}, 5, 0.01)


def memory(n=500_000):
    data = counts(n)

    def use(k):
        fit = ex.mle(f"y ~ s(a, k={k}) + s(c, k={k})", data, family="poisson", threads=1)
        return fit.summary(), fit.predict(interval="confidence")

    small, large = (peak_bytes(partial(use, k)) / n for k in (10, 100))
    return Figure(
        f"Peak memory of a fit, its summary and its bands, n = {n:,}",
        f"{small:.0f} bytes a row at k = 10; {large:.0f} at k = 100",
        "level",
        large < 1.5 * small,
    )


def held_out(case):
    """The mean log-density of each row, under a fit to the other folds."""
    data = pd.read_csv(DATA / f"{case.data}.csv").dropna()
    data["fold"], is_gamlss = np.arange(len(data)) % FOLDS, case.peer.startswith("gamlss")
    predict = "predictAll(fit, test, data = train)" if is_gamlss else "predict(fit, test, type = 'response')"
    code = f"""{GAMLSS if is_gamlss else "library(mgcv)"}
        scores <- numeric(nrow(d))
        for (fold in unique(d$fold)) {{
          train <- d[d$fold != fold, ]; test <- d[d$fold == fold, ]
          fit <- {case.peer}; p <- {predict}
          scores[d$fold == fold] <- {case.score}
        }}
        timed(function() scores, budget = 1e-3)
    """
    gaps = -timed_r(code, rscript=gamlss_rscript() if is_gamlss else "Rscript", d=data).answer
    fits = [ex.mle(case.formula, data[data.fold != fold], **case.options) for fold in range(FOLDS)]
    for fold, fit in enumerate(fits):
        gaps[data.fold == fold] += fit.distribution(data[data.fold == fold], extrapolate=True).logpdf()
    peer = "gamlss" if is_gamlss else "mgcv"
    gap, error = gaps.mean(), gaps.std() / np.sqrt(len(gaps))
    return Figure(
        f"Held out: {case.data}, {fits[0].family}, against {peer}, n = {len(data):,}",
        f"{gap:+.4f} a row (se {error:.4f})",
        "no worse",
        gap > -2 * error,
        failure="" if all(fit.converged for fit in fits) else "NOT CONVERGED",
    )
