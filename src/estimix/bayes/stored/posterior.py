"""The fields that the file of every posterior has: its draws, and what its summary says of its model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimix.bayes.chains import MAX_CHAINS, MAX_ITERATIONS, Samples, Schedule
from estimix.bayes.posterior import Posterior
from estimix.mixtures.stored.reports import facts_record, read_facts
from estimix.report.table import Column, Table
from estimix.results.stored import without_rows
from estimix.storage.record import Fields, Record


@dataclass
class Described:
    """A loaded posterior's model, as far as ``model.SampledModel`` goes."""

    names: tuple[str, ...]
    hidden: tuple[str, ...]
    title: str
    _facts: list[tuple[str, Any]]
    _tables: list[Table]
    _notes: tuple[str, ...]
    response: str | None

    def facts(self) -> list[tuple[str, object]]:
        return list(self._facts)

    def tables(self) -> list[Table]:
        return list(self._tables)

    def notes(self) -> list[str]:
        return list(self._notes)


def draws_record(posterior: Posterior) -> Fields:
    model, schedule = posterior.model, posterior.schedule
    return {
        "names": model.names,
        "other_names": model.hidden,
        "draws": posterior._draws,
        "warmup_draws": posterior._warmup,
        "warmup": schedule.warmup,
        "thin": schedule.thin,
        "nobs": posterior.nobs,
        "df_resid": posterior.df_resid,
        "message": without_rows(posterior, posterior._verdict),
        "title": model.title,
        "response": posterior._response_name,
        "facts": facts_record(model.facts()),
        "priors": [_table_record(table) for table in model.tables()],
        "notes": model.notes(),
    }


def _table_record(table: Table) -> Fields:
    return {
        "heading": table.heading,
        "rows": table.names,
        "columns": [
            {
                "name": name,
                "values": list(own.values) if _is_text(own.values) else np.asarray(own.values, float),
                "errors": None if own.errors is None else np.asarray(own.errors, float),
            }
            for name, own in table.columns.items()
        ],
    }


def _is_text(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


def _read_table(record: Record) -> Table:
    count = len(rows := record.texts("rows"))
    columns = {
        own.text("name"): Column(
            own.texts("values", count)
            if isinstance(own.raw("values"), list)
            else own.floats("values", (count,), finite=False),
            errors=own.floats("errors", (count,), finite=False) if own.has("errors") else None,
        )
        for own in record.records("columns")
    }
    return Table(rows, columns, heading=record.text("heading"))


def read_described(record: Record) -> Described:
    names = record.names("names")
    record.require(names, "names", "at least one")
    tables = list(map(_read_table, record.records("priors")))
    facts, notes = read_facts(record, "facts"), record.texts("notes")
    response = record.text("response") if record.has("response") else None
    return Described(names, record.names("other_names"), record.text("title"), facts, tables, notes, response)


def restored(kind: type[Posterior], record: Record, model: Any) -> Any:
    """A posterior with what `draws_record` wrote. The caller adds what its own class holds."""
    size = len(model.names) + len(model.hidden)
    draws = record.floats("draws", (size, None, None), finite=False)
    _, chains, count = draws.shape
    record.require(1 <= chains <= MAX_CHAINS and count, "draws", f"from 1 to {MAX_CHAINS:,} chains of draws")
    lengths = record.integer("warmup", 0, MAX_ITERATIONS), record.integer("thin", 1, MAX_ITERATIONS)
    schedule = Schedule(chains, count, *lengths)
    warmup = record.floats("warmup_draws", (size, chains, len(schedule.warmup_iterations())), finite=False)
    nobs = record.number("nobs", 1) if record.has("nobs") else None
    df_resid = record.number("df_resid") if record.has("df_resid") else None
    posterior = object.__new__(kind)
    Posterior.__init__(posterior, model, Samples(schedule, draws, warmup), nobs, df_resid)
    posterior._message, posterior._n_clusters = record.text("message"), None
    return posterior


def read_posterior(record: Record) -> Posterior:
    return restored(Posterior, record, read_described(record))
