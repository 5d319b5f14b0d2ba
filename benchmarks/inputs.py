"""Made-up data of each kind, in each container and as files, for the suite `everywhere`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import ptheta

_GRAMMAR = """
S -> NP VP [1.0]
NP -> D N [0.6] | NP PP [0.15] | 'it' [0.25]
VP -> V NP [0.7] | VP PP [0.15] | 'sleeps' [0.15]
PP -> 'near' NP [1.0]
D -> 'a' [0.5] | 'the' [0.5]
N -> 'heron' [0.4] | 'barge' [0.3] | 'lock' [0.3]
V -> 'passes' [0.5] | 'follows' [0.5]
"""
_SETTINGS = {
    "n_components": 7,
    "n_states": 5,
    "n_topics": 12,
    "max_iter": 15,
    "tol": 0,
    "max_steps": 30,
    "n_annealing_steps": 50,
}


def settings_of(kind: type) -> dict[str, Any]:
    """A fixed size and amount of work, so that times compare."""
    taken = kind().get_params()
    return {name: value for name, value in _SETTINGS.items() if name in taken}


class Input:
    """`n` examples. `files` gives the data, and the arguments for filling it in, if any."""

    containers: tuple[str, ...] = ("numpy", "pandas", "polars")
    has_gaps = True
    n: int

    def held(self, container: str, is_labelled: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def with_gaps(self, container: str, is_labelled: bool) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def files(self, folder: Path) -> tuple[Path, list[Any]]:
        raise NotImplementedError

    def condition(self, container: str) -> dict[Any, Any]:
        return {}

    def options(self, is_labelled: bool) -> list[str]:
        return []


def _framed(matrix: np.ndarray, container: str) -> Any:
    if container == "numpy":
        return matrix
    columns = {f"c{j}": own.copy() for j, own in enumerate(matrix.T)}
    return pd.DataFrame(columns) if container == "pandas" else pl.DataFrame(columns)


def _holed(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(matrix.shape) < 0.1, np.nan, matrix)


class Rows(Input):
    """Reals, prices, a column that is half zeros, a count, a rating and a class."""

    def __init__(self, n: int) -> None:
        rng = np.random.default_rng(0)
        group = rng.integers(3, size=n)
        reals = rng.normal(size=(n, 7)) @ rng.normal(size=(7, 7)) + 2 * group[:, None]
        prices = np.exp(reals[:, 5:] / 5 + 3).round(2)
        prices[:, 1] *= rng.random(n) < 0.5
        rest = [rng.poisson(1 + group), rng.integers(1, 4, n) + group, group]
        self.n, self._matrix = n, np.column_stack([reals[:, :6], prices, *rest])

    def held(self, container: str, is_labelled: bool) -> tuple[Any, Any]:
        if is_labelled:
            return _framed(self._matrix[:, :-1].copy(), container), self._matrix[:, -1].astype(int)
        return _framed(self._matrix, container), None

    def with_gaps(self, container: str, is_labelled: bool) -> tuple[Any, dict[str, Any]]:
        return _framed(_holed(self._matrix[:, : -1 if is_labelled else None]), container), {}

    def files(self, folder: Path) -> tuple[Path, list[Any]]:
        ptheta.write(_framed(self._matrix, "pandas"), folder / "rows.csv")
        ptheta.write(_framed(_holed(self._matrix), "pandas"), folder / "gaps.csv")
        return folder / "rows.csv", [folder / "gaps.csv"]

    def condition(self, container: str) -> dict[Any, Any]:
        return {9 if container == "numpy" else "c9": 3}

    def options(self, is_labelled: bool) -> list[str]:
        return ["--target=c10"] * is_labelled


class Series(Input):
    """Sequences of 40 steps, as a long table whose first column numbers them."""

    def __init__(self, n: int, of_symbols: bool) -> None:
        rng = np.random.default_rng(0)
        walks = rng.normal(size=(n, 40, 3)).cumsum(axis=1).reshape(-1, 3)
        self.n, self._steps = n, np.floor(walks[:, :1]) % 6 if of_symbols else walks

    def _long(self, steps: np.ndarray, container: str) -> Any:
        return _framed(np.column_stack([np.arange(len(steps)) // 40, steps]), container)

    def _wrapped(self, steps: np.ndarray, container: str) -> Any:
        return ptheta.Sequences(self._long(steps, container), 0 if container == "numpy" else "c0")

    def held(self, container: str, is_labelled: bool) -> tuple[Any, Any]:
        return self._wrapped(self._steps, container), None

    def with_gaps(self, container: str, is_labelled: bool) -> tuple[Any, dict[str, Any]]:
        return self._wrapped(_holed(self._steps), container), {}

    def files(self, folder: Path) -> tuple[Path, list[Any]]:
        ptheta.write(self._long(self._steps, "pandas"), folder / "steps.csv")
        ptheta.write(self._long(_holed(self._steps), "pandas"), folder / "gaps.csv")
        return folder / "steps.csv", [folder / "gaps.csv"]

    def options(self, is_labelled: bool) -> list[str]:
        return ["--sequence-by=c0"]


class Texts(Input):
    """Documents of 60 words from ten topics, or sentences of a small grammar."""

    containers = ("list", "pandas", "polars")
    has_gaps = False

    def __init__(self, n: int, are_documents: bool) -> None:
        rng = np.random.default_rng(0)
        if are_documents:
            words = np.array(["".join(own) for own in rng.choice(list("abcdeklmno"), (3000, 6))])
            drawn = words[(rng.zipf(1.4, (n, 60)) + 300 * rng.integers(10, size=(n, 1))) % 3000]
        else:
            drawn = ptheta.PCFG.from_string(_GRAMMAR).sample(n, random_state=0)
        self.n, self._are_documents = n, are_documents
        self._texts = [own if isinstance(own, str) else " ".join(own) for own in drawn]

    def held(self, container: str, is_labelled: bool) -> tuple[Any, Any]:
        return {"list": list, "pandas": pd.Series, "polars": pl.Series}[container](
            self._texts
        ), None

    def files(self, folder: Path) -> tuple[Path, list[Any]]:
        (folder / "texts.txt").write_text("\n".join(self._texts))
        return folder / "texts.txt", []

    def condition(self, container: str) -> dict[Any, Any]:
        return {"topic": 0} if self._are_documents else {}


class Blobs(Input):
    """Grey images of 12 x 12 with one attribute, which is what comes in frames."""

    containers = ("numpy",)

    def __init__(self, n: int) -> None:
        rng = np.random.default_rng(0)
        self.n, self._side = n, rng.integers(2, size=n)
        centres = rng.normal(4 + 3 * self._side, size=(2, n))[:, :, None, None]
        distances = ((np.indices((12, 12))[:, None] - centres) ** 2).sum(axis=0)
        self._pixels = (255 * np.exp(-distances / 9)).astype(np.uint8)

    def held(self, container: str, is_labelled: bool) -> tuple[Any, Any]:
        return ptheta.Images(self._pixels, pd.DataFrame({"side": self._side})), None

    def with_gaps(self, container: str, is_labelled: bool) -> tuple[Any, dict[str, Any]]:
        return self.held(container, is_labelled)[0], {"mask": np.indices((12, 12))[0] >= 6}

    def files(self, folder: Path) -> tuple[Path, list[Any]]:
        np.savez(folder / "blobs.npz", images=self._pixels, side=self._side)
        return folder / "blobs.npz", [folder / "blobs.npz", "--mask=bottom"]

    def condition(self, container: str) -> dict[Any, Any]:
        return {"side": 1}


def input_for(kind: type, size: str) -> Input:
    abilities = kind.abilities
    small, large = {
        "table": (300, 3000 if abilities.neural else 40_000),
        "sequences": (6, 800),
        "documents": (30, 1500),
        "sentences": (20, 300),
        "images": (20, 100 if abilities.neural else 2000),
    }[abilities.data]
    n = {"small": small, "large": large, "tenfold": 10 * large}[size]
    if abilities.data == "table":
        return Rows(n)
    if abilities.data == "sequences":
        return Series(n, abilities.columns == "symbols")
    return Blobs(n) if abilities.data == "images" else Texts(n, abilities.data == "documents")
