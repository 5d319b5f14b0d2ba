"""Sequences in parts, none of which is cut between two, and a sample that stands for them."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Array
from ptheta.core.errors import DataError
from ptheta.data.parts.parts import Parts, joined
from ptheta.data.schema import match_name
from ptheta.data.storage import Name


def _before_the_last(by: Name, left: Any, part: Any, is_last: bool) -> tuple[Any, Any]:
    """The last sequence of a part may go on in the next."""
    frame = part if left is None else joined([left, part])
    if is_last or not len(frame) or (at := match_name(by, list(frame.columns))) is None:
        return frame, None
    is_open = frame.iloc[:, at].isin(frame.iloc[-1:, at])
    return frame[~is_open], frame[is_open]


def _hashed_ids(by: Name, frame: Any) -> Array:
    if (at := match_name(by, list(frame.columns))) is None:
        return np.empty(0, np.uint64)
    return pd.util.hash_array(frame.iloc[:, at].drop_duplicates().astype(str).to_numpy(object))


def regrouped(parts: Parts, by: Name) -> Parts:
    """Parts of a long table, each with whole sequences."""
    parts = parts.carried(partial(_before_the_last, by))
    ids = np.concatenate(parts.map(partial(_hashed_ids, by)).listed())
    if len(np.unique(ids)) < len(ids):
        raise DataError(
            f"The rows of one {by!r} are scattered over the parts. Sort the table by it; in Dask, "
            f"df.shuffle({by!r}) will do if a column gives the order."
        )
    return parts
