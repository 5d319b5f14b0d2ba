"""What every classifier does: it is a model of a table, one of whose columns is the label."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import logsumexp
from sklearn.base import ClassifierMixin

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.settings import check_weights, generator
from ptheta.data.columns import Levels
from ptheta.data.conditions import Allowed
from ptheta.data.gaps import Gaps, fit_gaps
from ptheta.data.inference import ColumnTypes
from ptheta.data.parts.excerpt import counted_in_all
from ptheta.data.parts.on_dask import is_dask, with_columns
from ptheta.data.schema import Schema, Values, find_column, take_rows
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.distributions.product import Product
from ptheta.models.classifiers import labels
from ptheta.models.classifiers.examples import Examples, examples_in
from ptheta.models.conditional import Conditional
from ptheta.models.features import Features
from ptheta.models.in_parts import totals
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.table_model import TableModel
from ptheta.models.training_table import in_memory, levels_among

# Called with some rows and their log p(x, y) as a component matrix, which it may overwrite. The
# rows' own terms, which no class changes, may be left out.
Visit = Callable[[slice, Floats], None]


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why each row's `predicted` class beat the runner-up, `against`. All are log odds, in nats.

    `evidence` has a column for each of X: how far the log odds fall when that cell is hidden. For
    naive Bayes, `prior` and a row's evidence add up to its `log_odds`. For words, the evidence is
    against the word not occurring, and `prior` is the log odds of an empty document.
    """

    predicted: Array
    against: Array
    log_odds: Floats
    prior: Floats
    evidence: Any

    def __repr__(self) -> str:
        names = "predicted", "against", "log_odds", "prior"
        frame = pd.DataFrame({name: getattr(self, name) for name in names})
        if isinstance(self.evidence, pd.DataFrame):
            frame = pd.concat([frame.set_axis(self.evidence.index), self.evidence], axis=1)
        return repr(frame.round(2))


