"""Dataclasses as JSON beside named arrays: the content of a model file.

A class joins with `@stored("tag")`. Its tag and its constructor's fields are part of the file
format, so changing them needs a new format version and a migration.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ptheta.core.arrays import Array
from ptheta.core.errors import first_line

Class = TypeVar("Class", bound=type)

_class_of: dict[str, type] = {}
_tag_of: dict[type, str] = {}


def stored(tag: str) -> Callable[[Class], Class]:
    def register(cls: Class) -> Class:
        _class_of[tag], _tag_of[cls] = cls, tag
        return cls

    return register


def to_json(value: Any, arrays: dict[str, Array]) -> Any:
    """A JSON tree for `value`. Its arrays are added to `arrays` and named in the tree."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if isinstance(value, list):
        return [item if type(item) is str else to_json(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": to_json(list(value), arrays)}
    if isinstance(value, frozenset):
        return {"set": to_json(sorted(value), arrays)}
    if isinstance(value, dict):
        return {"pairs": [to_json(list(pair), arrays) for pair in value.items()]}
    names = [field.name for field in dataclasses.fields(value) if field.init]
    fields = {name: to_json(getattr(value, name), arrays) for name in names}
    return {"record": _tag_of[type(value)], "fields": fields}


def from_json(tree: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `to_json`. It builds only classes that were registered.

    A tree that no release wrote raises a ValueError, a TypeError or a LookupError.
    """
    try:
        return _built(tree, arrays)
    except (ArithmeticError, RecursionError) as error:
        raise ValueError(first_line(error)) from error


def _built(tree: Any, arrays: dict[str, Array]) -> Any:
    match tree:
        case list():
            return [item if type(item) is str else _built(item, arrays) for item in tree]
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(_built(items, arrays))
        case {"set": items}:
            return frozenset(_built(items, arrays))
        case {"pairs": pairs}:
            return dict(_built(pairs, arrays))
        case {"record": tag, "fields": fields}:
            return _class_of[tag](**{name: _built(item, arrays) for name, item in fields.items()})
    return tree
