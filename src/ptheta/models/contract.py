"""What every model is, whatever its kind of data."""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from numbers import Real
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ptheta.core.arrays import Array, Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError, UnsupportedError
from ptheta.core.model_file import write_model_file
from ptheta.core.records import from_json, stored, to_json
from ptheta.core.settings import Seed, check_count, check_weights, generator
from ptheta.data.gaps import Gaps
from ptheta.data.parts.on_dask import DaskParts, is_in_parts, parts_of
from ptheta.data.parts.parts import Parts
from ptheta.data.schema import Schema
from ptheta.fitting.journal import Journal
from ptheta.models import in_parts
from ptheta.models.summary import column_records

_SAMPLED_AT_ONCE = 2**21
_FREE_ON_RESUMING = (
    "checkpoint",
    "device",
    "n_jobs",
    "time_budget",
    "max_iter",
    "tol",
    "verbose",
    "n_annealing_steps",
    "n_score_draws",
)

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Abilities:
    """What a model can do. The contract tests, `ptheta models` and the docs all read this.

    `images` lists what it does with images besides sampling them, or is None if it takes none.
    """

    summary: str
    data: Literal["table", "sequences", "documents", "sentences", "images"]
    columns: Literal["any", "real", "symbols", "words", "pixels"]
    likelihood: Literal["exact", "lower bound", "estimate"] | None
    conditions: Literal["exact", "near exact", "approximate"] | None
    marginalises_gaps: bool
    clusters: bool = False
    neural: bool = False
    supervised: bool = False
    images: tuple[str, ...] | None = None


def or_images(method: Method) -> Method:
    """In a model that was fitted to images, its `images_` answer in place of this method."""

    @wraps(method)
    def either(self: Any, *arguments: Any, **options: Any) -> Any:
        if "images_" not in vars(self):
            return method(self, *arguments, **options)
        return getattr(self.images_, method.__name__)(*arguments, **options)

    return cast(Method, either)


