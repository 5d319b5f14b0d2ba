"""The list of models. A model joins the shell, the contract tests and `load` by being listed.

Only the family that is asked for is imported, which keeps the shell quick.
"""

import re
from importlib import import_module
from typing import TYPE_CHECKING

from ptheta.core.errors import SettingError, suggest

if TYPE_CHECKING:
    from ptheta.models.contract import Model

MODEL_HOMES = {
    "Independent": "models.mixtures.mixture",
    "GaussianMixture": "models.mixtures.gaussian",
    "Mixture": "models.mixtures.mixture",
    "NaiveBayes": "models.classifiers.naive_bayes",
    "AODE": "models.classifiers.aode",
    "NADE": "models.autoregressive.nade",
    "NormalizingFlow": "models.flows.flow",
    "VAE": "models.autoencoders.models",
    "RBM": "models.boltzmann.models",
    "BoltzmannMachine": "models.boltzmann.models",
    "Autoencoder": "models.autoencoders.models",
    "GAN": "models.adversarial.gan",
    "MarkovChain": "models.sequences.markov.markov_chain",
    "VectorAR": "models.sequences.linear.vector_ar",
    "HMM": "models.sequences.hidden.hmm",
    "StateSpace": "models.sequences.linear.state_space",
    "LDA": "models.topics.lda",
    "PCFG": "models.grammars.pcfg",
    "PixelGaussian": "models.pixels.models",
    "PixelCNN": "models.pixels.models",
    "PixelRNN": "models.pixels.models",
    "VAEGAN": "models.pixels.models",
}


def shell_name(name: str) -> str:
    """
    >>> shell_name("VectorAR")
    'vector-ar'
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower()


def model_named(name: str) -> "type[Model]":
    """By its class name or its name in the shell, in any case."""
    wanted = re.sub(r"[-_ ]", "", name).lower()
    for own, home in MODEL_HOMES.items():
        if own.lower() == wanted:
            return getattr(import_module(f"ptheta.{home}"), own)
    raise SettingError(f"There is no model {name!r}. {suggest(name, map(shell_name, MODEL_HOMES))}")
