"""``effects``, which every regression has: it reads the call, and leaves the target to the model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design import Encoder
from estimix.design.encoder import FormulaEncoder, MatrixEncoder, response_transform
from estimix.design.magnitudes import refusing_overflow
from estimix.design.needed import formulas_of
from estimix.design.table import listed
from estimix.design.values import Values, as_floats, check_finite, kind_of
from estimix.inputs.arguments import check_choice, check_flag, suggestion
from estimix.parallel.threads import blas_threads
from estimix.results.effects.average import PROBED_ROWS, Averages, spaced_rows
from estimix.results.effects.rows import EffectRows, given_rows
from estimix.results.effects.variables import ColumnVariables, Variables, one_value
from estimix.storage.record import Record
from estimix.storage.saveable import Rowless, require_rows

if TYPE_CHECKING:
    from estimix.results.fit import Fit

ROW_OPTIONS = ("trials", "censor", "truncate")


class Quantity(NamedTuple):
    """What is asked about: "mean", "std", "membership", or a "quantile" with its probability."""

    kind: str
    probability: float = 0.5

    @classmethod
    def read(cls, of: Any, choices: tuple[str, ...] = ("mean", "median", "std", "membership")) -> Quantity:
        if isinstance(of, Real) and not isinstance(of, bool):
            if not 0 < float(of) < 1:
                raise ValueError(
                    f"of must be {listed(choices)} or a probability between 0 and 1, not {of!r}."
                )
            return cls("quantile", float(of))
        name = check_choice("of", of, choices)
        return cls("quantile" if name == "median" else name)

    def describe(self, response: str) -> str:
        if self.kind == "membership":
            return "probability of each component"
        words = {"mean": "mean", "std": "standard deviation", "quantile": f"{self.probability:g} quantile"}
        return f"{'median' if self == ('quantile', 0.5) else words[self.kind]} of {response}"


def are_of_membership(names: Collection[str]) -> bool:
    return all(name.startswith("membership[") for name in names)


def read_centre(of: Any, default: str) -> tuple[str, Quantity]:
    """What ``predict`` is to give, and the name of its column."""
    quantity = Quantity.read(of := default if of is None else of, ("mean", "median"))
    return "median" if isinstance(of, str) and quantity.kind == "quantile" else quantity.kind, quantity


class Caption(NamedTuple):
    """What a summary of effects says around its table. ``response`` heads their column in a comparison."""

    title: str
    facts: list[tuple[str, Any]]
    notes: list[str]
    response: str = ""


class Question(NamedTuple):
    averages: Averages
    quantity: Quantity
    observed: bool
    known: Caption

    def caption(self, *notes: str) -> Caption:
        """Once the averages have been taken."""
        return self.known._replace(notes=[*self.known.notes, *notes, *self.averages.notes])


class AverageEffects:
    """Gives a regression ``effects``."""

    model: Any
    _response_name: Any

    @refusing_overflow
    def effects(
        self,
        variables: str | Collection[str] | None = None,
        *,
        of: str | float = "mean",
        at: Any = None,
        observed: bool = False,
        **parts: Any,
    ) -> Fit:
        """The average slope of a number, or the contrasts of a factor or a boolean against its baseline.

        A variable acts through every part, transform and interaction that it is in. Effects are on the scale
        of the formula's left side, such as ``np.log(y)``.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data, or of X. By default all that the model reads.
        of : {"mean", "median", "std", "membership"} or float
            What they affect. A number is a quantile's probability, and "membership" is each component's
            probability under the gate. ``ols`` and ``gmm`` model only the mean.
        at : frame, matrix or dict, optional
            The rows to average over, as for ``predict``; or a dict of one value for each of some variables,
            at which they are held in the fitted rows. By default the fitted rows, with their weights.
        observed : bool
            By default the response is the latent one, before any censoring or truncation. If true, it is the
            one that would be seen.
        **parts
            As for ``predict``. ``trials=1`` gives a binomial's effects on the probability.

        Returns
        -------
        Fit
            With ``params``, ``se``, ``cov``, ``conf_int()`` and ``summary()``, by the delta method. A
            posterior gives the posterior of the effects, which also has ``draws``.
        """
        quantity, observed = Quantity.read(of), check_flag("observed", observed)
        encoders, extrapolate = (
            self._effect_encoders(),
            check_flag("extrapolate", parts.pop("extrapolate", False)),
        )
        options = {name: parts.pop(name) for name in ROW_OPTIONS if name in parts}
        if unknown := sorted(parts.keys() - encoders.keys()):
            hint = suggestion(unknown[0], [*encoders, *ROW_OPTIONS, "extrapolate"])
            raise TypeError(f"{unknown[0]!r} is not an option here, nor one of this model's matrices.{hint}")

        def extras(new: Any, index: pd.Index | None) -> Mapping[str, Floats]:
            return self._effect_extras(new, index, options, observed)

        with blas_threads(1):
            held, n_missing = at if self._only_holds(at, encoders, options) else {}, 0
            if at is not None and at is not held:
                rows, n_missing = given_rows(encoders, at, parts, extrapolate, extras)
            elif parts:
                raise ValueError(f"{next(iter(parts))} describes other rows, so at must give them too.")
            else:
                require_rows(self.model, "effects() over the fitted rows", "Pass the rows as at=.")
                rows = self._effect_rows().with_extras(extras(None, None))
            # A file may not say which columns are one variable, and then the given rows must show it.
            model = Variables(encoders, lambda: rows.read(slice(None)).dense, self._column_variables)
            names, values = _chosen(variables, model), _held_values(held, model, rows)
            averages = Averages(model, rows, names, values, extrapolate, variables is None)
            facts = [
                ("Averaged over", f"{rows.size:,} {'fitted' if at is None or at is held else 'given'} rows")
            ]
            facts += [("Dropped (missing)", f"{n_missing:,}")] * bool(n_missing)
            facts += [(f"Held: {name}", str(value)) for name, value in held.items()]
            transform = self._response_transform
            notes = (
                [f"The effects are on the scale of {transform}, not that of the data."] if transform else []
            )
            target = quantity.describe(self._response_name)
            head = self._response_name if quantity.kind == "mean" else target
            caption = Caption(f"Average effects on the {target}", facts, notes * (of != "membership"), head)
            return self._average_effects(Question(averages, quantity, observed, caption))

    @cached_property
    def _column_variables(self) -> ColumnVariables | None:
        """`Variables.of_matrices`, as the fitted rows show it."""
        encoders = self._effect_encoders()
        if not any(isinstance(each, MatrixEncoder) for each in encoders.values()):
            return None
        rows = self._effect_rows()
        some = spaced_rows(rows.size, 10 * PROBED_ROWS)
        is_enough = len(some) == rows.size or len(encoders) == 1  # two rare dummies may agree on any sample
        with blas_threads(1):
            dense = rows.read(some).dense if is_enough else rows.mixed_in(some)
        return Variables(encoders, lambda: dense).of_matrices

    def _read_column_variables(self, record: Record) -> None:
        known: ColumnVariables | None = None
        if record.has("column_variables"):
            own, known = record.record("column_variables"), {}
            for part, encoder in self._effect_encoders().items():
                if isinstance(encoder, MatrixEncoder):
                    names = own.items(part, len(encoder.names))
                    known[part] = [names.text(at) if names.has(at) else None for at in names]
        self._column_variables = known

    def _only_holds(self, at: Any, encoders: Mapping[str, Encoder], options: Mapping[str, Any]) -> bool:
        """Whether ``at`` is single values that do not make a whole row."""
        if not isinstance(at, Mapping):
            return False
        needed = {name for each in formulas_of(encoders.values()) for name in each.variables}
        for encoder in encoders.values():
            needed.update(() if isinstance(encoder, FormulaEncoder) else encoder.names)
        is_single = all(map(pd.api.types.is_scalar, at.values()))
        if is_single and self._keeps_rows():  # even a whole row's trials and limits may be the fitted ones
            return not needed < at.keys()
        return not needed <= at.keys() and all(isinstance(name, str) for name in at)

    def _keeps_rows(self) -> bool:
        return not isinstance(self.model, Rowless)

    def _effect_encoders(self) -> Mapping[str, Encoder]:
        """Those of the parts that have columns."""
        return {"location": self.model.design.encoders["location"]}

    @cached_property
    def _response_transform(self) -> str | None:
        return response_transform(self._response_encoder())

    def _response_encoder(self) -> Encoder | None:
        return self.model.design.response_encoder

    def _effect_extras(
        self, new: Any, index: pd.Index | None, options: Mapping[str, Any], observed: bool
    ) -> Mapping[str, Floats]:
        """The trials and the limits of the fitted rows, or of ``new``."""
        if options:
            raise TypeError(f"This model takes no {next(iter(options))}=.")
        return {}

    def _effect_rows(self) -> EffectRows:
        raise NotImplementedError

    def _average_effects(self, question: Question) -> Fit:
        raise NotImplementedError


def _chosen(variables: Any, model: Variables) -> list[str]:
    if variables is None:
        return list(model.features)
    names = [variables] if isinstance(variables, str) else variables
    if (
        not isinstance(names, Collection)
        or not len(names)
        or not all(isinstance(name, str) for name in names)
    ):
        raise TypeError(f"variables must be a variable's name or a list of names, not {variables!r:.80}.")
    return [_known("variables", name, model) for name in dict.fromkeys(names)]


def _known(argument: str, name: str, model: Variables) -> str:
    if name not in model.features:
        inside = [own for own, features in model.features.items() if any(f.name == name for f in features)]
        hint = f" Did you mean {inside[0]!r}?" if inside else suggestion(name, list(model.features))
        raise ValueError(
            f"{argument}: {name!r} is not among the model's variables, {listed(model.features)}.{hint}"
        )
    return name


def _held_values(held: Mapping[str, Any], model: Variables, rows: EffectRows) -> dict[str, Values]:
    values = {}
    for name, value in held.items():
        _known("at", name, model)
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise ValueError(
                f"at must hold one value for {name!r}, not {value!r:.80}. To give rows, give every variable."
            )
        values[name] = one_value(value, rows.variables.get(name))
        if kind_of(values[name]) == "numbers":
            check_finite(as_floats(values[name], name), f"at's {name!r}")
    return values
