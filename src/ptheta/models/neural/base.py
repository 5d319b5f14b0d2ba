"""What every neural model of tables does around its network."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.optional import require_torch
from ptheta.data.gaps import fit_gaps
from ptheta.data.inference import infer_schema
from ptheta.data.scale_inference import MANY_HEAPS, Heaping
from ptheta.data.schema import Schema, Values
from ptheta.data.table import Table
from ptheta.fitting.plan import History
from ptheta.models.contract import or_images
from ptheta.models.image_model import ImageModel
from ptheta.models.neural.gradient import GradientModel, Weights
from ptheta.models.table_model import TableModel


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralModel(GradientModel, TableModel, ImageModel):
    """A network of tables, which also takes images. The arguments are those of `GradientModel`."""

    _heaping: ClassVar[Heaping] = MANY_HEAPS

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
        self._learn_values(schema, values, weights, rng)
        self.schema_, self.gaps_ = schema, gaps

    def _completed(self, values: Values) -> Values:
        """The values with each gap at its best guess."""
        pairs = zip(values, self._guess_gaps(values), strict=True)
        return [np.where(np.isnan(own), guess, own) for own, guess in pairs]

    @property
    @or_images
    def n_parameters_(self) -> int:
        self._require_fitted()
        return sum(array.size for array in self.weights_.arrays.values())
