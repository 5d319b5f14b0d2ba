"""Every model, by its kind of data. Importing this imports them all."""

from typing import Any, TypeVar

from sklearn.base import clone

from ptheta.api.names import MODEL_HOMES, model_named
from ptheta.core.errors import SettingError
from ptheta.data.storage import Name
from ptheta.models.classifiers.joint import BayesClassifier
from ptheta.models.contract import Model
from ptheta.models.pixels import pictures  # noqa: F401 - what model files of images hold
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.table_model import TableModel

Family = TypeVar("Family", bound=Model)

MODELS = tuple(map(model_named, MODEL_HOMES))
TABLE_MODELS = tuple(model for model in MODELS if issubclass(model, TableModel))
SEQUENCE_MODELS = tuple(model for model in MODELS if issubclass(model, SequenceModel))
IMAGE_MODELS = tuple(model for model in MODELS if model.abilities.images is not None)


def models_listed(models: Any, kind: type[Family]) -> dict[str, Family]:
    """Names, classes or unfitted models, or one of those, by how each is shown."""
    listed = [models] if isinstance(models, str | Model | type) else list(models)
    named = [model_named(model) if isinstance(model, str) else model for model in listed]
    instances = [model() if isinstance(model, type) else model for model in named]
    if not instances or not all(isinstance(model, Model) for model in instances):
        raise SettingError(
            "models must list at least one ptheta model, by name, class or instance."
        )
    for model in instances:
        if not isinstance(model, kind):
            raise SettingError(
                f"{type(model).__name__} is a model of {model.abilities.data}, which this data is "
                "not. Other data goes in ptheta.Sequences, ptheta.Corpus or ptheta.Images."
            )
    return {" ".join(repr(model).split()).removesuffix("()"): model for model in instances}


def seeded(model: Family, seed: int | None) -> Family:
    """An unfitted copy, with this seed unless it has its own."""
    return clone(model).set_params(
        random_state=seed if model.random_state is None else model.random_state
    )


def for_target(model: TableModel, target: Name) -> TableModel:
    """An unfitted model as a classifier of one column."""
    classifier = clone(model) if model.abilities.supervised else BayesClassifier(model)
    return classifier.set_params(target=target)
