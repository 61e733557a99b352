"""Times work, runs R peers, and prints the results as Markdown.

A suite is a module of this package whose ``run()`` yields `Comparison` and `Figure` rows.
"""

import math
import os
import re
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from estimix._core import dispatch

R_PRELUDE = Path(__file__).parent / "peers" / "timing.R"
HEADINGS = ("Work", "estimix", "Peer", "Peer's time", "Ratio", "Goal", "Verdict", "Note")


@dataclass(frozen=True)
class Timing:
    """How long some work took, and the numbers that it reached."""

    seconds: float
    answer: Any


def timed(
    work: Callable[[], Any], answer: Callable[[Any], Any] = lambda result: result, *, budget: float = 1.0
) -> Timing:
    """The best wall time of ``work()`` over about ``budget`` seconds, and ``answer`` of its result.

    The first call pays for imports and caches, so there is a second unless the first took five budgets.
    """
    best, spent, calls = math.inf, 0.0, 0
    while spent < budget or (calls < 2 and spent < 5 * budget):
        result = None  # free the last result outside the timed span
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        best, spent, calls = min(best, seconds), spent + seconds, calls + 1
    return Timing(best, answer(result))


def time_fit(estimate: Callable[[], Any], *, budget: float = 1.0) -> Timing:
    """The time of a fit through to its estimates and standard errors."""
    return timed(lambda: attrgetter("params", "se")(estimate()), budget=budget)


def timed_r(code: str, *, rscript: str = "Rscript", **inputs: pd.DataFrame | np.ndarray) -> Timing:
    """Runs R code that ends in ``timed(function() work, function(result) numbers)``.

    Each input is a data frame of the same name in R. Starting R and reading the inputs are not timed.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, values in inputs.items():
            pd.DataFrame(values).to_csv(folder / f"{key}.csv", index=False)
        (folder / "peer.R").write_text(code, encoding="utf-8")
        done = subprocess.run([rscript, R_PRELUDE, folder, folder / "peer.R"], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{rscript} failed:\n{done.stderr}")
        numbers = np.loadtxt(folder / "timing.txt", ndmin=1)
    return Timing(numbers[0], numbers[1:])


def gamlss_rscript() -> str:
    """gamlss may live in another R installation, which GAMLSS_RSCRIPT names."""
    return os.environ.get("GAMLSS_RSCRIPT", "Rscript")


def fixest_rscript() -> str:
    return os.environ.get("FIXEST_RSCRIPT", "Rscript")


def timed_fixest(formula: str, data: pd.DataFrame, options: str) -> Timing:
    """feols' estimates and errors."""
    code = (R_PRELUDE.parent / "fixest.R").read_text(encoding="utf-8")
    used = [name for name in data if re.search(rf"\b{name}\b", f"{formula} {options}")]
    return timed_r(f"{code}\ntime_feols({formula}, d, {options})", rscript=fixest_rscript(), d=data[used])


def peak_bytes(work: Callable[[], Any]) -> int:
    """The most memory that ``work()`` held through Python and NumPy. Plain ``malloc`` is not seen."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@dataclass(frozen=True)
class Comparison:
    """estimix against the fastest of its peers. Every peer must reach the same answer."""

    work: str
    ours: Timing
    peers: Mapping[str, Timing]
    goal: float | None = None
    rtol: float = 1e-6
    atol: float = 0.0
    note: str = ""

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].seconds)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer].seconds / self.ours.seconds

    @property
    def failure(self) -> str:
        """Names the peers whose answer is not ours, or is empty."""
        others = [name for name, peer in self.peers.items() if not self._agrees(peer.answer)]
        return f"DISAGREES with {', '.join(others)}" if others else ""

    def _agrees(self, answer: Any) -> bool:
        ours, theirs = (np.asarray(side, dtype=float).ravel() for side in (self.ours.answer, answer))
        return ours.size == theirs.size > 0 and np.allclose(ours, theirs, rtol=self.rtol, atol=self.atol)

    def cells(self) -> tuple[str, ...]:
        return (
            self.work,
            format_seconds(self.ours.seconds),
            "; ".join(self.peers),
            "; ".join(format_seconds(peer.seconds) for peer in self.peers.values()),
            f"{self.ratio:,.{2 if self.ratio < 2 else 1}f}x",
            "" if self.goal is None else f"{self.goal:g}x",
            self.failure or _verdict(None if self.goal is None else self.ratio >= self.goal),
            self.note,
        )


@dataclass(frozen=True)
class Figure:
    """A measurement with no peer, such as peak memory. ``failure`` says what was wrong with the answer."""

    work: str
    value: str
    goal: str = ""
    met: bool | None = None
    note: str = ""
    failure: str = ""

    def cells(self) -> tuple[str, ...]:
        return self.work, self.value, "", "", "", self.goal, self.failure or _verdict(self.met), self.note


Row = Comparison | Figure


def coverage_figure(work: str, study: Any) -> Figure:
    """The worst parameter of an ``ex.study``, against the goal of 90%."""
    lowest, bias = study.table["coverage"].min(), (study.table["bias"] / study.table["sd"]).abs().max()
    value = f"lowest coverage {lowest:.1%}; largest bias {bias:.2f} sd; {study.n_failed} failed"
    return Figure(work, value, "90%", lowest >= 0.9)


def on_each_kernel(work, ours, answer, peers, goal=None, goal_level="avx512", **options):
    """A row for AVX-512 and one for AVX2, as the processor has them; or for the portable kernel alone."""
    original = dispatch.level()
    try:
        for level in dispatch.available()[:0:-1] or [original]:
            dispatch.use(level)
            its_goal = goal if level == goal_level else None
            yield Comparison(f"{work} ({level})", timed(ours, answer), peers, its_goal, **options)
    finally:
        dispatch.use(original)


def _verdict(met: bool | None) -> str:
    return "" if met is None else "met" if met else "missed"


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_table(rows: Iterable[Row]) -> int:
    """Prints each row as it is measured, and counts those with a wrong answer."""
    _print_line(HEADINGS)
    _print_line(["---"] * len(HEADINGS))
    failures = 0
    for row in rows:
        _print_line(row.cells())
        failures += bool(row.failure)
    return failures


def _print_line(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |", flush=True)
