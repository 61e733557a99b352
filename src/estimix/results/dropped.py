"""What a result says of the columns that its model left out."""

from collections.abc import Mapping

from estimix.design import Encoder
from estimix.design.table import listed

MOST_LISTED = 50


def dropped_names(encoders: Mapping[str, Encoder]) -> tuple[str, ...]:
    """Those of any part but the location start with the part's name."""
    return tuple(
        name if part == "location" else f"{part}:{name}"
        for part in encoders
        for _, names, _ in _records(encoders, part)
        for name in names
    )


def dropped_notes(encoders: Mapping[str, Encoder]) -> list[str]:
    notes = []
    for part in encoders:
        for reason, names, entangled in _records(encoders, part):
            where = "" if part == "location" else f" from the {part}"
            note = f"Dropped{where} as {reason}: {listed(names, MOST_LISTED)}."
            if entangled and part != "instruments":
                note += f" Their effects count as zero, which sets the meaning of {listed(entangled, 6)}."
            notes.append(note)
    return notes


def _records(encoders: Mapping[str, Encoder], part: str) -> list[tuple[str, list[str], tuple[str, ...]]]:
    """Reasons, names and entangled names. An exogenous regressor is not listed again as an instrument."""
    known = {name for each in encoders["location"].dropped for name in each.names if part == "instruments"}
    records = [
        (each.reason, [name for name in each.names if name not in known], each.entangled)
        for each in encoders[part].dropped
    ]
    return [record for record in records if record[1]]
