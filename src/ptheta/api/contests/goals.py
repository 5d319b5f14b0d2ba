"""What a contest asks of its candidates: to predict whole rows, or one column's label."""

import warnings
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from ptheta.api.catalogue import for_target
from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.progress import muted
from ptheta.data.columns import Levels, Numbers
from ptheta.data.inference import infer_schema
from ptheta.data.schema import find_column
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.models.classifiers import labels
from ptheta.models.classifiers.base import Classifier
from ptheta.models.classifiers.naive_bayes import NaiveBayes
from ptheta.models.mixtures.mixture import Independent, Mixture
from ptheta.models.table_model import TableModel

# As in the usual log loss, so that one confident error is finite.
_LEAST_PROBABILITY = 1e-15


class Marks(NamedTuple):
    """Each held-out row's log probability and, for a label, whether it was predicted."""

    scores: Floats
    hits: Floats


class Goal(ABC):
    judged_rows: Ints
    n_judged_columns: int
    # The nats that a candidate may lag by, beyond chance, and still stay in the contest.
    margin = 0.02

    def __init__(self, table: Table, kinds: dict[Name, str], weights: Floats | None) -> None:
        self._table = table
        with muted():
            self.schema, self._values = infer_schema(table, kinds, weights)

    @abstractmethod
    def admits(self, family: type[TableModel]) -> bool:
        """Whether the family competes without being asked for."""

    @abstractmethod
    def entrant(self, model: TableModel) -> TableModel: ...

    @abstractmethod
    def fallback(self) -> TableModel:
        """For a table that is too short for a contest."""

    @abstractmethod
    def marks(self, model: TableModel, rows: Ints) -> Marks: ...


class WholeRows(Goal):
    def __init__(self, table: Table, kinds: dict[Name, str], weights: Floats | None) -> None:
        super().__init__(table, kinds, weights)
        columns = self.schema.columns
        self.judged_rows, self.n_judged_columns = np.arange(table.n_rows), len(columns)
        self._widths = np.array(
            [own.scale.recorded_width if isinstance(own, Numbers) else 1.0 for own in columns]
        )

    def admits(self, family: type[TableModel]) -> bool:
        return not family.abilities.supervised

    def entrant(self, model: TableModel) -> TableModel:
        if isinstance(model, Classifier) and model.target is None:
            raise SettingError(f"{type(model).__name__} is a classifier, so it needs a target.")
        return model

    def fallback(self) -> TableModel:
        return Mixture()

    def marks(self, model: TableModel, rows: Ints) -> Marks:
        return Marks(model._log_recorded(self._table.take(rows), self._widths), np.empty(0))


class Label(Goal):
    n_judged_columns = 1
    # A label costs a fraction of a nat in all.
    margin = 0.002

    def __init__(
        self, table: Table, target: Name, kinds: dict[Name, str], weights: Floats | None
    ) -> None:
        self._position = find_column(target, table.names)
        self._name = table.names[self._position]
        self._label = labels.infer_label(table.only(self._position), self._name)
        super().__init__(table, kinds | {self._name: "categorical"}, weights)
        self._codes = labels.class_codes(self._label, table.column(self._position))
        self.judged_rows = np.flatnonzero(self._codes >= 0)

    def admits(self, family: type[TableModel]) -> bool:
        return family.abilities.columns == "any" and family is not Independent

    def entrant(self, model: TableModel) -> TableModel:
        return for_target(model, self._name)

    def fallback(self) -> TableModel:
        return NaiveBayes()

    def marks(self, model: TableModel, rows: Ints) -> Marks:
        assert isinstance(model, Classifier)
        classes = np.array([self._label.code(level) for level in model._label.levels])
        return self._marks(model.predict_proba(self._table.take(rows)), classes, rows)

    def _marks(self, probabilities: Floats, classes: Ints, rows: Ints) -> Marks:
        """`classes` are the codes of those that the training rows held."""
        is_true = classes == self._codes[rows, None]
        shares = np.maximum((probabilities * is_true).sum(axis=1), _LEAST_PROBABILITY)
        return Marks(np.log(shares), 1.0 * is_true[range(len(rows)), probabilities.argmax(axis=1)])

    def baseline(self, training: Ints, held_out: Ints, weights: Floats | None) -> tuple[Marks, int]:
        """Logistic regression's marks, and its number of parameters."""
        from sklearn.linear_model import LogisticRegression

        training = training[self._codes[training] >= 0]
        classes = np.unique(self._codes[training])
        if len(classes) == 1:
            return self._marks(np.ones((len(held_out), 1)), classes, held_out), 0
        design = self._design(np.r_[training, held_out], len(training))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(max_iter=1000).fit(
                design[: len(training)],
                self._codes[training],
                None if weights is None else weights[training],
            )
        marks = self._marks(model.predict_proba(design[len(training) :]), classes, held_out)
        return marks, model.coef_.size + model.intercept_.size

    def _design(self, rows: Ints, n_training: int) -> scipy.sparse.csr_array:
        """An indicator for each level and for gaps; numbers standardised on the training rows."""
        parts = [scipy.sparse.csr_array((len(rows), 1))]
        for j, column in enumerate(self.schema.columns):
            own = self._values[j][rows].astype(float)
            if isinstance(column, Levels) and j != self._position:
                entries = np.ones(len(rows)), (range(len(rows)), np.fmax(own, -1).astype(int) + 1)
                parts.append(scipy.sparse.csr_array(entries))
            elif isinstance(column, Numbers):
                known = pd.Series(own[:n_training])
                scaled = np.nan_to_num((own - known.mean()) / (known.std() or 1.0))
                with_gaps = [scaled, np.isnan(own)] if known.hasnans else [scaled]
                parts.append(scipy.sparse.csr_array(np.column_stack(with_gaps)))
        return scipy.sparse.hstack(parts[1:] or parts, "csr")


def goal_of(table: Table, target: Name, kinds: dict[Name, str], weights: Floats | None) -> Goal:
    return (
        WholeRows(table, kinds, weights) if target is None else Label(table, target, kinds, weights)
    )
