"""What a fit or a posterior reports of its classes, and of each group."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design.magnitudes import refusing_overflow
from estimix.mixtures.model.random_effects import covariance_frame
from estimix.mixtures.predict.new_groups import GroupReader, Measured
from estimix.mixtures.predict.new_rows import check_row_options
from estimix.report.table import Column, Table

NO_EFFECTS = "The model has no random effects. Fit it with group= and random=."


class Classes(NamedTuple):
    """By assigned class: the units, which are whole numbers unless weighted, and their mean membership."""

    sizes: np.ndarray
    membership: Floats
    entropy: float


class ClassReports:
    """A unit is a group under ``group=``, and otherwise a row. It is assigned to its likeliest component."""

    model: Any
    k: int

    def _unit_membership(self) -> Floats:
        """Components x units."""
        raise NotImplementedError

    def _unit_weights(self) -> Floats | None:
        raise NotImplementedError

    def _every_table(self) -> Floats:
        """The estimates' table, or each draw's."""
        raise NotImplementedError

    def _effect_moments(self) -> tuple[Floats, Floats]:
        """The random effects' means and variances, groups x columns."""
        raise NotImplementedError

    def _reader(self) -> GroupReader:
        raise NotImplementedError

    def _new_membership(self, measured: Measured) -> Floats:
        raise NotImplementedError

    def _new_logliks(self, measured: Measured) -> Floats:
        raise NotImplementedError

    @property
    def group_membership(self) -> pd.DataFrame:
        """The probability that each group belongs to each component, given its responses, groups x k."""
        labels = self._group_labels("group_membership")
        return pd.DataFrame(self._unit_membership().copy().T, labels, copy=False)

    @property
    def group_labels(self) -> pd.Series:
        """Each group's most probable component."""
        labels = self._group_labels("group_labels")
        return pd.Series(self._unit_membership().argmax(axis=0), labels, name="component", copy=False)

    @property
    def class_sizes(self) -> pd.Series:
        """How many groups, or else observations, are assigned to each component. Weights count."""
        return pd.Series(self._classes.sizes, pd.RangeIndex(self.k, name="assigned"), name="size", copy=True)

    @property
    def classification(self) -> pd.DataFrame:
        """The mean membership of each component, in columns, among those assigned to each, in rows."""
        return pd.DataFrame(self._classes.membership, pd.RangeIndex(self.k, name="assigned"), copy=True)

    @property
    def entropy(self) -> float:
        """One less the mean entropy of membership over log k: 1 if classes are certain, 0 at worst."""
        return 1.0 if self.k == 1 else self._classes.entropy

    @cached_property
    def _classes(self) -> Classes:
        membership, weights = self._unit_membership(), self._unit_weights()
        assigned = membership.argmax(axis=0)
        weighted = membership if weights is None else membership * weights
        sums = np.array([np.bincount(assigned, each, self.k) for each in weighted]).T
        doubt = np.average(special.entr(membership).sum(axis=0), weights=weights)
        with np.errstate(invalid="ignore"):
            means = sums / sums.sum(axis=1)[:, None]
        entropy = 1.0 if self.k == 1 else float(1 - doubt / np.log(self.k))
        return Classes(np.bincount(assigned, weights, self.k), means, entropy)

    @property
    def random_covariance(self) -> pd.DataFrame:
        """The covariance matrix of the random effects, or its posterior mean."""
        layout = self.model.layout
        if not layout.effects:
            raise AttributeError(NO_EFFECTS)
        return covariance_frame(self._every_table()[:, 0, layout.span["random"]], layout.effects)

    @property
    def random_effects(self) -> pd.DataFrame:
        """The mean of each group's effects given its responses, averaged over its membership."""
        return self._by_effect(0)

    @property
    def random_effects_sd(self) -> pd.DataFrame:
        """The standard deviations of each group's effects, given its responses."""
        return np.sqrt(self._by_effect(1))

    @refusing_overflow
    def classify(self, new: Any, y: Any = None, **parts: Any) -> pd.DataFrame:
        """The probability that each new group belongs to each component, given its measurements.

        Parameters
        ----------
        new : frame, dict or matrix
            Rows like the data, with the group's column and the response. That is NaN where it has not been
            measured, and a group with no measurement gets the proportions of its gate.
        y : vector, optional
            The response, if ``new`` does not hold it.
        **parts
            As for ``predict``.

        Returns
        -------
        pandas.DataFrame
            Groups x k, indexed by the groups' labels.
        """
        measured = self._measured(new, y, parts)
        return pd.DataFrame(self._new_membership(measured).T, measured.groups.labels, copy=False)

    @refusing_overflow
    def group_loglik(self, new: Any, y: Any = None, **parts: Any) -> pd.Series:
        """The log-density of each group's measurements together. A posterior averages it before the log.

        Parameters
        ----------
        new, y, **parts
            As for `classify`.

        Returns
        -------
        pandas.Series
            Indexed by the groups' labels. On held-out groups, its sum is their log-likelihood.
        """
        measured = self._measured(new, y, parts)
        return pd.Series(self._new_logliks(measured), measured.groups.labels, name="loglik", copy=False)

    def _measured(self, new: Any, y: Any, parts: Mapping[str, Any]) -> Measured:
        check_row_options(new, parts)
        return self._reader().measured(new, y, parts)

    def _group_labels(self, what: str) -> pd.Index:
        if (groups := self.model.source.groups) is None:
            raise AttributeError(f"{what} is for a model that was fitted with group=.")
        # A bare number could pass for one of the data's labels.
        return "drawn " + groups.labels.astype(str) if groups.are_drawn else groups.labels.view()

    def _by_effect(self, moment: int) -> pd.DataFrame:
        if (encoder := self.model.source.encoders.get("random")) is None:
            raise AttributeError(NO_EFFECTS)
        values, labels = self._effect_moments()[moment], self._group_labels("random_effects")
        return pd.DataFrame(values, labels, list(encoder.names), copy=True)

    def _class_tables(self) -> list[Table]:
        """For the summary of several classes of groups."""
        if self.k == 1 or self.model.source.groups is None:
            return []
        sizes, means = self.class_sizes, self.classification
        columns = {
            "size": Column(sizes, "Groups", int(sizes.dtype.kind == "f")),
            "share": Column(sizes / sizes.sum(), "Share", 3),
            **{str(j): Column(means[j], f"P({j})", 3) for j in range(self.k)},
        }
        heading = f"Mean membership by assigned class (entropy {self.entropy:.3f})"
        return [Table([f"component {j}" for j in range(self.k)], columns, heading=heading)]
