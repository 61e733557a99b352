"""Every public call beside a Python peer: time and peak memory, at each size, by formula and by arrays.

``--only PATTERN`` times the rows whose label matches, such as ``"mix.predict.*n = 10,000"``. A call is run
once for each size and route that it depends on. The rows are followed by the cells left out, the ten worst
ratios among calls that take a millisecond, and the calls that grow too fast or take too much memory.
An entry that raises is marked FAILED, and the run goes on. The whole run needs about 11 GB.
"""

import math
import os
import re
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from benchmarks.catalogue.entry import Call
from benchmarks.catalogue.scene import Cell, Scene, all_names, limits_of, route_limit, untimed
from benchmarks.catalogue.table import CALLS
from benchmarks.harness import Comparison, Figure, Timing, format_seconds, peak_bytes

ROWS, COLUMNS = (100, 10_000, 1_000_000), (2, 50)
BUDGET = 0.01  # seconds of repeats for each side of a row
SLOW = 0.4  # seconds: a longer call is timed once, and a peer's memory is then not traced
RANKED = 1e-3  # seconds: a quicker call is mostly checks and labels, which a bare baseline lacks
SLACK = 4  # beyond the growth that a job needs, for caches and logarithms
MEGABYTE = 1e6


@dataclass(frozen=True)
class Measured:
    call: Call
    cell: Cell
    row: Comparison | Figure
    seconds: float
    peak: int
    peer_peak: float


def label(call, cell):
    used = all_names(call.ours)
    route = "formula" if cell.formula else "arrays"
    axes = {"n": f"n = {cell.n:,}", "p": f"p = {cell.p}", "formula": route}
    return ", ".join([f"`{call.ours}`", *(text for axis, text in axes.items() if axis in used)])


def clocked(scene, expression, cell):
    """One run's time and result. A run spent mostly waiting for fresh pages of memory is redone."""
    for _ in range(2):
        work, result = scene.prepare(expression, cell), None
        system, start = os.times().system, time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        if os.times().system - system < 0.02 + seconds / 2:
            break
    return seconds, result


def best_time(scene, expression, cell):
    """The best of the runs that fit the budget, and the first one's result."""
    best, result = clocked(scene, expression, cell)
    for _ in range(0 if best > SLOW else min(30, math.ceil(BUDGET / best) + (best < SLOW / 10))):
        best = min(best, clocked(scene, expression, cell)[0])
    return best, result


def measure_ours(scene, call, cell):
    """Time, peak memory and result. Slow work on large arrays runs once, traced, which can only slow it."""
    runs = []
    scene.prepare(call.ours, cell)  # so that making its values is not traced
    peak = peak_bytes(lambda: runs.append(clocked(scene, call.ours, cell)))
    seconds, result = runs.pop()
    on_large_arrays = "n" in all_names(call.ours) and cell.n > ROWS[0] and call.growth and not is_plot(call)
    if seconds < SLOW or not on_large_arrays:
        seconds = min(seconds, best_time(scene, call.ours, cell)[0])
    scene.offer(call.ours, cell, result)
    return seconds, peak, result


def measure_peer(scene, call, cell):
    seconds, result = best_time(scene, call.peer, cell)
    scene.offer(call.peer, cell, result)
    is_traced = seconds < SLOW and not is_plot(call)
    return seconds, peak_bytes(scene.prepare(call.peer, cell)) if is_traced else math.inf, result


def is_plot(call):
    return "drawn" in all_names(call.ours)


def numbers(result):
    """A result as one vector. A mixture stands for its log-likelihood, another fit for its estimates."""
    if isinstance(result, tuple | list):
        return np.concatenate([numbers(part) for part in result])
    value = result.loglik if hasattr(result, "k") else getattr(result, "params", result)
    return np.asarray(value, dtype=float).ravel()


def compare(scene, call, cell, with_peer):
    seconds, peak, result = measure_ours(scene, call, cell)
    work, note = label(call, cell), f"peak {peak / MEGABYTE:,.2f} MB"
    if not with_peer:
        return Measured(call, cell, Figure(work, format_seconds(seconds), note=note), seconds, peak, math.inf)
    peer_seconds, peer_peak, peer_result = measure_peer(scene, call, cell)
    ours, theirs = (0, 0) if call.rtol is None else (numbers(result), numbers(peer_result))
    rtol = call.rtol or 0
    note += f", against {peer_peak / MEGABYTE:,.2f}" if peer_peak < math.inf else ""
    note += "" if rtol else "; answers not compared"
    peers = {peer_name(call.peer): Timing(peer_seconds, theirs)}
    row = Comparison(work, Timing(seconds, ours), peers, 1, rtol, rtol * np.abs(ours).mean(), note)
    return Measured(call, cell, row, seconds, peak, peer_peak)


