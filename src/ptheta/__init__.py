"""Probabilistic generative models: learn a distribution, then sample, score, condition and
fill in.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ptheta.api.names import MODEL_HOMES

# Names load on first use, so that importing ptheta, and asking the shell for help, stay quick.
if TYPE_CHECKING:
    from ptheta import distributions as distributions
    from ptheta import flows as flows
    from ptheta import information as information
    from ptheta.api.choosing import compare as compare
    from ptheta.api.choosing import fit as fit
    from ptheta.api.evaluation.evaluating import evaluate as evaluate
    from ptheta.api.evaluation.result import Evaluation as Evaluation
    from ptheta.api.leaderboard import Leaderboard as Leaderboard
    from ptheta.api.loading import load as load
    from ptheta.core.errors import PthetaError as PthetaError
    from ptheta.data.conditions import between as between
    from ptheta.data.documents.corpus import Corpus as Corpus
    from ptheta.data.documents.files import read_corpus as read_corpus
    from ptheta.data.documents.trees import Tree as Tree
    from ptheta.data.images.images import Images as Images
    from ptheta.data.parts.files import scan as scan
    from ptheta.data.reading import read as read
    from ptheta.data.sequences.files import read_sequences as read_sequences
    from ptheta.data.sequences.sequences import Sequences as Sequences
    from ptheta.data.writing import write as write
    from ptheta.models.adversarial.gan import GAN as GAN
    from ptheta.models.autoencoders.models import VAE as VAE
    from ptheta.models.autoencoders.models import Autoencoder as Autoencoder
    from ptheta.models.autoregressive.nade import NADE as NADE
    from ptheta.models.boltzmann.models import RBM as RBM
    from ptheta.models.boltzmann.models import BoltzmannMachine as BoltzmannMachine
    from ptheta.models.classifiers.aode import AODE as AODE
    from ptheta.models.classifiers.joint import BayesClassifier as BayesClassifier
    from ptheta.models.classifiers.naive_bayes import NaiveBayes as NaiveBayes
    from ptheta.models.flows.flow import NormalizingFlow as NormalizingFlow
    from ptheta.models.grammars.pcfg import PCFG as PCFG
    from ptheta.models.mixtures.gaussian import GaussianMixture as GaussianMixture
    from ptheta.models.mixtures.mixture import Independent as Independent
    from ptheta.models.mixtures.mixture import Mixture as Mixture
    from ptheta.models.pixels.models import VAEGAN as VAEGAN
    from ptheta.models.pixels.models import PixelCNN as PixelCNN
    from ptheta.models.pixels.models import PixelGaussian as PixelGaussian
    from ptheta.models.pixels.models import PixelRNN as PixelRNN
    from ptheta.models.sequences.hidden.hmm import HMM as HMM
    from ptheta.models.sequences.linear.state_space import StateSpace as StateSpace
    from ptheta.models.sequences.linear.vector_ar import VectorAR as VectorAR
    from ptheta.models.sequences.markov.markov_chain import MarkovChain as MarkovChain
    from ptheta.models.topics.lda import LDA as LDA

_HOMES = MODEL_HOMES | {
    "BayesClassifier": "models.classifiers.joint",
    "Corpus": "data.documents.corpus",
    "Evaluation": "api.evaluation.result",
    "Images": "data.images.images",
    "Leaderboard": "api.leaderboard",
    "PthetaError": "core.errors",
    "Sequences": "data.sequences.sequences",
    "Tree": "data.documents.trees",
    "between": "data.conditions",
    "compare": "api.choosing",
    "evaluate": "api.evaluation.evaluating",
    "fit": "api.choosing",
    "load": "api.loading",
    "read": "data.reading",
    "read_corpus": "data.documents.files",
    "read_sequences": "data.sequences.files",
    "scan": "data.parts.files",
    "write": "data.writing",
}

__all__ = [*_HOMES, "distributions", "information"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("distributions", "flows", "information"):
        return import_module(f"ptheta.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ptheta' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"ptheta.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
