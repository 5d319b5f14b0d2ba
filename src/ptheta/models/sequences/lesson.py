"""What a model of sequences is given to learn from."""

from typing import NamedTuple

from ptheta.core.arrays import Floats
from ptheta.data.schema import Schema
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.models.sequences.excerpt import WholeSequences
from ptheta.models.sequences.steps import Steps


class Lesson(NamedTuple):
    """Training data without its sequences of zero weight. `table` has only the columns to learn.

    With a `whole`, these stand for it, and `shown` has those columns of its excerpt.
    """

    sequences: Sequences
    table: Table
    kinds: dict[Name, str]
    weights: Floats | None
    whole: WholeSequences | None = None
    shown: Table | None = None

    def steps(self, schema: Schema) -> Steps:
        values = schema.pooled(schema.read(self.table, range(len(schema.columns))))
        return Steps(
            [self.sequences.in_order(own) for own in values], self.sequences.bounds, self.weights
        )