class Model(BaseEstimator, ABC):
    """A distribution that is learned from data.

    Its attributes that end in `_` are what it saves.
    """

    abilities: ClassVar[Abilities]
    schema_: Schema
    gaps_: Gaps
    random_state: Seed
    # Arguments that may hold training rows, and so are never saved.
    _unsaved_arguments: ClassVar[tuple[str, ...]] = ()
    # The attribute that only a fitted model has.
    _fitted_mark: ClassVar[str] = "schema_"

    @abstractmethod
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self: ...

    @abstractmethod
    def score_samples(self, X: Any) -> Floats: ...

    @abstractmethod
    def sample(
        self, n: int | None = None, *, given: Any = None, random_state: Any = None
    ) -> Any: ...

    @property
    def data_kind_(self) -> str:
        """What it was fitted to: "table", "sequences", "documents", "sentences" or "images"."""
        self._require_fitted()
        return "images" if "images_" in vars(self) else self.abilities.data

    def _fit_images(self, X: Any, y: Any, sample_weight: Any) -> Self:
        raise UnsupportedError(
            f"{type(self).__name__} does not take images. `ptheta models` lists those that do."
        )

    @property
    @or_images
    def likelihood_kind_(self) -> str | None:
        """ "exact", "lower bound", "estimate", or None for a model with no likelihood."""
        self._require_fitted()
        return self.abilities.likelihood

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        total, weight = self._total_score(X, sample_weight)
        return total / weight

    def _total_score(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        if (parts := self._in_parts(X)) is not None and isinstance(sample_weight, str | None):
            return in_parts.totals(parts, self.score_samples, sample_weight)
        scores = np.asarray(self.score_samples(X))
        if not len(scores):
            raise DataError("There are no rows to score.")
        weights = check_weights(sample_weight, len(scores))
        if weights is None:
            return float(scores.sum()), len(scores)
        return float((weights[weights > 0] * scores[weights > 0]).sum()), float(weights.sum())

    def _in_parts(self, X: Any) -> Parts | None:
        """X as parts that this model can take one by one, if it is such data."""
        return parts_of(X) if is_in_parts(X) else None

    def sample_in_parts(
        self,
        n: int,
        *,
        size: int | None = None,
        dask: bool = False,
        random_state: Seed = None,
        **options: Any,
    ) -> Any:
        """`n` samples in parts of `size`, which are drawn only when they are asked for.

        With `dask` they are a Dask frame, array or bag. The `options` are those of `sample`.
        """
        self._require_fitted()
        if options.get("given") is not None and not isinstance(options["given"], Mapping):
            raise SettingError("Samples in parts take one mapping of conditions for all.")
        size = self._part_size() if size is None else check_count("size", size)
        parts = in_parts.sampled(self, check_count("n", n, least=0), size, random_state, options)
        return DaskParts.of(parts).presented() if dask else parts

    def _part_size(self) -> int:
        if self.data_kind_ not in ("table", "images"):
            return 10_000
        # A multiple of this shares out evenly among up to 12 classes.
        size, even = max(_SAMPLED_AT_ONCE // self.n_features_in_, 16), 27_720
        return size // even * even or size

    def _numbering_from(self, n_before: int) -> Self:
        """A copy whose samples get the keys that follow so many."""
        return self

    def _generator(self) -> np.random.Generator:
        return generator(self.random_state)

    def _identity(self) -> str:
        """The arguments that a checkpoint must share."""
        kept = {
            name: value
            for name, value in self.get_params().items()
            if name not in _FREE_ON_RESUMING and isinstance(value, str | Real | Sequence)
        }
        return f"{type(self).__name__}{kept}"

    def _journal(self, arrays: Iterable[Array | None], n_rows: float = 0) -> Journal:
        path = getattr(self, "checkpoint", None)
        return Journal(path, None if path is None else (self._identity(), n_rows), arrays)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `ptheta.load` opens. It holds no training rows."""
        arrays: dict[str, Array] = {}
        saved = self._saved()
        header = {
            "model": saved.name,
            "arguments": {name: to_json(value, arrays) for name, value in saved.arguments.items()},
            "fitted": {name: to_json(value, arrays) for name, value in saved.fitted.items()},
        }
        write_model_file(path, header, arrays)

    def _saved_arguments(self) -> dict[str, Any]:
        return {
            name: _plain(value)
            for name, value in self.get_params(deep=False).items()
            if name not in (*self._unsaved_arguments, "checkpoint")
            and not isinstance(value, np.random.Generator | np.random.RandomState)
        }

    def _saved(self) -> "Saved":
        self._require_fitted()
        own = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("ptheta."))
        return Saved(own.__name__, self._saved_arguments(), self._fitted())

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("ptheta."):
            _class_named[cls.__name__] = cls
            for name in set(in_parts.BY_PARTS) & set(vars(cls)):
                setattr(cls, name, in_parts.by_parts(vars(cls)[name]))

    @classmethod
    def _restore(cls, saved: "Saved") -> Self:
        model = cls(**saved.arguments)
        for name, value in saved.fitted.items():
            if is_fitted_name(name):
                setattr(model, name, value)
        return model

    @property
    @abstractmethod
    def n_parameters_(self) -> int:
        """The number of free parameters."""

    def headline(self) -> str:
        """The fitted model in one line."""
        self._require_fitted()
        facts = [f"{name}={value}" for name, value in self._chosen_arguments().items()]
        facts += [
            self._extent(),
            f"{self.n_parameters_:,} parameter{'s' * (self.n_parameters_ != 1)}",
            f"{self.likelihood_kind_ or 'no'} likelihood",
        ]
        return f"{type(self).__name__}: {', '.join(facts)}"

    @or_images
    def _extent(self) -> str:
        return f"{self.n_features_in_} column{'s' * (self.n_features_in_ > 1)}"

    @or_images
    def _records(self) -> list[dict[Any, Any]]:
        """What it learned, as a table for people."""
        return column_records(self.schema_, self.gaps_.rates)

    def _html_repr(self) -> str:
        """scikit-learn's hook for notebooks."""
        if not self.__sklearn_is_fitted__():
            return super()._html_repr()
        columns = pd.DataFrame(self._records())
        table = columns.to_html(index=False, border=0, max_rows=60)
        return f"<p><b>{html.escape(self.headline())}</b></p>{table}"

    def _chosen_arguments(self) -> dict[str, Any]:
        """The values that fitting found for the arguments left at "auto"."""
        return {}

    @property
    @or_images
    def n_features_in_(self) -> int:
        self._require_fitted()
        return len(self.schema_.names)

    def _fitted(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_fitted_name(name)}

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_mark in vars(self) or "images_" in vars(self)

    def _require_likelihood(self) -> None:
        if self.abilities.likelihood is None:
            raise UnsupportedError(
                f"{type(self).__name__} has no likelihood, so it cannot score rows. Mixture, NADE, "
                "NormalizingFlow, VAE and RBM can; evaluate judges the samples of any model."
            )

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")


_class_named: dict[str, type[Model]] = {}


@stored("model")
@dataclass(frozen=True)
class Saved:
    """A model as plain parts: what a file holds, and how one model holds another."""

    name: str
    arguments: dict[str, Any]
    fitted: dict[str, Any]

    @classmethod
    def of_file(cls, header: dict[str, Any], arrays: dict[str, Array]) -> "Saved":
        arguments, fitted = (
            {name: from_json(tree, arrays) for name, tree in header[part].items()}
            for part in ("arguments", "fitted")
        )
        return cls(header["model"], arguments, fitted)

    def restored(self) -> Any:
        model = _class_named[self.name]._restore(self)
        model._require_fitted()
        return model


def _plain(argument: Any) -> Any:
    """An index, a set or an array of names as a list."""
    is_numeric = isinstance(argument, np.ndarray) and argument.dtype.kind in "biuf"
    if (
        is_numeric
        or isinstance(argument, str | list | tuple | dict)
        or not isinstance(argument, Iterable)
    ):
        return argument
    return dict(argument) if hasattr(argument, "keys") else list(argument)


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
