"""A fit's profile intervals and p-values, which only its rows can give anew."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

from estimix.aliases import Floats
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import needs_rows

USUAL_LEVELS = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class StoredIntervals:
    """Stands in for `LikelihoodIntervals`."""

    by_level: dict[float, Floats]
    tests: Floats
    profiled: list[bool]
    undetermined: list[bool]

    def limits(self, level: float) -> Floats:
        if level not in self.by_level:
            known = ", ".join(f"{each:g}" for each in self.by_level)
            needs_rows(
                f"A profile interval at level {level:g}",
                f'It has the levels {known}, and method="wald" needs no rows. To keep another level, call '
                "conf_int() with it before saving.",
            )
        return self.by_level[level]

    def pvalues(self) -> Floats:
        return self.tests.copy()


def intervals_record(fit: Any) -> Fields | None:
    if not fit._has_profiles():
        return None
    own = fit._intervals()
    levels = (
        own.by_level if isinstance(own, StoredIntervals) else {*USUAL_LEVELS, *fit._kept.get("limits", ())}
    )
    return {
        "intervals": [{"level": level, "limits": fit._limits(level)} for level in sorted(levels)],
        "pvalues": own.pvalues(),
        "profiled": list(compress(fit.names, own.profiled)),
        "undetermined": list(compress(fit.names, own.undetermined)),
    }


def read_intervals(record: Record, names: tuple[str, ...]) -> StoredIntervals:
    size, marked = len(names), [set(record.names(key)) for key in ("profiled", "undetermined")]
    return StoredIntervals(
        {
            own.number("level", 0, 1): own.floats("limits", (size, 2), finite=False)
            for own in record.records("intervals")
        },
        record.floats("pvalues", (size,), finite=False, low=0),
        *([name in each for name in names] for each in marked),
    )
