"""Test problems with known answers, shared by the tests and the benchmark."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.reference import FOLDER


class Problem(NamedTuple):
    name: str
    fn: Callable
    start: list
    answer: list | None = None
    values: tuple = (0.0,)  # of the known local minima
    bounds: list | None = None


def squares(residuals):
    return lambda x: np.sum(np.square(residuals(x)))


def nist():
    """NIST's 27 nonlinear regressions as sums of squares, each from its two starts."""
    files = [FOLDER / "nist.json", FOLDER / "nist_more.json"]
    for case in (case for file in files for case in json.loads(file.read_text(encoding="utf-8"))):
        if case["kind"] == "nonlinear":
            call, expect = case["call"], case["expect"]
            data = {"np": np} | {name: np.array(column) for name, column in case["data"].items()}
            fn = squares(eval(f"lambda b: {call['response']} - ({call['model']})", data))
            for number, start in enumerate(call["starts"], 1):
                yield Problem(f"{case['id']}-{number}", fn, start, expect["params"], (expect["rss"],))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _helix(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return 10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]


def _powell(x):
    a, b, c, d = x.reshape(-1, 4).T
    return a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2


def _wood(x):
    a, b, c, d = x
    return 10 * (b - a * a), 1 - a, 90**0.5 * (d - c * c), 1 - c, 10**0.5 * (b + d - 2), (b - d) / 10**0.5


def _freudenstein_roth(x):
    a, b = x
    return -13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b


def _powell_badly_scaled(x):
    return 1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001


def _brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


def _beale(x):
    return [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4))


def _jennrich_sampson(x):
    i = np.arange(1, 11)
    return 2 + 2 * i - np.exp(np.outer(i, x)).sum(axis=1)


