"""Which images have given attributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Bools
from ptheta.core.errors import ConditionError
from ptheta.core.progress import muted
from ptheta.data.conditions import Between, resolve
from ptheta.data.inference import infer_schema
from ptheta.data.schema import Schema, Values, find_column
from ptheta.data.storage import Name
from ptheta.data.table import Table


def whole_schema(attributes: pd.DataFrame) -> tuple[Schema, Values]:
    """One that hides no level, as it is never stored."""
    if not attributes.shape[1]:
        raise ConditionError("These images have no attributes. Give some with attributes=.")
    kinds = {"i": "integer", "u": "integer", "f": "real", "M": "date"}
    types = {name: kinds.get(cells.dtype.kind, "categorical") for name, cells in attributes.items()}
    with muted():
        return infer_schema(Table.of(attributes), types, None)


def matches(attributes: pd.DataFrame, given: Mapping[Name, Any]) -> Bools:
    """At least one does, or the error names the fewest conditions that exclude each other."""
    if not isinstance(given, Mapping):
        raise ConditionError('Give the conditions as a mapping, such as {"glasses": True}.')
    masks = {}
    for name, condition in given.items():
        names = list(attributes)
        chosen = [find_column(name, names, ConditionError)] if names else []
        schema, (values,) = whole_schema(attributes.iloc[:, chosen])
        is_minus = attributes.dtypes.iloc[chosen[0]].kind == "b" and str(condition) == "-1"
        low, high = resolve({name: False if is_minus else condition}, schema)[0].T
        inside = (low <= values[:, None]) & (values[:, None] <= high)
        masks[described({name: condition})] = inside.any(axis=1)
    matched = np.all([np.ones(len(attributes), bool), *masks.values()], axis=0)
    if matched.any():
        return matched
    for text in list(masks):
        rest = {other: mask for other, mask in masks.items() if other != text}
        masks = rest if rest and not np.all(list(rest.values()), axis=0).any() else masks
    if len(masks) == 1:
        raise ConditionError(f"No image has {next(iter(masks))}.")
    shown = " and ".join(f"{text} ({mask.sum():,} images)" for text, mask in masks.items())
    raise ConditionError(
        f"No image matches: {shown} exclude each other. PixelGaussian can still draw that."
    )


def described(given: Mapping[Name, Any]) -> str:
    """Conditions as the shell writes them."""

    def shown(value: Any) -> str:
        if isinstance(value, Between):
            return "..".join("" if end is None else str(end) for end in (value.low, value.high))
        return ",".join(map(shown, value)) if isinstance(value, list | tuple | set) else str(value)

    return ", ".join(f"{name}={shown(value)}" for name, value in given.items())
