"""How a response was censored, truncated and rounded, as a file holds it: the rules, and no row's limits."""

from typing import NoReturn

import numpy as np

from estimix.aliases import Floats
from estimix.design.encoder import FormulaEncoder
from estimix.design.observation import LIMITS, Observation, Scheme, observe
from estimix.design.recording import Brackets, CensoringTimes, OwnEnds, Recorder
from estimix.design.stored.encoders import encoder_record, read_encoder
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import needs_rows

MOST_COMMON = 200  # times of censoring, or brackets. More are the rows' own, and no part of a study's design
ARGUMENTS = {"value": (), "right": (1, 2, 3), "left": (1, 2, 3), "interval": (2,)}


class _Withheld:
    """Stands in for times of censoring, or for brackets, that would tell of single rows."""

    def ends(self, *_: object) -> NoReturn:
        needs_rows(
            "Censoring a simulated response as the data were",
            "distribution(new).simulate() draws the response before censoring.",
        )


def observation_record(seen: Observation | None, recorder: Recorder | None) -> Fields | None:
    if seen is None or recorder is None:
        return None
    scheme, step = seen.scheme, seen.limits.get("step", np.zeros(0)).max(initial=0)
    return {
        "type": scheme.kind,
        "arguments": scheme.encoder and encoder_record(scheme.encoder),
        "limits": {
            name: {"column": source} if isinstance(source, str) else source
            for name, source in scheme.sources.items()
        },
        "truncated": seen.floor is not None,
        "origin": scheme.origin % step if step else scheme.origin,  # the fit's is one row's value
        "event": scheme.event,
        "starts_at_one": scheme.starts_at_one,
        "tolerance": scheme.slack,
        "censoring": {**_rule_record(recorder.rule, seen), "zero_is_open": recorder.zero_is_open},
    }


def _rule_record(rule: object, seen: Observation) -> Fields:
    if rule is None or isinstance(rule, OwnEnds):
        return {"type": "limits" if rule is None else "own intervals"}
    if isinstance(rule, Brackets) and len(rule.lows) <= MOST_COMMON:
        return {"type": "brackets", "low": rule.lows, "high": rule.highs, "exact_between": rule.has_exact}
    if isinstance(rule, CensoringTimes) and len(rule.times) <= MOST_COMMON and _are_common(rule, seen):
        side = "right" if rule.sign > 0 else "left"
        return {"type": side, "times": rule.sign * rule.times, "cumulative_hazard": rule.hazards[1:]}
    return {"type": "withheld"}


def _are_common(rule: CensoringTimes, seen: Observation) -> bool:
    """Whether no time is that of just one row."""
    ends, counts = np.unique(seen.ends[0 if rule.sign > 0 else 1, seen.censored], return_counts=True)
    return not np.isin(rule.sign * rule.times, ends[counts == 1]).any()


def read_observation(record: Record, key: str, discrete: bool) -> tuple[Observation | None, Recorder | None]:
    """An observation of no rows, and what records a simulated response."""
    if not record.has(key):
        return None, None
    own = record.record(key)
    kind, limits = own.choice("type", ARGUMENTS), own.record("limits")
    encoder = read_encoder(own.record("arguments")) if own.has("arguments") else None
    own.require(
        encoder is None
        or (
            isinstance(encoder, FormulaEncoder)
            and len(encoder.products) == len(encoder.names) in ARGUMENTS[kind]
            and all(len(product) == 1 for product in encoder.products)
        ),
        "arguments",
        "those of Surv or interval",
    )
    own.require(set(limits) <= LIMITS.keys(), "limits", f"among {list(LIMITS)}")
    scheme = Scheme(
        kind=kind,
        discrete=discrete,
        sources={name: _read_limit(limits, name) for name in limits},
        origin=own.number("origin"),
        encoder=encoder,
        event=float(own.number("event", 1, 2)),
        starts_at_one=own.flag("starts_at_one"),
        slack=own.number("tolerance", 0),
    )
    none, censoring = np.zeros(0), own.record("censoring")
    present = dict.fromkeys([*limits, *["floor"] * own.flag("truncated")], none)
    recorder = Recorder.following(_read_rule(censoring, discrete), censoring.flag("zero_is_open"))
    return observe(none, none, present, scheme), recorder


def _read_limit(limits: Record, name: str) -> float | str | None:
    """A column is an object, since infinite numbers are written as text."""
    if not limits.has(name):
        return None
    if isinstance(limits.raw(name), dict):
        return limits.record(name).text("column")
    value = float(limits.number(name, finite=False))
    limits.require(0 < value < np.inf if name == "step" else not np.isnan(value), name, "a possible limit")
    return value


def _read_rule(record: Record, discrete: bool) -> object:
    kind = record.choice("type", ("limits", "own intervals", "withheld", "brackets", "right", "left"))
    if kind == "brackets":
        lows = _ascending(record, "low", record.floats("low", (None,), finite=False))
        highs = _ascending(record, "high", record.floats("high", lows.shape, finite=False))
        record.require((lows < highs).all(), "high", "above low")
        return Brackets(lows, highs, record.flag("exact_between"))
    if kind in ("right", "left"):
        sign = 1 if kind == "right" else -1
        times = _ascending(record, "times", sign * record.floats("times", (None,)))
        hazards = np.append(0, record.floats("cumulative_hazard", times.shape))
        return CensoringTimes(sign, times, _ascending(record, "cumulative_hazard", hazards), discrete)
    return {"limits": None, "own intervals": OwnEnds(), "withheld": _Withheld()}[kind]


def _ascending(record: Record, key: str, values: Floats) -> Floats:
    record.require((values[1:] >= values[:-1]).all(), key, "in order")
    return values
