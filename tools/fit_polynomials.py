"""Writes include/estimix/polynomials.h: near-minimax polynomials for exp, log and erfcx.

Run from the repository root: python tools/fit_polynomials.py
"""

import textwrap
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60


def exp_remainder(r):
    return (mp.expm1(r) - r) / r**2


def log_remainder(square):
    s = mp.sqrt(square)
    return 2 * (mp.atanh(s) - s) / s**3


def erfcx_over_t(x):
    t = (x + 1) / 2
    a = 4 / t - 4
    return mp.exp(a * a) * mp.erfc(a) / t


def log_ratio_curvature(u):
    return mp.diff(lambda v: mp.log1p(v) / v, u, 2)


TINY = mp.mpf(10) ** -9
FITS = [
    ("EX_EXP", "exp(r) = 1 + r + r^2 P(r), |r| <= log(2) / 2", exp_remainder, [-0.3466, 0.34661], 10),
    ("EX_LOG", "2 atanh(s) = 2 s + s^3 P(s^2), |s| <= 3 - sqrt(8)", log_remainder, [TINY, 0.02944], 8),
    ("EX_ERFCX", "erfcx(a) = t P(2 t - 1), t = 4 / (4 + a)", erfcx_over_t, [-1 + TINY, 1], 24),
    ("EX_LOG_RATIO", "(log1p(u) / u)'' = P(u), 0 <= u <= 1/8", log_ratio_curvature, [TINY, 0.125], 10),
]


def table(name, meaning, function, interval, terms):
    coefficients, error = mp.chebyfit(function, interval, terms, error=True)
    numbers = ", ".join(repr(float(c)) for c in reversed(coefficients))
    body = textwrap.fill(numbers, 108, initial_indent="    ", subsequent_indent="    ")
    comment = f"/* {meaning}. Error in P: {float(error):.0e}. */"
    return f"{comment}\nstatic const double {name}[{terms}] = {{\n{body}}};\n"


if __name__ == "__main__":
    header = "/* Written by tools/fit_polynomials.py. The constant comes first. */\n#pragma once\n"
    Path("include/estimix/polynomials.h").write_text("\n".join([header, *(table(*fit) for fit in FITS)]))
