"""How large a network may be. Each layout checks itself, before any weight is made."""

import itertools
from collections.abc import Iterable
from typing import Any

from ptheta.core.errors import SettingError
from ptheta.core.settings import check_count

MOST_WEIGHTS = 500_000_000
MOST_LAYERS = 1000
MOST_DRAWS = 100_000


def dense_weights(sizes: Iterable[int]) -> int:
    """Of a perceptron with these sizes."""
    return sum((before + 1) * after for before, after in itertools.pairwise(sizes))


def check_network(n_weights: int, n_layers: int) -> None:
    if n_layers > MOST_LAYERS:
        raise SettingError(
            f"The network would have {n_layers:,} layers, and the limit is {MOST_LAYERS:,}. Give "
            "fewer in n_layers or hidden."
        )
    if n_weights > MOST_WEIGHTS:
        raise SettingError(
            f"The network would have about {n_weights:,} weights, and the limit is "
            f"{MOST_WEIGHTS:,}. Make hidden, n_layers or n_latents smaller, or give it fewer "
            "columns, levels or pixels."
        )


def check_up_to(name: str, value: Any, most: int) -> int:
    if (count := check_count(name, value)) > most:
        raise SettingError(f"{name} can be at most {most:,}, not {count:,}.")
    return count


def check_up_to_or_auto(name: str, value: Any, most: int) -> int | None:
    return None if isinstance(value, str) and value == "auto" else check_up_to(name, value, most)