def _gulf(x):
    t = np.arange(1, 100) / 100
    return np.exp(-(np.abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


def _brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def _watson(x):
    t, polynomial = np.arange(1, 30) / 29, np.polynomial.polynomial
    slope = polynomial.polyval(t, x[1:] * np.arange(1, len(x)))
    return np.append(slope - polynomial.polyval(t, x) ** 2 - 1, [x[0], x[1] - x[0] ** 2 - 1])


def _penalty(x):
    return np.append(1e-5**0.5 * (x - 1), x @ x - 0.25)


def _variably_dimensioned(x):
    total = np.arange(1, len(x) + 1) @ (x - 1)
    return np.append(x - 1, [total, total**2])


def _trigonometric(x):
    return len(x) - np.cos(x).sum() + np.arange(1, len(x) + 1) * (1 - np.cos(x)) - np.sin(x)


def _broyden_tridiagonal(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


# Moré, Garbow and Hillstrom (1981), Testing unconstrained optimization software.
STANDARD = [
    Problem("Rosenbrock", rosenbrock, [-1.2, 1], [1, 1]),
    Problem("Freudenstein-Roth", squares(_freudenstein_roth), [0.5, -2], values=(0, 48.9842)),
    Problem("Powell badly scaled", squares(_powell_badly_scaled), [0, 1]),
    Problem("Brown badly scaled", squares(_brown_badly_scaled), [1, 1], [1e6, 2e-6]),
    Problem("Beale", squares(_beale), [1, 1], [3, 0.5]),
    Problem("Jennrich-Sampson", squares(_jennrich_sampson), [0.3, 0.4], values=(124.362,)),
    Problem("helical valley", squares(_helix), [-1, 0, 0], [1, 0, 0]),
    Problem("Gulf", squares(_gulf), [5, 2.5, 0.15], [50, 25, 1.5]),
    Problem("Powell singular", squares(_powell), [3, -1, 0, 1], [0, 0, 0, 0]),
    Problem("Wood", squares(_wood), [-3, -1, -3, -1], [1, 1, 1, 1]),
    Problem("Brown-Dennis", squares(_brown_dennis), [25, 5, -5, -1], values=(85822.2,)),
    Problem("Watson", squares(_watson), [0] * 6, values=(2.28767e-3,)),
    Problem("penalty", squares(_penalty), [1, 2, 3, 4], values=(2.24997e-5,)),
    Problem("variably dimensioned", squares(_variably_dimensioned), list(1 - np.arange(1, 9) / 8), [1] * 8),
    Problem("trigonometric", squares(_trigonometric), [0.1] * 10, values=(0, 2.79506e-5)),
    Problem("Broyden tridiagonal", squares(_broyden_tridiagonal), [-1] * 10),
]


def _logistic(size):
    rng = np.random.default_rng(size)
    design = rng.standard_normal((300, size))
    signs = np.sign(design @ np.linspace(-1, 1, size) + rng.logistic(size=300))
    return lambda b: np.logaddexp(0, -signs * (design @ b)).sum()


def _bowl(size):
    root = np.random.default_rng(size).standard_normal((2 * size, size))
    return squares(lambda x: root @ (x - np.arange(size)))


# Easy and smooth: here the cost is compared with that of BFGS.
EASY = [
    Problem("parabola", lambda x: (x[0] - 2) ** 2 + 1, [0]),
    Problem("sphere, 2", squares(lambda x: x - [1, 2]), [0, 0]),
    Problem("sphere, 10", squares(lambda x: x - np.arange(10)), [1] * 10),
    Problem("sphere at zero, 5", lambda x: x @ x, [1] * 5),
    Problem("Booth", squares(lambda x: [x[0] + 2 * x[1] - 7, 2 * x[0] + x[1] - 5]), [0, 0]),
    Problem("quadratic, 5", _bowl(5), [0] * 5),
    Problem("quadratic, 30", _bowl(30), [0] * 30),
    Problem("exponential", lambda x: np.sum(np.exp(x) - [1.5, 2, 3] * x), [0, 0, 0]),
    Problem("logistic, 3", _logistic(3), [0] * 3),
    Problem("logistic, 10", _logistic(10), [0] * 10),
    Problem("Rosenbrock, 2", rosenbrock, [-1.2, 1]),
    Problem("Rosenbrock, 10", rosenbrock, [0] * 10),
    Problem("Beale", squares(_beale), [1, 1]),
]

# Minima that a plain test of the gradient and Hessian gets wrong.
AWKWARD = [
    Problem("quartic at zero", lambda x: x[0] ** 4 + x[1] ** 2, [1, 1], [0, 0]),
    Problem("quartic", lambda x: np.sum((x - 2) ** 4), [1, 0], [2, 2]),
    Problem("kink", lambda x: np.abs(x - [1, 2]).sum(), [0, 0], [1, 2]),
    Problem("crease", lambda x: 10 * abs(x[0] - x[1]) + (x[0] + x[1] - 2) ** 2, [-3, -3], [1, 1]),
    Problem("curved crease", lambda x: 8 * abs(x[1] - x[0] ** 2) + (1 - x[0]) ** 2, [-1.2, 1], [1, 1]),
    Problem("largest", lambda x: np.abs(x - [1, 2, 3]).max(), [0, 0, 0], [1, 2, 3]),
    Problem("cancelling", lambda x: np.sum(np.exp(x) - 1 - x), [1, -2], [0, 0]),
    Problem("expanded square", lambda x: x[0] ** 2 - 2 * x[0] + 1 + (1 - np.cos(x[1])), [3, 1], [1, 0]),
    Problem("beside a saddle", lambda x: x[0] ** 2 - x[1] ** 2 + x[1] ** 4, [1, 0], values=(-0.25,)),
    Problem("on a peak", lambda x: np.cos(x).sum(), [0, 0], values=(-2,)),
    Problem("logarithm", lambda x: np.sum(x - [1e-8, 3] * np.log(x)), [1, 20], [1e-8, 3], values=()),
    Problem("far from zero", lambda x: np.sum(np.log1p((x - 1e9) ** 2)), [1e9 + 3, 1e9 - 1]),
    Problem("on a bound", rosenbrock, [-1.2, 1], [0.5, 0.25], (0.25,), [(None, 0.5), (None, None)]),
    Problem("from a bound", rosenbrock, [-2, 2], [1, 1], bounds=[(-2, 2), (-2, 2)]),
    Problem("in a corner", lambda x: x[0] - x[1], [0.5, 0.5], [0, 1], (-1,), [(0, 1), (0, 1)]),
    Problem("touching a bound", lambda x: x @ x + x[0] * x[1], [1, 1], [0, 0], bounds=[(0, 2), (-2, 2)]),
    Problem("root", lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [1, 0], [0, 1], bounds=[(0, None), None]),
]

# No method may report success on these.
HOPELESS = [
    Problem("constant", lambda x: 3.0, [1, 2]),
    Problem("zero", lambda x: 0.0, [0]),
    Problem("unused parameter", lambda x: (x[0] - 1) ** 2, [0, 1]),
    Problem("trough", lambda x: (x[0] + x[1] - 1) ** 2, [0, 3]),
    Problem("raised trough", lambda x: (x[0] + 3 * x[1] - 1) ** 2 + 5, [0, 3]),
    Problem("curved trough", lambda x: (x[0] * x[1] - 1) ** 2, [2, 3]),
    Problem("ring", lambda x: (x @ x - 1) ** 2 + 1, [2, 0.3]),
    Problem("creased trough", lambda x: abs(x[0] + 2 * x[1] - 1), [2, 3]),
    Problem("plane", lambda x: x[0] + x[1], [0, 0]),
    Problem("dome", lambda x: -x @ x, [0, 0]),
    Problem("saddle", lambda x: x[0] ** 2 - x[1] ** 2, [1, 0]),
    Problem("turned saddle", lambda x: x[0] * x[1], [0, 0]),
    Problem("inflection", lambda x: x[0] ** 3 + x[1] ** 2, [0, 1]),
    Problem("Peano", lambda x: (x[1] - x[0] ** 2) * (x[1] - 2 * x[0] ** 2), [0, 0]),
    Problem("decay", lambda x: np.exp(-x[0]), [0]),
    Problem("raised decay", lambda x: 1 + np.exp(-x[0]) + x[1] ** 2, [0, 1]),
    Problem("slow decay", lambda x: 1 / (1 + x[0] ** 2), [1]),
    Problem("pole", lambda x: np.log(x[0]), [1]),
    Problem("pole inside", lambda x: np.log(abs(x[0] - 1)) + x[1] ** 2, [0.3, 1]),
    Problem("pole on a bound", lambda x: np.log(x[0]), [1], bounds=[(0, 2)]),
    Problem("cliff", lambda x: x @ x if x[0] > 1 else np.nan, [3, 1]),
    Problem("flat on a bound", lambda x: (x[0] - 1) ** 2, [0, 0], bounds=[None, (0, 1)]),
    Problem("nowhere defined", lambda x: np.nan, [1]),
]
