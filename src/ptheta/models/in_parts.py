"""What any model does with data in parts: the same as with the whole, to each part."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import muted
from ptheta.core.settings import Seed, generator, given_weights
from ptheta.data.parts.excerpt import weights_in
from ptheta.data.parts.on_dask import DaskParts, is_in_parts
from ptheta.data.parts.parts import Parts
from ptheta.data.table import Table

BY_PARTS = ("score_samples", "impute", "predict", "predict_proba", "transform")


def stream_of(seed: int, number: int) -> np.random.Generator:
    """Each part has its own, so results do not depend on who works on which."""
    return np.random.default_rng([seed, number])


def _applied(
    model: Any, name: str, arguments: Any, options: dict[str, Any], part: Any, number: int
) -> Any:
    if name == "impute":
        options = options | {"random_state": stream_of(options["random_state"], number)}
    with muted(number > 0):
        return getattr(model, name)(part, *arguments, **options)


def applied(model: Any, name: str, parts: Parts, *arguments: Any, **options: Any) -> Parts:
    model._require_fitted()
    if name == "impute":
        if is_in_parts(mask := options.get("mask")) or (
            mask is not None and model.data_kind_ != "images"
        ):
            raise SettingError("Data in parts takes no mask. Empty those cells first.")
        options["random_state"] = int(generator(options.get("random_state")).integers(2**62))
    # The work is done later, when the model may have been fitted again.
    return parts.map_numbered(partial(_applied, copy.copy(model), name, arguments, options))


def _sums(mark: Callable[[Any], Floats], weight: str | None, part: Any) -> Floats:
    marks = mark(part)
    weights = np.ones(len(marks)) if weight is None else weights_in(Table.of(part), weight)
    if weights.any():
        given_weights(weights, len(marks))
    counted = (weights > 0) & ~np.isnan(marks)
    return np.array([weights[counted] @ marks[counted], weights[counted].sum()])


def totals(parts: Parts, mark: Callable[[Any], Floats], weight: str | None) -> tuple[float, float]:
    """The sum of each example's mark, weighted by a column, and the sum of the weights.

    A mark of NaN does not count.
    """
    total, count = parts.map(partial(_sums, mark, weight)).reduce(np.add)
    if not count:
        raise DataError("There are no rows to score, or none with a label.")
    return float(total), float(count)


def by_parts(method: Callable[..., Any]) -> Callable[..., Any]:
    """Dask gets a Dask collection back. From files, numbers come at once and data in parts."""

    @wraps(method)
    def either(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if (parts := self._in_parts(X)) is None:
            return method(self, X, *arguments, **options)
        results = applied(self, method.__name__, parts, *arguments, **options)
        if isinstance(results, DaskParts):
            return results.presented()
        return results if method.__name__ == "impute" else results.collect()

    return either


def _sampled(model: Any, seed: int, options: dict[str, Any], span: range, number: int) -> Any:
    with muted(number > 0):
        return model._numbering_from(span.start).sample(
            len(span), random_state=stream_of(seed, number), **options
        )


def sampled(model: Any, n: int, size: int, random_state: Seed, options: dict[str, Any]) -> Parts:
    pieces = [partial(range, first, min(first + size, n)) for first in range(0, max(n, 1), size)]
    seed = int(generator(random_state).integers(2**62))
    stage = partial(_sampled, copy.copy(model), seed, options)
    return Parts(pieces, [None] * len(pieces)).map_numbered(stage)