class Classifier(ClassifierMixin, TableModel):
    """`target_` names the label among the columns of `schema_`."""

    target: Name
    column_types: ColumnTypes
    priors: labels.Priors
    target_: Name
    class_prior_: Floats
    takes_target_column_: bool

    @abstractmethod
    def _learn_examples(self, examples: Examples, rng: np.random.Generator) -> None:
        """Call `_adopt_label`, and set `gaps_` and the parameters."""

    @abstractmethod
    def _visit(self, features: Any, visit: Visit) -> None: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn p(x, y). `y` is the labels, or the name of the column of X that holds them.

        A row whose label is a gap has no label.
        """
        is_beside = is_dask(y)
        if is_beside:
            name = (
                y.name
                if isinstance(getattr(y, "name", 0), str) and hasattr(X, "columns")
                else "label"
            )
            X, (y,) = with_columns(X, {name: y})
        label = self.target if y is None else y if isinstance(y, str | Integral) else None
        X, sample_weight = in_memory(X, sample_weight, [*levels_among(self.column_types), label])
        examples = self._examples(X, y, sample_weight)
        examples.require_labels()
        examples = examples._replace(is_inside=examples.is_inside and not is_beside)
        with counted_in_all(X):
            self._learn_examples(examples, generator(self.random_state))
        return self

    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        self._learn_examples(self._examples(table, None, weights), rng)

    def _rows(self, X: Any) -> Any:
        table = Table.of(X)
        table.require_cells()
        return table

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        return examples_in(
            self._rows(X), y, sample_weight, self.target, self.column_types, type(self).__name__
        )

    def _adopt_label(self, features: Schema, examples: Examples, counts: Floats) -> None:
        self.class_prior_ = labels.class_priors(self.priors, examples.label, counts)
        position = min(examples.position, len(features.columns))
        self.schema_ = features.inserted(position, examples.label)
        self.target_, self.takes_target_column_ = self.schema_.names[position], examples.is_inside

    def _fit_gaps(self, features: Features, classes: Ints, weights: Floats | None) -> Gaps:
        """From the labelled rows, so that every sample has a label."""
        if not features.with_gaps:
            return Gaps({}, {})
        known = classes >= 0
        values = take_rows(self._with_label(features.pooled, classes), known)
        return fit_gaps(self.schema_, values, None if weights is None else weights[known])

    @property
    def _position(self) -> int:
        return self.schema_.names.index(self.target_)

    @property
    def _label(self) -> Levels:
        label = self.schema_.columns[self._position]
        assert isinstance(label, Levels)
        return label

    def _own_label(self) -> Name:
        return self.target_

    def _without_label(self, items: Sequence[Any]) -> list[Any]:
        return [*items[: self._position], *items[self._position + 1 :]]

    def _with_label(self, items: Sequence[Any], label: Any) -> list[Any]:
        return [*items[: self._position], label, *items[self._position :]]

    @property
    def _feature_schema(self) -> Schema:
        return self.schema_.select(self._without_label(range(len(self.schema_.names))))

    @property
    def classes_(self) -> Array:
        self._require_fitted()
        return labels.class_names(self._label)

    @property
    def n_features_in_(self) -> int:
        self._require_fitted()
        return len(self.schema_.names) - (not self.takes_target_column_)

    @property
    def feature_names_in_(self) -> Array:
        names = super().feature_names_in_
        return names if self.takes_target_column_ else np.delete(names, self._position)

    def _locate(self, table: Table, optional: Sequence[int] = ()) -> list[int | None]:
        """The label may be absent."""
        owner, position = type(self).__name__, self._position
        if "numpy" not in (table.container, self.schema_.container):
            return self.schema_.locate(table, owner, [*optional, position])
        if len(table.names) == len(self.schema_.names) or (optional and table.container != "numpy"):
            return self.schema_.locate(table, owner, optional)
        return self._with_label(self._feature_schema.locate(table, owner), None)

    def _features(self, X: Any) -> Any:
        self._require_fitted()
        table, schema = Table.of(X), self._feature_schema
        if table.container == "numpy" and not self.takes_target_column_:
            return Features(schema, table, schema.locate(table, type(self).__name__))
        return Features(schema, table, self._without_label(self._locate(table)))

    def _by_row(self, X: Any, shape: tuple[int, ...], use: Callable[[Floats, int], Array]) -> Array:
        features = self._features(X)
        result = np.empty((features.n_rows, *shape), float if shape else np.intp)

        def visit(rows: slice, log_joint: Floats) -> None:
            n_rows = rows.stop - rows.start
            # A row that no class can produce says nothing about which one did.
            if (impossible := log_joint[:, :n_rows].max(axis=0) == -np.inf).any():
                log_joint[:, :n_rows][:, impossible] = self._log_prior[:, None]
            result[rows] = use(log_joint, n_rows)

        self._visit(features, visit)
        return result

    @property
    def _log_prior(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    @property
    def _log_blank(self) -> Floats:
        """log p(x, y) of a row that shows nothing."""
        return self._log_prior

    def predict(self, X: Any) -> Array:
        """The most probable class of each row. A column of labels in X is ignored."""
        return self.classes_[self._by_row(X, (), lambda joint, n: joint[:, :n].argmax(axis=0))]

    def predict_proba(self, X: Any) -> Floats:
        """(n, classes), in the order of `classes_`."""
        even = MixtureDensity(np.ones(len(self.classes_)), Product(None, None, None))
        return self._by_row(X, even.weights.shape, lambda joint, n: even.posterior(joint, n)[0].T)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, also where that is too small for a double."""
        return self._by_row(X, self.classes_.shape, lambda joint, n: _normalised(joint[:, :n]).T)

    def _given_labels(self, X: Any, y: Any, n_rows: int) -> Array:
        """As values: from y, or else from X, or else gaps."""
        if y is not None and not isinstance(y, str):
            return self._label.read(labels.label_table(y, n_rows).column(0))
        table = None if scipy.sparse.issparse(X) else Table.of(X)
        at = None if table is None else self._label_in(table, y)
        if table is None or at is None:
            return np.full(n_rows, np.nan)
        return self._label.read(table.column(at))

    def _label_in(self, table: Table, name: Name) -> int | None:
        return (
            self._locate(table)[self._position] if name is None else find_column(name, table.names)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label, in `y` or else in X."""
        self._require_fitted()
        mark = partial(self._hits, y=y)
        if is_dask(y):
            X, (name,) = with_columns(X, {"(label)": y})
            mark, y = partial(self._hits_beside, name), None
        if (parts := self._in_parts(X)) is not None and isinstance(y, str | None):
            right, count = totals(parts, mark, sample_weight)
            return right / count
        hits = self._hits(X, y)
        known, weights = ~np.isnan(hits), check_weights(sample_weight, len(hits))
        if not known.any():
            raise DataError("A classifier's score is its accuracy, so it needs labels. Give y.")
        return float(np.average(hits == 1, weights=known * (1 if weights is None else weights)))

    def _hits_beside(self, name: Name, part: Any) -> Floats:
        table = Table.of(part)
        at = find_column(name, table.names)
        truth = table.only(at).source
        return self._hits(table.without(at), truth[:, 0] if table.container == "numpy" else truth)

    def _hits(self, X: Any, y: Any = None) -> Floats:
        """1 where a row's label is predicted, 0 where not, and NaN where it has none."""
        predicted = self._by_row(X, (), lambda joint, n: joint[:, :n].argmax(axis=0))
        truth = self._given_labels(X, y, len(predicted))
        return np.where(np.isnan(truth), np.nan, predicted == truth)

    def score_samples(self, X: Any, y: Any = None) -> Floats:
        """log p(x, y) where a row has a label, in `y` or else in X; otherwise log p(x)."""
        values = self._values(X)
        if y is not None:
            values[self._position] = self._given_labels(X, y, len(values[0]))
        return self._log_prob(values)

    def predict_joint_log_proba(self, X: Any) -> Floats:
        """(n, classes): log p(x, y) for each class y."""
        log_proba = self.predict_log_proba(X)
        return log_proba + self.score_samples(X, np.full(len(log_proba), np.nan))[:, None]

    def explain_prediction(self, X: Any) -> Explanation:
        """What each cell adds to the odds of its row's predicted class over the runner-up."""
        log_proba, classes = self.predict_log_proba(X), self.classes_
        if len(classes) < 2:
            raise DataError("There is only one class, so no column tells classes apart.")
        first, second = np.argsort(-log_proba, axis=1, kind="stable")[:, :2].T
        return Explanation(
            classes[first],
            classes[second],
            odds_between(log_proba, first, second),
            odds_between(np.broadcast_to(self._log_blank, log_proba.shape), first, second),
            self._evidence(self._features(X), first, second),
        )

    def _evidence(self, features: Any, first: Ints, second: Ints) -> Any:
        table = features.table
        return pd.DataFrame(
            dict(
                zip(features.schema.names, self._column_odds(features, first, second), strict=True)
            ),
            index=table.source.index if table.container == "pandas" else None,
        )

    def _column_odds(self, features: Features, first: Ints, second: Ints) -> list[Floats]:
        def odds(own: Features) -> Floats:
            log_joint = np.empty((features.n_rows, len(self.class_prior_)))

            def visit(rows: slice, block: Floats) -> None:
                log_joint[rows] = block[:, : rows.stop - rows.start].T

            self._visit(own, visit)
            return odds_between(log_joint, first, second)

        whole = odds(features)
        with np.errstate(invalid="ignore"):
            drops = [whole - odds(features.hiding(j)) for j in range(len(features.values))]
        return [np.where(np.isnan(drop), 0.0, drop) for drop in drops]

    def headline(self) -> str:
        name, facts = super().headline().split(": ", 1)
        return f"{name}: {len(self.classes_)} classes of {self.target_!r}, {facts}"


class OverJoint(Classifier):
    """A classifier that samples, scores and fills in through another model of the whole table."""

    @property
    @abstractmethod
    def _joint(self) -> TableModel: ...

    def _log_prob(self, values: Values) -> Floats:
        return self._joint._log_prob(values)

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        return self._joint._draw(n, rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        return self._joint._draw_allowed(allowed, n, rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        return self._joint._draw_gaps(values, rng)

    def _guess_gaps(self, values: Values) -> Values:
        return self._joint._guess_gaps(values)

    def _conditional(self, values: Values, column: int) -> Conditional:
        return self._joint._conditional(values, column)

    def _log_cells_given_the_rest(self, values: Values) -> Floats:
        return self._joint._log_cells_given_the_rest(values)


def odds_between(log_joint: Floats, first: Ints, second: Ints) -> Floats:
    """From (n, classes): each row's log odds of one class over another. 0 if neither can be."""
    rows = np.arange(len(first))
    above, below = log_joint[rows, first], log_joint[rows, second]
    return np.subtract(above, below, where=above != below, out=np.zeros(len(rows)))


def _normalised(log_joint: Floats) -> Floats:
    shifted = log_joint - log_joint.max(axis=0)
    return shifted - logsumexp(shifted, axis=0)
