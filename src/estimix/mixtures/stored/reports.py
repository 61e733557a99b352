"""What a fit or a posterior found on its rows, and goes on reporting without them."""

from typing import Any

import numpy as np
import pandas as pd

from estimix.mixtures.predict.classes import Classes
from estimix.mixtures.search.verdict import NEAREST_VALUE
from estimix.storage.record import Fields, Record

FIGURES = ("share", "rows", "mean", "sd", "2.5%", "25%", "50%", "75%", "97.5%")


def findings_record(result: Any) -> Fields:
    frame = result._components
    return {
        "misfit": NEAREST_VALUE.sub("", " ".join(result._misfit_notes())),
        "components": {name: frame[name].to_numpy() for name in FIGURES},
    }


def read_findings(record: Record, k: int) -> dict[str, Any]:
    """The values of the result's cached properties."""
    own = record.record("components")
    columns = {
        name: own.integers(name, (k,)).astype(np.int64) if name == "rows" else own.floats(name, (k,), False)
        for name in FIGURES
    }
    return {
        "_misfit": record.text("misfit"),
        "_components": pd.DataFrame(columns, pd.RangeIndex(k, name="component")),
    }


def classes_record(classes: Classes) -> Fields:
    return {"sizes": classes.sizes, "mean_membership": classes.membership, "entropy": classes.entropy}


def read_classes(record: Record, k: int) -> Classes:
    is_counted = getattr(record.raw("sizes"), "dtype", None) == np.int64
    return Classes(
        record.integers("sizes", (k,)) if is_counted else record.floats("sizes", (k,), finite=False),
        record.floats("mean_membership", (k, k), finite=False),
        record.number("entropy", finite=False),
    )


def facts_record(facts: list[tuple[str, Any]]) -> list[Fields]:
    return [{"label": label, "value": value} for label, value in facts]


def read_facts(record: Record, key: str) -> list[tuple[str, Any]]:
    return [
        (own.text("label"), own.text("value") if isinstance(own.raw("value"), str) else own.number("value"))
        for own in record.records(key)
    ]
