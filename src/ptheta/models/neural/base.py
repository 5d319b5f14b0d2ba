"""What every neural model of tables does around its network."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ptheta.core.arrays import Array, Floats, scratch
from ptheta.core.optional import require_torch
from ptheta.core.progress import task
from ptheta.data.gaps import fit_gaps
from ptheta.data.inference import infer_schema
from ptheta.data.parts.parts import drawn_rows, shares_of
from ptheta.data.scale_inference import MANY_HEAPS, Heaping
from ptheta.data.schema import Schema, Values
from ptheta.data.table import Table
from ptheta.fitting.plan import History
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.contract import or_images
from ptheta.models.image_model import ImageModel
from ptheta.models.neural.gradient import GradientModel, Usual, Weights
from ptheta.models.table_model import TableModel

if TYPE_CHECKING:
    from ptheta.fitting.objective import Objective

# For a run that a time budget ends.
_MOST_ROWS = 2 * 10**7
# Up to this many rows are scored in double precision, which costs little there.
_FEW_ROWS = 256


def _some_values(
    schema: Schema, counts: list[int], part: tuple[Table, Floats | None], number: int
) -> tuple[Values, Floats | None]:
    table, weights = part
    rows = drawn_rows(table.n_rows, counts[number], number)
    return schema.training_values(Table(table.take(rows))), None if weights is None else weights[
        rows
    ]


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralModel(GradientModel, TableModel, ImageModel):
    """A network of tables, which also takes images. The arguments are those of `GradientModel`."""

    _heaping: ClassVar[Heaping] = MANY_HEAPS

    @staticmethod
    @abstractmethod
    def _build(layout: Any, rng: np.random.Generator) -> Any:
        """The network of a layout, with random weights."""

    def _network(self, is_precise: bool = False) -> Any:
        return self.weights_.network(self._build, is_precise)

    def _network_for(self, n_rows: int) -> Any:
        return self._network(is_precise=n_rows <= _FEW_ROWS)

    @abstractmethod
    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        """Set `weights_`, `history_` and the family's own attributes, once nothing can fail."""

    if TYPE_CHECKING:
        # Fitted attributes, which would otherwise be taken for arguments.
        weights_: Weights = Weights(None, {})
        history_: History = History()

    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        require_torch(type(self).__name__)
        schema, values = infer_schema(table, self.column_types, weights, self._heaping)
        gaps = fit_gaps(schema, values, weights)
        self._beyond = table.whole and (table.whole, schema)
        try:
            with torch_mode(inference=False):
                self._learn_values(schema, values, weights, rng)
        finally:
            del self._beyond
        self.schema_, self.gaps_ = schema, gaps

    def _train_rows(
        self,
        objective: "Objective | None",
        matrix: Array,
        encode: Callable[[Values], Array],
        weights: Floats | None,
        usual: Usual,
        rng: np.random.Generator,
    ) -> tuple[History, Array]:
        """The history and the validation rows. `encode` is what made the matrix.

        Of a table in parts, as many rows are drawn as the steps will take, and none comes twice.
        """
        if self._beyond:
            whole, schema = self._beyond
            plan = self._plan(usual, whole.n_rows)
            wanted = (
                plan.steps * plan.batch_size + plan.most_validation_rows
                if plan.steps
                else _MOST_ROWS
            )
            counts = shares_of(whole.sizes, max(wanted, len(matrix)))
            matrix, filled = scratch((sum(counts), matrix.shape[1]), matrix.dtype), 0
            weights = None if weights is None else np.empty(len(matrix))
            with task("Preparing the rows", len(matrix)) as advance:
                for values, own in whole.parts.map_numbered(partial(_some_values, schema, counts)):
                    if len(values[0]):
                        at = slice(filled, filled := filled + len(values[0]))
                        matrix[at] = encode(values)
                        if weights is not None:
                            weights[at] = own
                        advance(len(values[0]))
        history, held_out = self._train(objective, matrix, weights, usual, rng)
        return history, matrix[held_out]

    def _completed(self, values: Values) -> Values:
        """The values with each gap at its best guess."""
        pairs = zip(values, self._guess_gaps(values), strict=True)
        return [np.where(np.isnan(own), guess, own) for own, guess in pairs]

    @property
    @or_images
    def n_parameters_(self) -> int:
        self._require_fitted()
        return sum(array.size for array in self.weights_.arrays.values())
