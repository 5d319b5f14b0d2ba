"""Input that is probably not what its user meant."""

from collections.abc import Callable, Sized
from functools import wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from ptheta.core.errors import SettingError
from ptheta.core.progress import tell
from ptheta.data.sequences.sequences import Sequences

Method = TypeVar("Method", bound=Callable[..., Any])


def refuses_lengths(method: Method) -> Method:
    """hmmlearn takes the lengths of sequences after X, where here they would pass for y."""

    @wraps(method)
    def checked(self: Any, X: Any, *others: Any, **named: Any) -> Any:
        if "lengths" in named or _are_lengths(others[0] if others else named.get("y"), X):
            raise SettingError(
                f"{method.__name__} takes no lengths. For sequences that lie end to end, give it "
                "ptheta.Sequences(X, lengths=lengths)."
            )
        return method(self, X, *others, **named)

    return cast(Method, checked)


def _are_lengths(y: Any, X: Any) -> bool:
    return (
        isinstance(y, list | tuple | np.ndarray | pd.Series)
        and isinstance(X, Sized)
        and 0 < len(y) < len(X)
        and all(isinstance(own, Integral) for own in y)
        and sum(y) == len(X)
    )


def tell_what_is_odd(X: Any, sequences: Sequences) -> None:
    if isinstance(X, list) and sequences.form.kind == "strings" and len(X) > 2 * len(set(X)) + 5:
        tell(
            "Each string is taken as a sequence of letters. For one sequence of words, give "
            "[words]."
        )
    if (timeline := sequences.form.timeline) and sequences.times is not None:
        rises = np.diff(timeline.counted(sequences.times))[sequences.is_later[1:]]
        if n_long := int((rises > 1.5 * timeline.step).sum()):
            tell(
                f"Column {timeline.column.name!r} has {n_long:,} longer jump(s), but every row "
                "counts as one step. Add empty rows where steps are missing."
            )
