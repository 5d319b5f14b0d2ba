"""`evaluate`, for each kind of data."""

from typing import Any

from ptheta.api.choosing import refuse_ambiguous
from ptheta.api.evaluation.images import Features, evaluate_images
from ptheta.api.evaluation.sequences import evaluate_sequences
from ptheta.api.evaluation.tables import evaluate_table
from ptheta.api.evaluation.topics import evaluate_topics
from ptheta.core.errors import SettingError, UnsupportedError
from ptheta.core.progress import tell
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.images.images import is_images
from ptheta.data.inference import ColumnTypes
from ptheta.data.parts.excerpt import excerpt
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.models.grammars.pcfg import PCFG
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.topics.lda import LDA


def evaluate(
    real: Any,
    synthetic: Any,
    *,
    holdout: Any = None,
    target: Name = None,
    column_types: ColumnTypes = None,
    features: Features | None = None,
    show_data: bool = False,
    random_state: Seed = None,
) -> Any:
    """Judge synthetic rows against the real rows that their maker was trained on.

    `Sequences` are judged by their windows of a few steps, and drawn over time. Documents
    and a fitted `LDA` give a report on its topics. `Images` are judged by features of their own.

    Args:
        synthetic: a table from any tool; or a fitted model or a leaderboard, which is sampled.
        holdout: real rows that the maker never saw. Without them, a fifth of `real` stands in for
            the baselines, and `nearer_to_training` cannot be measured.
        target: a column to predict with trees trained on the synthetic rows.
        features: for images, a function from an array of them to a row of numbers for each.
        show_data: show the least likely real rows, or real images, in the report.
    """
    model = getattr(synthetic, "best", synthetic)
    if is_images(real) and not isinstance(model, SequenceModel):
        if target is not None or column_types:
            raise SettingError("Images take no target or column_types; every attribute is judged.")
        return evaluate_images(real, synthetic, holdout, features, show_data, random_state)
    if features is not None or is_images(synthetic) or getattr(model, "images_", None):
        raise SettingError("Images, their models and features need real images beside them.")
    if is_in_parts(real) and isinstance(model, LDA | SequenceModel):
        raise UnsupportedError(
            "evaluate takes sequences and documents in memory. Give it a sample."
        )
    if isinstance(model, LDA):
        return evaluate_topics(real, synthetic, holdout, show_data)
    if isinstance(real, Corpus) or isinstance(model, PCFG):
        raise UnsupportedError(
            "Of models of text, evaluate takes a fitted LDA. Judge a PCFG by its score."
        )
    if isinstance(real, Sequences) or isinstance(model, SequenceModel):
        return evaluate_sequences(
            real, synthetic, holdout, target, column_types, show_data, random_state
        )
    refuse_ambiguous(real)
    real, synthetic, holdout = map(_sampled, (real, synthetic, holdout))
    return evaluate_table(real, synthetic, holdout, target, column_types, show_data, random_state)


def _sampled(data: Any) -> Any:
    if not is_in_parts(data):
        return data
    table, sizes, _ = excerpt(parts_of(data))
    if table.n_rows < sum(sizes):
        tell(f"Only {table.n_rows:,} of {sum(sizes):,} rows are compared, so copies may be missed.")
    return table.source
