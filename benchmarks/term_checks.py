"""How often a smooth term's test rejects, its basis is called too small, and its band covers the truth.

python -m benchmarks.term_checks [replications] [part of a design's name]
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import estimix as ex


class Design(NamedTuple):
    """``truth`` gives the ``term``'s values, and ``respond`` draws y from the rows and those values."""

    formula: str
    truth: object
    respond: object
    n: int = 400
    term: str = "location"
    options: dict = {}


def rows(rng, n):
    x, z = rng.random((2, n))
    return pd.DataFrame({"x": x, "z": z, "long": rng.lognormal(size=n), "g": rng.integers(0, 20, n)})


def normal(rng, d, f):
    return f + rng.normal(size=len(d))


def spread(rng, d, f):
    return d.z + np.exp(f / 2) * rng.normal(size=len(d))


def counts(rng, d, f):
    return rng.poisson(np.exp(f - 0.5))


def rare(rng, d, f):
    return rng.random(len(d)) < special.expit(f - 2.5)


def heavy(rng, d, f):
    return f + rng.standard_t(4, len(d))


def two_lines(rng, d, f):
    return 4 * (rng.random(len(d)) < special.expit(f - 0.5)) + rng.normal(size=len(d))


def beside_a_curve(rng, d, f):
    return normal(rng, d, f) + np.sin(7 * d.z)


def uneven(rng, d, f):
    return f + np.exp(2 * d.z - 1) * rng.normal(size=len(d))


def flat(d):
    return 0 * d.x


def wave(size, turns):
    return lambda d: size * np.sin(2 * np.pi * turns * d.x)


def hill(d):
    return 2 * np.exp(-8 * ((d.x - 0.4) ** 2 + (d.z - 0.6) ** 2))


SCALE = {"term": "scale", "options": {"scale": "~ s(x)"}}
GATE = {"term": "gate", "options": {"gate": "~ s(x)", "k": 2, "n_starts": 2}}
POISSON, BINARY, T = ({"options": {"family": name}} for name in ("poisson", "binomial", "t"))
DESIGNS = {
    "null, normal": Design("s(x)", flat, normal),
    "null, 40 rows": Design("s(x)", flat, normal, 40),
    "null, skewed x": Design("s(long)", flat, normal),
    "null, beside a curve": Design("s(x) + s(z)", flat, beside_a_curve, term="s(x)"),
    "null, cyclic": Design("s(x, period=1)", flat, normal),
    "null, te": Design("te(x, z)", flat, normal),
    "null, re": Design("re(g)", flat, normal),
    "null, scale": Design("z", flat, spread, **SCALE),
    "null, Poisson": Design("s(x)", flat, counts, **POISSON),
    "null, rare events": Design("s(x)", flat, rare, 1000, **BINARY),
    "null, t": Design("s(x)", flat, heavy, **T),
    "null, sandwich": Design("s(x)", flat, uneven, options={"cov": "sandwich"}),
    "null, gate": Design("1", flat, two_lines, **GATE),
    "curve, line": Design("s(x)", lambda d: d.x, normal),
    "curve, faint": Design("s(x)", wave(0.2, 1), normal),
    "curve, normal": Design("s(x)", wave(1, 2), normal),
    "curve, 20,000 rows": Design("s(x)", wave(1, 2), normal, 20_000),
    "curve, skewed x": Design("s(long)", lambda d: np.log1p(d.long), normal),
    "curve, te": Design("te(x, z)", hill, normal, 1000),
    "curve, scale": Design("z", wave(1, 1), spread, **SCALE),
    "curve, Poisson": Design("s(x)", wave(1.5, 1), counts, **POISSON),
    "curve, rare events": Design("s(x)", wave(2, 1), rare, 1000, **BINARY),
    "small, k = 5": Design("s(x, k=5)", wave(1, 2), normal),
    "small, 12 turns": Design("s(x)", wave(1, 12), normal),
    "small, 25 turns": Design("s(x)", wave(1, 25), normal, 1000),
    "small, scale": Design("z", wave(1.5, 12), spread, 1000, **SCALE),
    "small, Poisson": Design("s(x)", wave(1, 12), counts, **POISSON),
    "small, te": Design("te(x, z)", lambda d: np.sin(20 * d.x) * np.sin(20 * d.z), normal, 2000),
    "faint, 2 turns": Design("s(x)", wave(0.25, 2), normal),
    "faint, 4 turns": Design("s(x)", wave(0.4, 4), normal),
    "faint, 6 turns, Poisson": Design("s(x)", wave(0.6, 6), counts, **POISSON),
    "faint, 3 turns, scale": Design("z", wave(0.5, 3), spread, **SCALE),
}


def replicate(design, rng):
    d = rows(rng, design.n)
    truth = design.truth(d)
    options = {"k": 1, "family": "normal", "penalty": "k" in design.options, **design.options}
    fit = ex.mixture(f"y ~ {design.formula}", d.assign(y=design.respond(rng, d, truth)), threads=1, **options)
    table = fit.smooths
    p = table.p[[design.term in name for name in table.index]].item()
    band, truth = fit.term(design.term, d), truth - truth.mean()
    return {
        "converged": fit.converged,
        "p < 0.05": p < 0.05,
        "p < 0.01": p < 0.01,
        "too small": any("too small" in note for note in fit._notes()),
        "band covers": ((band.lower <= truth) & (truth <= band.upper)).mean(),
    }


def main(replications="200", only=""):
    shares = {}
    with warnings.catch_warnings(action="ignore", category=ex.ConvergenceWarning):
        for seed, (name, design) in enumerate(DESIGNS.items()):
            if only in name:
                generators = np.random.default_rng(seed).spawn(int(replications))
                shares[name] = pd.DataFrame([replicate(design, rng) for rng in generators]).mean()
    print(pd.DataFrame(shares).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
