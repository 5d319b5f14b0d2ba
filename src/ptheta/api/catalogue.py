"""The list of models. A model joins the shell, the contract tests and `load` by being listed."""

import re
from typing import Any, TypeVar

from sklearn.base import clone

from ptheta.core.atomic import PathLike
from ptheta.core.errors import ModelFileError, SettingError, first_line, suggest
from ptheta.core.model_file import read_model_file
from ptheta.data.storage import Name
from ptheta.models.adversarial.gan import GAN
from ptheta.models.autoencoders.models import VAE, Autoencoder
from ptheta.models.autoregressive.nade import NADE
from ptheta.models.boltzmann.models import RBM, BoltzmannMachine
from ptheta.models.classifiers.aode import AODE
from ptheta.models.classifiers.joint import BayesClassifier
from ptheta.models.classifiers.naive_bayes import NaiveBayes
from ptheta.models.contract import Model, Saved
from ptheta.models.flows.flow import NormalizingFlow
from ptheta.models.grammars.pcfg import PCFG
from ptheta.models.mixtures.gaussian import GaussianMixture
from ptheta.models.mixtures.mixture import Independent, Mixture
from ptheta.models.pixels import pictures  # noqa: F401 - what model files of images hold
from ptheta.models.pixels.models import VAEGAN, PixelCNN, PixelGaussian, PixelRNN
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.hidden.hmm import HMM
from ptheta.models.sequences.linear.state_space import StateSpace
from ptheta.models.sequences.linear.vector_ar import VectorAR
from ptheta.models.sequences.markov.markov_chain import MarkovChain
from ptheta.models.table_model import TableModel
from ptheta.models.topics.lda import LDA

Family = TypeVar("Family", bound=Model)

TABLE_MODELS: tuple[type[TableModel], ...] = (
    Independent,
    GaussianMixture,
    Mixture,
    NaiveBayes,
    AODE,
    NADE,
    NormalizingFlow,
    VAE,
    RBM,
    BoltzmannMachine,
    Autoencoder,
    GAN,
)
SEQUENCE_MODELS: tuple[type[SequenceModel], ...] = (MarkovChain, VectorAR, HMM, StateSpace)
PIXEL_MODELS = (PixelGaussian, PixelCNN, PixelRNN, VAEGAN)
MODELS: tuple[type[Model], ...] = (*TABLE_MODELS, *SEQUENCE_MODELS, LDA, PCFG, *PIXEL_MODELS)
IMAGE_MODELS = tuple(model for model in MODELS if model.abilities.images is not None)


def shell_name(model: type[Model]) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", model.__name__).lower()


def model_named(name: str) -> type[Model]:
    """By its class name or its name in the shell, in any case."""
    wanted = re.sub(r"[-_ ]", "", name).lower()
    for model in MODELS:
        if model.__name__.lower() == wanted:
            return model
    names = [shell_name(model) for model in MODELS]
    raise SettingError(f"There is no model {name!r}. {suggest(name, names)}")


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


def load(path: PathLike) -> Any:
    """Open a model that `save` wrote. No code from the file is run."""
    header, arrays = read_model_file(path)
    if "checkpoint" in header:
        raise ModelFileError(
            f"{path} is a checkpoint, not a model. Run the same fit again to resume from it."
        )
    try:
        return Saved.of_file(header, arrays).restored()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} holds something that this release does not know ({first_line(error)}). "
            "Upgrade ptheta."
        ) from error
