"""Any model of tables as a classifier, by Bayes' rule."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError
from ptheta.core.settings import Seed
from ptheta.core.threads import row_slices
from ptheta.data.gaps import Gaps
from ptheta.data.inference import ColumnTypes, kinds_by_name
from ptheta.data.schema import Schema, take_rows
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.distributions.bank import component_matrix
from ptheta.models.classifiers import in_parts, labels
from ptheta.models.classifiers.base import OverJoint, Visit
from ptheta.models.classifiers.examples import Examples
from ptheta.models.contract import Abilities, Saved
from ptheta.models.mixtures.mixture import Mixture
from ptheta.models.table_model import TableModel

_BLOCK_ROWS = 2**15


def _with_codes(factors: Floats, examples: Examples) -> tuple[Table, Floats]:
    """The rows with the codes of their classes, and their weights times each class's factor."""
    codes = examples.codes()
    cells = codes.astype(np.min_scalar_type(len(factors)))
    cells = cells if codes.min(initial=0) >= 0 else np.where(codes < 0, np.float32("nan"), cells)
    weights = np.append(factors, 1.0).round(12)[codes] * (
        1 if examples.weights is None else examples.weights
    )
    return examples.rows.inserted(examples.position, examples.label.name, cells), weights


class BayesClassifier(OverJoint):
    """Fits `model` to the columns and the label together, and predicts p(label | the rest).

    Args:
        model: an unfitted model of mixed columns; `Mixture` by default. `model_` is the fitted one.
        priors: as for `NaiveBayes`. Other than "empirical", they reweight the training rows.
        target: the column of X that holds the label, where `fit` gets no y.
    """

    model_: TableModel

    def __init__(
        self,
        model: TableModel | None = None,
        *,
        priors: labels.Priors = "empirical",
        target: Name = None,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.priors = priors
        self.target = target
        self.column_types = column_types
        self.random_state = random_state

    @property
    def _template(self) -> TableModel:
        return Mixture() if self.model is None else self.model

    @property
    def abilities(self) -> Abilities:  # type: ignore[override]
        return replace(self._template.abilities, supervised=True, clusters=False)

    def _learn_examples(self, examples: Examples, rng: np.random.Generator) -> None:
        template = self._template
        abilities = template.abilities if isinstance(template, TableModel) else None
        if not abilities or abilities.columns != "any" or abilities.supervised:
            raise SettingError(
                f"{template!r} cannot learn a label as one of its columns. Use a model such as "
                "Mixture() or NADE()."
            )
        label, position, whole = examples.label, examples.position, examples.whole
        counts = (
            whole.map(in_parts.class_counts).reduce(np.add)
            if whole
            else in_parts.class_counts(examples)
        )
        factors = labels.class_priors(self.priors, label, counts) * counts.sum() / counts
        if not factors.all():
            raise SettingError("Every class needs a prior above 0.")
        table, weights = _with_codes(factors, examples)
        table.whole = whole and examples.extent._replace(
            parts=whole.map(partial(_with_codes, factors))
        )
        model, names = clone(template), [*table.names[:position], *table.names[position + 1 :]]
        kinds = kinds_by_name(table, model.get_params()["column_types"]) | {
            new: examples.kinds[old]
            for old, new in zip(examples.rows.names, names, strict=True)
            if old in examples.kinds
        }
        model.set_params(column_types=kinds | {table.names[position]: "categorical"})
        if self.random_state is not None:
            model.set_params(random_state=int(rng.integers(2**31)))
        model.fit(table, sample_weight=weights)
        others = [j for j in range(len(table.names)) if j != position]
        self._adopt_label(model.schema_.select(others), examples, counts)
        trees = {j: tree for j, tree in model.gaps_.trees.items() if j != position}
        rates = {j: rate for j, rate in model.gaps_.rates.items() if j != position}
        self.model_, self.gaps_ = model, Gaps(trees, rates)

    def _saved(self) -> Saved:
        saved, inner = super()._saved(), self.model_._saved()
        template = self.model and Saved(inner.name, self.model._saved_arguments(), {})
        return Saved(
            saved.name, saved.arguments | {"model": template}, saved.fitted | {"model_": inner}
        )

    @classmethod
    def _restore(cls, saved: Saved) -> Self:
        model = super()._restore(saved)
        template, inner = saved.arguments["model"], saved.fitted["model_"]
        model.model_ = inner.restored()
        model.model = template and type(model.model_)(**template.arguments)
        return model

    @property
    def _joint(self) -> TableModel:
        return self.model_

    def _visit(self, features: Any, visit: Visit) -> None:
        values = self._with_label(features.values, np.full(features.n_rows, np.nan))
        for rows in row_slices(features.n_rows, _BLOCK_ROWS):
            shares = self.model_._conditional(
                take_rows(values, rows), self._position
            ).probabilities()
            log_joint = component_matrix(shares.shape[1], len(shares))
            log_joint[:, : len(shares)] = np.log(np.maximum(shares.T, 1e-300))
            visit(rows, log_joint)

    @property
    def likelihood_kind_(self) -> str | None:
        self._require_fitted()
        return self.model_.likelihood_kind_

    @property
    def n_parameters_(self) -> int:
        self._require_fitted()
        return self.model_.n_parameters_

    def _why_unsuited(self, schema: Schema, n_rows: int) -> str | None:
        return self._template._why_unsuited(schema, n_rows)

    def _is_promising(self, schema: Schema) -> bool:
        return self._template._is_promising(schema)

    def headline(self) -> str:
        return super().headline().replace(":", f" over {type(self.model_).__name__}:", 1)
