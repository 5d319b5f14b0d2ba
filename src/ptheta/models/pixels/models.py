"""The models that are of images alone."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.settings import Seed
from ptheta.data.inference import ColumnTypes
from ptheta.models.contract import Abilities
from ptheta.models.image_model import STEERED, LatentPixelModel, PixelModel
from ptheta.models.neural.gradient import GradientModel
from ptheta.models.pixels import recipes
from ptheta.models.pixels.low_rank_fitting import Choices, fit_low_rank
from ptheta.models.pixels.painter import Lesson, Painter

_PRIOR_COMPONENTS = 32
_PENALTY = 0.3


def _abilities(summary: str, likelihood: Any, images: tuple[str, ...], neural: bool) -> Abilities:
    return Abilities(
        summary, "images", "pixels", likelihood, "exact", False, neural=neural, images=images
    )


@dataclass(eq=False, repr=False)
class PixelGaussian(LatentPixelModel):
    """A Gaussian over the pixels whose mean is linear in the attributes.

    Its covariance is that of `rank` factors plus each pixel's own noise. The score is its density
    at the levels. Whatever is "auto" is chosen on held-out images.

    Args:
        rank: the number of factors. 0 makes the pixels independent.
        mirror: whether images vary as their mirror images do, as faces about do.
        doubt: a variance that `impute` adds to the known pixels' noise, since the factors would
            take errors that neighbours share for many pieces of evidence. Above 0 it also smooths
            the seam; 0 gives the Gaussian's own conditional.
        column_types: kinds for any attributes, in place of the guesses.
    """

    abilities = _abilities(
        "an average image for any attributes, and factors around it; fits in seconds",
        "exact",
        ("impute", "edit", "interpolate"),
        neural=False,
    )

    rank: int | str = "auto"
    _: KW_ONLY
    mirror: bool | str = "auto"
    doubt: float | str = "auto"
    column_types: ColumnTypes = None
    random_state: Seed = None

    def _paint(self, lesson: Lesson) -> Painter:
        rank = None if self.rank == "auto" else settings.check_count("rank", self.rank, least=0)
        mirror = None if self.mirror == "auto" else settings.check_switch("mirror", self.mirror)
        doubt = None if self.doubt == "auto" else settings.check_amount("doubt", self.doubt)
        return fit_low_rank(lesson, Choices(rank, mirror, doubt))

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"rank": self.images_.painter.fitted("rank_")}


@dataclass(kw_only=True, eq=False, repr=False)
class PixelCNN(GradientModel, PixelModel):
    """Each pixel given those before it, by gated convolutions (van den Oord et al. 2016).

    Args:
        hidden: the channels of each layer.
        n_layers: how many there are.

    The other arguments are those of `GradientModel`.
    """

    abilities = _abilities(
        "each pixel from those before it, by convolutions; the best likelihoods",
        "exact",
        ("impute",),
        neural=True,
    )

    hidden: int | str = "auto"
    n_layers: int | str = "auto"

    def _paint(self, lesson: Lesson) -> Painter:
        return recipes.raster(self, lesson, "gated", self.hidden, self.n_layers)


@dataclass(kw_only=True, eq=False, repr=False)
class PixelRNN(GradientModel, PixelModel):
    """Each pixel given all those before it, by LSTMs along the rows and down the columns.

    Args:
        hidden: the size of each LSTM's state.

    The other arguments are those of `GradientModel`.
    """

    abilities = _abilities(
        "each pixel from those before it, by LSTMs", "exact", ("impute",), neural=True
    )

    hidden: int | str = "auto"

    def _paint(self, lesson: Lesson) -> Painter:
        return recipes.raster(self, lesson, "recurrent", self.hidden, 1)


@dataclass(kw_only=True, eq=False, repr=False)
class VAEGAN(GradientModel, LatentPixelModel):
    """A VAE that is also trained against a discriminator (Larsen et al. 2016). Its samples are
    sharper than a VAE's, and its bound on the likelihood is lower.

    Args:
        n_latents, hidden, n_score_draws: as for `VAE`.
        realism: the weight of the discriminator's losses beside the bound.

    The other arguments are those of `GradientModel`.
    """

    abilities = _abilities(
        "a VAE with a discriminator, for sharper images", "lower bound", STEERED, neural=True
    )

    n_latents: int | str = "auto"
    hidden: int | Sequence[int] | str = "auto"
    realism: float = 1.0
    n_score_draws: int = 128

    def _paint(self, lesson: Lesson) -> Painter:
        realism = settings.check_amount("realism", self.realism)
        return recipes.variational_adversarial(self, lesson, _PRIOR_COMPONENTS, realism, _PENALTY)

    def elbo(self, X: Any) -> Floats:
        """Each image's evidence lower bound, in the units of `score_samples`, which is tighter."""
        return self._own().elbo(X)
