"""Ranking models on held-out data, and fitting the best."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ptheta.api.contests import documents, images, sequences, tables
from ptheta.api.leaderboard import Entry, Leaderboard
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.images.images import Images
from ptheta.data.inference import ColumnTypes
from ptheta.data.parts.on_dask import is_dask
from ptheta.data.parts.parts import Parts
from ptheta.data.sequences.forms import is_frame
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.models.contract import Model
from ptheta.models.sequences.hidden.hmm import HMM
from ptheta.models.topics.lda import LDA

Candidates = Iterable[str | Model | type[Model]] | None


def fit(
    data: Any,
    *,
    target: Name = None,
    sample_weight: Any = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> Any:
    """The family and size that predict held-out data best, fitted on all of it.

    With a `target`, it is the classifier that predicts that column best.
    """
    return rank(
        data, None, target, sample_weight, column_types, random_state, is_thorough=False
    ).best


def compare(
    data: Any,
    models: Candidates = None,
    *,
    target: Name = None,
    sample_weight: Any = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> Leaderboard:
    """Rank models by the bits they need for a held-out row, step, word or image, as recorded.

    `models` are names, classes or unfitted models; by default, every one that suits the data.
    With a `target`, they are ranked by their log loss on that column, beside logistic regression.
    """
    return rank(data, models, target, sample_weight, column_types, random_state, is_thorough=True)


def rank(
    data: Any,
    models: Candidates,
    target: Name,
    sample_weight: Any,
    column_types: ColumnTypes,
    random_state: Seed,
    is_thorough: bool,
) -> Leaderboard:
    refuse_ambiguous(data)
    if isinstance(data, Parts) and data.kind:
        if is_thorough:
            raise UnsupportedError(
                f"compare takes {data.kind} in memory. Give it a sample of them."
            )
        only = LDA() if data.kind == "documents" else HMM(column_types=column_types)
        best = only.set_params(random_state=random_state).fit(data, target, sample_weight)
        return Leaderboard((Entry(type(best).__name__),), best)
    contests = {Sequences: sequences, Corpus: documents, Images: images}
    contest = next((own for kind, own in contests.items() if isinstance(data, kind)), tables)
    return contest.rank_models(
        data, models, target, sample_weight, column_types, random_state, is_thorough
    )


def refuse_ambiguous(data: Any) -> None:
    """A list of equally long lists, or of mappings, is rows; other lists need a wrapper."""
    if (isinstance(data, np.ndarray) or is_dask(data)) and getattr(data, "ndim", 0) > 2:
        raise DataError(
            f"An array of shape {data.shape} is ambiguous. Use ptheta.Images(array) or "
            "ptheta.Sequences(array)."
        )
    if not (isinstance(data, list | tuple) and data):
        return
    first = data[0]
    if isinstance(first, list | tuple | np.ndarray):
        is_rows = len({len(own) if hasattr(own, "__len__") else -1 for own in data}) == 1
        is_rows = is_rows and not (len(first) and np.ndim(first[0]))
    else:
        is_rows = not isinstance(first, str) and (isinstance(first, dict) or not is_frame(first))
    if not is_rows:
        raise DataError(
            "This list is ambiguous. For sequences use ptheta.Sequences(the_list), for documents "
            "ptheta.Corpus(the_list), for images ptheta.Images(the_list), and for one column of a "
            "table {'name': the_list}. The rows of a table must be equally long."
        )
