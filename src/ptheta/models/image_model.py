"""The interface of every model that takes images."""

from typing import TYPE_CHECKING, Any, Self

from ptheta.core.arrays import Floats
from ptheta.core.errors import UnsupportedError
from ptheta.core.progress import tell
from ptheta.core.settings import Seed
from ptheta.models.contract import Model, is_fitted_name, or_images

if TYPE_CHECKING:
    from ptheta.models.pixels.painter import Lesson, Painter
    from ptheta.models.pixels.pictures import Pictures

STEERED = ("impute", "edit", "interpolate", "style")


class _NotForImagesError(UnsupportedError, AttributeError):
    pass


class ImageModel(Model):
    """A family supplies a `Painter`. By default that is the model itself, with a column for each
    pixel. `images_` holds it, and does the rest.
    """

    images_: "Pictures"

    def _paint(self, lesson: "Lesson") -> "Painter":
        from ptheta.models.pixels.flattened import Flattened

        return Flattened.fit(self, lesson)

    def _fit_images(self, X: Any, y: Any, sample_weight: Any) -> Self:
        # The attributes of images are modelled by a mixture, which is an ImageModel too.
        from ptheta.models.pixels.pictures import Pictures

        if y is not None:
            tell("y is not used. To learn images given labels, fit Images(array, labels).")
        fitted = Pictures.fit(self, X, sample_weight)
        for name in filter(is_fitted_name, list(vars(self))):
            delattr(self, name)
        self.images_ = fitted
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """What the painter has fitted reads as the model's own."""
            if "images_" not in vars(self) or not is_fitted_name(name):
                return object.__getattribute__(self, name)
            try:
                return self.images_.painter.fitted(name)
            except AttributeError:
                raise _NotForImagesError(
                    f"This {type(self).__name__} was fitted to images, and {name} is of tables."
                ) from None

    def _pictures(self, ability: str) -> "Pictures":
        self._require_fitted()
        if self.data_kind_ != "images":
            raise UnsupportedError(f"This {type(self).__name__} was not fitted to images.")
        if ability not in (self.abilities.images or ()):
            able = "PixelGaussian, " * (ability != "style")
            raise UnsupportedError(
                f"{type(self).__name__} cannot {ability} images. "
                f"{able}VAE, VAEGAN, Autoencoder, GAN and NormalizingFlow can."
            )
        return self.images_

    def edit(self, images: Any, given: Any, *, strength: float = 1.0) -> Any:
        """The images with the attributes that are `given`, and all else as it was.

        `given` is the mapping that `sample` takes. An image that is known to meet it is left alone;
        attributes that are not known are guessed from the pixels. `strength` scales the change.
        """
        return self._pictures("edit").edit(images, given, strength)

    def interpolate(self, a: Any, b: Any, steps: int = 8) -> Any:
        """Images along the straight latent path from `a` to `b`, with those two as its ends."""
        return self._pictures("interpolate").interpolate(a, b, steps)

    def transfer_style(self, images: Any, reference: Any, *, strength: float = 1.0) -> Any:
        """The images' content with the colours and textures of one reference, or of one each."""
        return self._pictures("style").transfer_style(images, reference, strength)


class PixelModel(ImageModel):
    """A model of images alone."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the distribution of `Images` given their attributes, or of an array of images."""
        return self._fit_images(X, y, sample_weight)

    def _own(self) -> "Pictures":
        self._require_fitted()
        return self.images_

    def score_samples(self, X: Any) -> Floats:
        """log p of each image given its attributes, in nats. Unknown ones are summed out."""
        return self._own().score_samples(X)

    def sample(
        self,
        n: int | None = None,
        *,
        given: Any = None,
        balance: Any = None,
        temperature: float = 1.0,
        random_state: Seed = None,
    ) -> Any:
        """New images. `given` and `balance` set their attributes, as they do a table's columns.

        A `temperature` below 1 gives cleaner images that vary less.
        """
        return self._own().sample(
            n, given=given, balance=balance, temperature=temperature, random_state=random_state
        )

    def impute(
        self, X: Any, *, draw: bool = False, mask: Any = None, random_state: Seed = None
    ) -> Any:
        """The images with what `mask` marks restored: its mean, or with `draw` a sample.

        The mask is truth values shaped like one image, or like all of them.
        """
        return self._own().impute(X, draw=draw, mask=mask, random_state=random_state)

    def conditional(self, X: Any, column: Any) -> Any:
        """p(one attribute | the pixels and the other attributes), by Bayes' rule."""
        return self._own().conditional(X, column)

    @property
    @or_images
    def n_parameters_(self) -> int:
        return self._own().n_parameters_()


class LatentPixelModel(PixelModel):
    def transform(self, X: Any) -> Floats:
        """Each image's latent vector, followed by the features of its attributes."""
        return self._own().transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """The image of each such vector."""
        return self._own().inverse_transform(X)