def peer_name(expression):
    marks = {
        "matplotlib": r"drawn",
        "linearmodels": r"\blm\b|jobs\.iv",
        "statsmodels": r"\bsm|jobs\.(ols|generic|geweke)|acf",
        "ArviZ": r"az\.",
        "NumPyro": r"numpyro",
        "SciPy": r"optimize|stats\.|profile_interval|two_step|fit_distribution",
        "pandas": r"pd\.|to_string|to_csv|replicates|flat|describe",
    }
    return next((name for name, mark in marks.items() if re.search(mark, expression)), "NumPy")


def obstacle(cell, expression, *limits):
    """Why the expression is not run in this cell, or nothing."""
    broken = (limit for limit in (*limits, *limits_of(expression)) if limit and not limit.allows(*cell))
    return next((limit.reason for limit in broken), "")


def cells():
    for n, p in product(ROWS, COLUMNS):
        scene = Scene()
        yield scene, Cell(n, p, True)
        scene.forget_formulas()
        yield scene, Cell(n, p, False)


def measure_all(only, left_out):
    seen = set()
    for scene, cell in cells():
        for call in CALLS:
            if (work := label(call, cell)) in seen or not re.search(only, work):
                continue
            seen.add(work)
            if reason := obstacle(cell, call.ours, call.limit, route_limit(call.ours)):
                left_out[f"left out: {reason}"].add(call.ours)
                continue
            if reason := obstacle(cell, call.peer, call.peer_limit):
                left_out[f"peer left out: {reason}"].add(call.ours)
            try:
                yield compare(scene, call, cell, with_peer=not reason)
            except Exception as error:  # one entry must not lose the rest of the run
                yield Figure(work, "", note=" ".join(repr(error).split())[:300], failure="FAILED")


def worst_of_each_call(results, badness):
    worst = {result.call: result for result in sorted(results, key=badness)}
    return sorted(worst.values(), key=badness, reverse=True)


def worst_ratios(results):
    ranked = [each for each in results if isinstance(each.row, Comparison) and each.seconds >= RANKED]
    for place, each in enumerate(worst_of_each_call(ranked, lambda each: -each.row.ratio)[:10], 1):
        yield replace(each.row, work=f"**worst {place}:** {each.row.work}")


def fast_growth(results):
    before = {(each.call, each.cell[1:]): each.seconds for each in results if each.cell.n == ROWS[-2]}
    for each in results:
        if each.cell.n == ROWS[-1] and (earlier := before.get((each.call, each.cell[1:]))):
            growth, needed = each.seconds / max(earlier, RANKED), (ROWS[-1] / ROWS[-2]) ** each.call.growth
            if growth > SLACK * needed:
                goal = f"{needed:g}x from n = {ROWS[-2]:,}"
                yield Figure(f"**grows too fast:** {each.row.work}", f"{growth:,.0f}x", goal, False)


def large_peaks(results):
    large = [each for each in results if each.peak > 2 * each.peer_peak + 10 * MEGABYTE]
    for each in worst_of_each_call(large, lambda each: each.peak - each.peer_peak):
        yield Figure(f"**memory:** {each.row.work}", "", "under twice the peer's", False, each.row.note)


def run(only=""):
    results, left_out = [], defaultdict(set)
    with warnings.catch_warnings(action="ignore"):  # short chains and few replications do not converge
        if not only and (missing := untimed(CALLS)):
            yield Figure("public calls with no entry in the table", ", ".join(missing), failure="INCOMPLETE")
        for result in measure_all(only, left_out):
            if isinstance(result, Figure):
                yield result
            else:
                yield result.row
                results.append(without_answers(result))
    for reason, calls in left_out.items():
        yield Figure(f"**{reason}**", f"{len(calls)} calls", note="; ".join(f"`{c}`" for c in sorted(calls)))
    for review in (worst_ratios, fast_growth, large_peaks):
        yield from review(results)


def without_answers(result):
    """Answers can hold millions of numbers, and have been judged by now."""
    if isinstance(row := result.row, Comparison):
        peers = {name: Timing(peer.seconds, 0) for name, peer in row.peers.items()}
        row = replace(row, ours=Timing(row.ours.seconds, 0), peers=peers)
    return replace(result, row=row)
