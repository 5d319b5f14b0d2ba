"""Fitting to files, and reading the files that are judged against each other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ptheta.api.jobs import tables
from ptheta.api.jobs.settings import configured_model
from ptheta.api.jobs.training import GRAMMARS, Training
from ptheta.api.loading import load
from ptheta.core.errors import SettingError
from ptheta.core.ranks import n_ranks
from ptheta.core.settings import Seed
from ptheta.data.formats import ending_of
from ptheta.data.storage import Name
from ptheta.models.contract import Model

# The kinds of data that have one family, which therefore needs no naming.
_ONLY_MODEL = {"documents": "lda", "sentences": "pcfg"}


class Fitted(NamedTuple):
    """`maker` is the model, or the leaderboard that chose it."""

    model: Model
    maker: Any
    data: Any = None
    weights: Any = None

    def unweighted(self) -> Any:
        return self.data if self.weights is None else tables.thinned(self.data, self.weights)


def model_for(
    training: Training,
    kind: str,
    name: str,
    settings: Sequence[str],
    checkpoint: str | None,
    seed: Seed,
) -> Model | None:
    """The unfitted model that the options describe, or None if a contest is to choose."""
    name, model = _ONLY_MODEL.get(kind, name) if name == "auto" else name, None
    if name != "auto":
        settings = [*settings, *([f"checkpoint={checkpoint!r}"] if checkpoint else ())]
        model = configured_model(
            name, settings, training.target, column_types=training.column_types, random_state=seed
        )
    elif settings or checkpoint:
        raise SettingError(
            f"{'--set' if settings else '--checkpoint'} needs --model, since each has its own."
        )
    if n_ranks() > 1 and not (model and model.abilities.neural):
        raise SettingError(
            "Under torchrun, give a neural --model. For the others, see --scheduler."
        )
    return model


def fit_best(training: Training, kind: str, seed: Seed) -> Fitted:
    from ptheta.api.choosing import rank

    data, weights = training.read(kind)
    board = rank(
        data, None, training.target, weights, training.column_types, seed, is_thorough=False
    )
    return Fitted(board.best, board, data, weights)


def fit_named(training: Training, kind: str, model: Model) -> Fitted:
    if kind == "sentences":
        return _fit_grammar(training, model)
    data, weights = training.read(kind)
    # A classifier of tables knows its own target.
    model.fit(data, training.target if kind == "sequences" else None, weights)
    return Fitted(model, model, data, weights)


def _fit_grammar(training: Training, model: Model) -> Fitted:
    from ptheta.api.jobs.text import grammar_in, sentences_in

    path, encoding = training.path, training.encoding
    if ending_of(path) in GRAMMARS:
        model = grammar_in(path, encoding, model)
    else:
        model = grammar_in(training.grammar, encoding, model) if training.grammar else model
        model.fit(sentences_in(path, training.text, encoding, None))
    return Fitted(model, model)


def holds_model(path: str) -> bool:
    """By its ending, or by how a safetensors file begins: a short length, then JSON."""
    if path.endswith(".ptheta") or not Path(path).is_file():
        return path.endswith(".ptheta")
    with Path(path).open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def model_or_table(path: str, encoding: str, column_types: dict[Name, str] | None) -> Any:
    if holds_model(path):
        return load(path)
    return tables.read_training(path, encoding, column_types)[0]


def to_judge(real: Training, synthetic: str, holdout: str | None) -> tuple[Any, Any, Any]:
    """The real data; the synthetic data, or the model to draw it from; and any held-out data."""
    maker = load(synthetic) if holds_model(synthetic) else None
    is_of_tables = maker is None or maker.data_kind_ == "table"
    kind = real.kind(() if is_of_tables else [type(maker).__name__])
    if kind == "images":
        return _images_to_judge(real, maker, synthetic, holdout)

    def read(path: str) -> Any:
        if maker is not None and maker.data_kind_ == "documents":
            from ptheta.api.jobs.text import documents_in

            return documents_in(path, real.text, real.encoding, maker)[0]
        if maker is not None and maker.data_kind_ == "sequences":
            from ptheta.api.jobs.sequences import read_for

            return read_for(maker, path, real.encoding).sequences
        return real.at(path).read(kind)[0]

    return read(real.path), read(synthetic) if maker is None else maker, holdout and read(holdout)


def _images_to_judge(
    real: Training, maker: Any, synthetic: str, holdout: str | None
) -> tuple[Any, Any, Any]:
    like = maker if maker is not None and maker.data_kind_ == "images" else None
    images = real.opening.open(real.path, real.encoding, like)
    # The options describe the real images, and may describe the held-out ones.
    others = real.opening._replace(where=None, use=None, array=None)
    if maker is None:
        maker = others._replace(attributes=None).open(synthetic, real.encoding, images)
    return images, maker, holdout and others.open(holdout, real.encoding, images)
