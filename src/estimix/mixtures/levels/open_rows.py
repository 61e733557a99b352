"""The likelihood's derivatives row by row, in the predictors that the levels' effects shift."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from estimix._core.fit.level_likelihood import GRADIENT_ORDER, HESSIAN_ORDER, SLOPE, OpenPass
from estimix._core.fit.likelihood import Likelihood
from estimix._core.linalg.by_level import add_basis, add_columns
from estimix._core.linalg.whitening import padded_columns
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.mixtures.levels.effects import Run
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import PARTS, Part, softmax
from estimix.mixtures.model.rows import Sample

GATE = PARTS.index("gate")
Entry = tuple[int, int]  # a component, and a part's number


class Channel(NamedTuple):
    """A direction in which effects move a row's predictors. Runs of different factors may have the same."""

    part: int
    loading: tuple[float, ...]

    @property
    def loaded(self) -> list[tuple[int, float]]:
        return [(j, amount) for j, amount in enumerate(self.loading) if amount]


class OpenRows:
    """Rows are in the kernel's order, that of ``rows``. Under groups, a gate counts on a group's first row.

    Attributes
    ----------
    channels : list of Channel
    channel_of : list of int
        That of each run.
    entries : list
        The predictors that have free coefficients.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        raw: Likelihood,
        sample: Sample,
        layout: Layout,
        parts: Sequence[Part],
        runs: Sequence[Run],
    ) -> None:
        self.sample, self.layout, self.open = sample, layout, OpenPass(likelihood, raw)
        self.rows = sample if sample.groups is None else sample.interleaved
        own = [Channel(PARTS.index(run.part), run.loading) for run in runs]
        self.channels = list(dict.fromkeys(own))
        self.channel_of = [self.channels.index(channel) for channel in own]
        self.entries = [
            (j, a)
            for j in range(layout.k)
            for a, part in enumerate(parts[:SLOPE])
            if part.free and (a != GATE or j > 0)
        ]
        self.heads: slice | Ints = slice(None)
        self.unit_of: Ints | None = None
        if (groups := sample.groups) is not None:
            places = groups.interleaving
            self.heads = places.firsts[places.order]
            self.unit_of = np.argsort(places.order)[groups.codes[places.rows]]
        weights = sample.units.row_weights
        self.unit_weights: Floats | float = 1.0 if weights is None else weights
        self._shifts: dict[Entry, Floats] = {}
        for entry in {(j, channel.part) for channel in self.channels for j, _ in channel.loaded}:
            count = sample.units.rows if entry[1] == GATE else self.rows.rows
            self.open.shift(*entry, column := padded_columns(1, count)[0])
            self._shifts[entry] = column[:count]
        self._outputs = [self._attach(seen) for seen in range(1 + (sample.limits is not None))]

    def _attach(self, of_truncation: int) -> dict[tuple[int, int, int], Floats]:
        k = self.layout.k
        wanted = {(j, a, SLOPE) for j, a in self.entries}
        wanted |= {(j, GATE, SLOPE) for j in range(k * (k > 1))}
        wanted |= {
            (j, min(a, b), max(a, b))
            for j, a in self._shifts
            for other, b in self.entries
            if other == j and GATE not in (a, b)
        }
        columns = dict(zip(wanted, padded_columns(len(wanted), self.rows.rows), strict=True))
        for key, column in columns.items():
            self.open.output(*key, bool(of_truncation), column)
        return {key: column[: self.rows.rows] for key, column in columns.items()}

    def shift(self, amounts: Floats) -> None:
        """Moves each row along each channel by so much, in the passes that follow."""
        done = set()
        for channel, amount in zip(self.channels, amounts, strict=True):
            amount = amount[self.heads] if channel.part == GATE else amount
            for j, loading in channel.loaded:
                if (entry := (j, channel.part)) in done:
                    self._shifts[entry] += loading * amount
                else:
                    np.multiply(amount, loading, out=self._shifts[entry])
                done.add(entry)

    def weigh(self, factors: Floats | None) -> None:
        """Multiplies the rows' own weights by these, in the passes that follow."""
        if factors is not None:
            own = self.rows.row_weights
            np.multiply(factors, 1.0 if own is None else own, out=self._weights[: len(factors)])
        self.open.weigh(None if factors is None else self._weights)

    def log_densities(self, theta: Floats) -> Floats:
        """Each row's share of the log-likelihood. The next pass may overwrite them."""
        self.open.log_densities(theta, self._densities)
        own, *seen = (self._summed(theta, each[:, : self.rows.rows]) for each in self._densities)
        return own - seen[0] if seen else own

    def _summed(self, theta: Floats, logs: Floats) -> Floats:
        """Over the components, and times the weights. A group's sum is on its first row."""
        if (weights := self.rows.row_weights) is not None:
            logs *= weights
        if len(logs) == 1:
            return logs[0]
        logs = np.array([self._by_unit(own) for own in logs]) / self.unit_weights
        logs += np.log(self.proportions(theta))
        top, out = logs.max(axis=0), np.zeros(self.rows.rows)
        out[self.heads] = self.unit_weights * (top + np.log(np.exp(logs - top).sum(axis=0)))
        return out

    @cached_property
    def _weights(self) -> Floats:
        return padded_columns(1, self.rows.rows)[0]

    @cached_property
    def _densities(self) -> Floats:
        count, k = len(self._outputs), self.layout.k
        return padded_columns(count * k, self.rows.rows).reshape(count, k, -1)

    @property
    def entry_slopes(self) -> list[Floats]:
        """The rows' weighted slopes in each of ``entries`` at the last pass. A gate's are left at zero."""
        own, *seen = (
            [0 * each[j, a, SLOPE] if a == GATE else each[j, a, SLOPE] for j, a in self.entries]
            for each in self._outputs
        )
        return list(map(np.subtract, own, *seen)) if seen else own

    def slopes(self, theta: Floats, moments: bool = False) -> tuple[Floats, list[Floats]]:
        """The sums of a pass for the gradient, and each row's weighted slope along each channel."""
        return self.open.run(theta, GRADIENT_ORDER, moments), self._derivatives(theta, False)[0]

    def curvatures(self, theta: Floats, moments: bool) -> tuple[Floats, list[Floats], list[list[Floats]]]:
        """The same for the Hessian, with the second derivatives in each channel and each of ``entries``.

        The arrays may be overwritten by the next pass.
        """
        return self.open.run(theta, HESSIAN_ORDER, moments), *self._derivatives(theta, True)

    def _derivatives(self, theta: Floats, second: bool) -> tuple[list[Floats], list[list[Floats]]]:
        slopes, curves = self._mixed(self._outputs[0], second)
        if len(self._outputs) > 1:  # the gate's own normalising terms then cancel
            seen_slopes, seen_curves = self._mixed(self._outputs[1], second)
            return list(map(np.subtract, slopes, seen_slopes)), [
                list(map(np.subtract, *pair)) for pair in zip(curves, seen_curves, strict=True)
            ]
        if any(channel.part == GATE for channel in self.channels):
            self._normalise(theta, slopes, curves)
        return slopes, curves

    def _mixed(
        self, outputs: dict[tuple[int, int, int], Floats], second: bool
    ) -> tuple[list[Floats], list[list[Floats]]]:
        """By the formulas at the head of kernel/row_pass.pxi, without the gate's normalising term."""
        if self.layout.k == 1:
            return [outputs[0, a, SLOPE] for a, _ in self.channels], [
                [outputs[0, min(a, b), max(a, b)] for _, b in self.entries * second] for a, _ in self.channels
            ]
        first = {
            (j, a): self._on_heads(own) if a == GATE else own
            for (j, a, b), own in outputs.items()
            if b == SLOPE
        }
        slopes: list[Floats] = []
        curves: list[list[Floats]] = []
        for channel in self.channels:
            a = channel.part
            slopes.append(_combined([(loading, first[j, a]) for j, loading in channel.loaded]))
            curves.append([])
            if not second:
                continue
            whole = self._on_rows(self._by_unit(slopes[-1]) / self.unit_weights)
            own = dict(channel.loaded)
            for j, b in self.entries:
                is_within = j in own and GATE not in (a, b)
                if is_within and self.unit_of is None:  # the kernel has added the row's own outer product
                    factor = channel.loading[j] * first[j, a] / self.unit_weights
                elif j in own:
                    factor = self._on_rows(
                        self._by_unit(own[j] * first[j, a]) / (first[j, GATE][self.heads] + 1e-300)
                    )
                curve = first[j, b] * (factor - whole if j in own else -whole)
                if is_within:
                    curve += channel.loading[j] * outputs[j, min(a, b), max(a, b)]
                curves[-1].append(curve)
        return slopes, curves

    def proportions(self, theta: Floats) -> Floats:
        """Components by units, as they are now shifted."""
        logits = self.sample.units.times(
            "gate", theta.reshape(self.layout.k, -1)[:, self.layout.span["gate"]]
        )
        for (j, a), shift in self._shifts.items():
            if a == GATE:
                logits[j] += shift
        return softmax(logits, axis=0)

    def _normalise(self, theta: Floats, slopes: list[Floats], curves: list[list[Floats]]) -> None:
        proportions = self.proportions(theta)
        for channel, slope, own in zip(self.channels, slopes, curves, strict=True):
            if channel.part == GATE:
                mean = np.array(channel.loading) @ proportions
                slope[self.heads] -= self.unit_weights * mean
                for (j, b), curve in zip(self.entries, own, strict=False):
                    if b == GATE:
                        curve[self.heads] -= self.unit_weights * proportions[j] * (channel.loading[j] - mean)

    def _on_heads(self, shares: Floats) -> Floats:
        """From each row's weighted share to each unit's."""
        if self.unit_of is None:
            return shares
        out = np.zeros(len(shares))
        out[self.heads] = shares[self.heads] * self.unit_weights / self.rows.weights[self.heads]  # type: ignore[index]
        return out

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.unit_of is None else np.bincount(self.unit_of, values).astype(float, copy=False)

    def _on_rows(self, values: Floats) -> Floats:
        return values if self.unit_of is None else values[self.unit_of]

    def along(self, curves: Sequence[Floats], channel: int) -> Floats:
        """From a value for each of ``entries``, that along a channel."""
        own = self.channels[channel]
        return _combined([(loading, curves[self.entries.index((j, own.part))]) for j, loading in own.loaded])

    def by_level(self, codes: np.ndarray, curves: Sequence[Floats], out: Floats) -> None:
        """Fills in each level's sums of a value for each of ``entries``, times their columns of theta."""
        rows, layout = self.rows, self.layout
        for (j, a), weights in zip(self.entries, curves, strict=True):
            name = PARTS[a]
            own, columns = out[:, j * layout.width :][:, layout.span[name]], rows.columns[name]
            if columns is None:
                own[:, 0] = np.bincount(codes, weights, len(out))
                continue
            terms, start = rows.smooths.get(name, ()), len(columns)
            sums = np.zeros((len(out), start + sum(term.smooth.size for term in terms)))
            add_columns(codes, weights, columns, sums)
            for term in terms:
                add_basis(codes, weights, term.first, term.values, term.smooth.pattern, start, sums)
                start += term.smooth.size
            own[:] = sums @ rows.coordinates.expansions[name].matrix if terms else sums


def _combined(terms: Sequence[tuple[float, Floats]]) -> Floats:
    total = terms[0][0] * terms[0][1]
    for factor, values in terms[1:]:
        daxpy(values, total, a=factor)
    return total
