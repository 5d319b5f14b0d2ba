"""What users ask of a model that was fitted to images: from their data to its painter and back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL.Image import Image
from scipy.special import softmax

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.errors import DataError, SettingError, UnsupportedError
from ptheta.core.progress import task, tell
from ptheta.core.records import stored
from ptheta.core.settings import Seed, check_amount, check_count, check_weights, generator
from ptheta.core.threads import row_slices
from ptheta.data.columns import separate_values
from ptheta.data.images.form import Form
from ptheta.data.images.images import Images
from ptheta.data.schema import find_column, match_name
from ptheta.models.conditional import Tabulated
from ptheta.models.pixels.attributes import Attributes
from ptheta.models.pixels.flattened import Flattened
from ptheta.models.pixels.networked import Networked
from ptheta.models.pixels.painter import LatentPainter, Lesson, Painter
from ptheta.models.summary import column_records

_VALUES_AT_ONCE = 2**22
_MOST_BYTES = 2**35


@stored("pictures")
@dataclass(frozen=True, eq=False)
class Pictures:
    """`is_bare` says that training was on an array, so samples are arrays too."""

    form: Form
    attributes: Attributes
    painter: Painter
    is_bare: bool

    @classmethod
    def fit(cls, model: Any, X: Any, sample_weight: Any) -> "Pictures":
        images = X if isinstance(X, Images) else Images(X)
        weights = check_weights(sample_weight, len(images))
        if weights is not None:
            images, weights = images[weights > 0], weights[weights > 0]
        if len(images) < 2:
            raise DataError(f"Fitting takes at least two images, not {len(images)}.")
        if images.form.n_levels > 2 and images[:100].pixels.max() == 1:
            tell("These images are nearly black. If they are binary, give them as bool.")
        if (context := getattr(model, "context", None)) is not None:
            images = images.select(*[context] if isinstance(context, str) else context)
        attributes, values = Attributes.fit(images.attributes, model.column_types, weights)
        features, rng = attributes.features(values), model._generator()
        painter = model._paint(Lesson(images, attributes, values, features, weights, rng))
        return cls(images.form, attributes, painter, not isinstance(X, Images))

    def _images(self, X: Any) -> Images:
        """One image alone is taken too."""
        images = X if isinstance(X, Images) else Images([X] if self._is_alone(X) else X)
        if replace(images.form, has_axis=self.form.has_axis) != self.form:
            raise DataError(
                f"The model is of {self.form} images, and these are {images.form}. Open them with "
                f"size={self.form.shape[:2]} and mode={self.form.mode!r}."
            )
        return images

    def _is_alone(self, X: Any) -> bool:
        shape = self.form.shape[: 2 + self.form.has_axis]
        return isinstance(X, Image) or getattr(X, "shape", None) == shape

    def _given(self, X: Any) -> tuple[Images, Floats]:
        images = self._images(X)
        return images, self.attributes.features(self.attributes.read(images.attributes))

    def _like(self, X: Any, images: Images) -> Any:
        if isinstance(X, Images):
            return images
        return images[0] if self._is_alone(X) else images.array

    def _made(self, pixels: Array, features: Floats, is_bare: bool) -> Any:
        array = self.form.presented(pixels)
        return (
            array
            if is_bare
            else Images(array, self.attributes.frame(self.attributes.values(features)))
        )

    def _by_parts(
        self, title: str, n: int, work: Callable[[slice], Array], empty: Any = ()
    ) -> Array:
        """`empty` is the shape of one result."""
        if not n:
            return np.empty((0, *empty))
        parts = []
        with task(title, n) as advance:
            for part in row_slices(n, 1 + _VALUES_AT_ONCE // self.form.size):
                parts.append(work(part))
                advance(len(parts[-1]))
        return np.concatenate(parts)

    def _painted(self, title: str, n: int, work: Callable[[slice], Floats]) -> Array:
        painted = self._by_parts(
            title, n, lambda part: self.form.rounded(work(part)), self.form.shape
        )
        return painted.astype(np.uint8, copy=False)

    def _require_likelihood(self) -> None:
        if self.painter.likelihood is None:
            raise UnsupportedError(
                "This model has no likelihood, so it cannot score images. PixelGaussian, PixelCNN, "
                "NormalizingFlow and VAE can; evaluate judges the samples of any model."
            )

    def _scored(self, images: Images, values: Floats, score: Callable[..., Floats]) -> Floats:
        self._require_likelihood()
        rows, wholes, logs = self.attributes.completions(values)

        def work(part: slice) -> Floats:
            first, last = rows[part][[0, -1]]
            pixels = images[first : last + 1].pixels[rows[part] - first]
            return score(pixels, self.attributes.features(wholes[part]))

        logs = logs + self._by_parts("Scoring", len(rows), work)
        return np.logaddexp.reduceat(logs, rows.searchsorted(np.arange(len(images))))

    def score_samples(self, X: Any, as_recorded: bool = False) -> Floats:
        images, painter = self._images(X), self.painter
        score = painter.log_recorded if as_recorded else painter.log_prob
        return self._scored(images, self.attributes.read(images.attributes), score)

    def conditional(self, X: Any, column: Any) -> Tabulated:
        images, schema = self._images(X), self.attributes.schema
        target, values = find_column(column, schema.names), self.attributes.read(images.attributes)
        if (options := separate_values(schema.columns[target])) is None:
            raise UnsupportedError(f"Attribute {column!r} has no classes. Declare it categorical.")
        logs = []
        for option in options:
            values[:, target] = option
            fit = self._scored(images, values, self.painter.log_prob)
            logs.append(fit + self.attributes.log_prob(values))
        return Tabulated(schema.columns[target], options, softmax(np.column_stack(logs), axis=1))

    def sample(
        self,
        n: int | None = None,
        *,
        given: Any = None,
        balance: Any = None,
        temperature: float = 1.0,
        random_state: Seed = None,
    ) -> Any:
        rng, heat = generator(random_state), check_amount("temperature", temperature)
        if n is not None and check_count("n", n, least=0) * self.form.size > _MOST_BYTES:
            raise SettingError(f"{n:,} images would not fit in memory. Sample them in batches.")
        features = self.attributes.features(self.attributes.draw(n, given, balance, rng))
        pixels = self._painted(
            "Sampling", len(features), lambda part: self.painter.draw(features[part], heat, rng)
        )
        return self._made(pixels, features, self.is_bare)

    def impute(
        self, X: Any, *, draw: bool = False, mask: Any = None, random_state: Seed = None
    ) -> Any:
        (images, features), rng = self._given(X), generator(random_state)
        marked = _marked(mask, len(images), self.form)

        def work(part: slice) -> Floats:
            pixels, hidden = images[part].pixels, marked[part].max(axis=3)
            # What lies under the mask must have no say.
            shown = pixels * ~hidden[..., None]
            filled = self.painter.fill(shown, hidden, features[part], draw, rng)
            return np.where(marked[part], filled.reshape(pixels.shape), pixels)

        return self._like(X, images.replaced(self._painted("Restoring", len(images), work)))

    @property
    def _coder(self) -> LatentPainter:
        assert isinstance(self.painter, LatentPainter)
        return self.painter

    def edit(self, X: Any, given: Any, strength: float) -> Any:
        (images, features), attributes, coder = self._given(X), self.attributes, self._coder
        strength = check_amount("strength", strength)
        before = self._by_parts(
            "Reading attributes",
            len(images),
            lambda part: coder.guessed(images[part].pixels, features[part]),
            features.shape[1:],
        )
        values = attributes.values(before)
        for j, own in (moved := attributes.moved(values, given)).items():
            values[:, j] = own
        is_edited = np.isin(attributes.owners, list(moved))
        change = is_edited * (attributes.features(values) - before)

        def work(part: slice) -> Floats:
            return coder.edited(
                images[part].pixels, before[part], change[part], attributes.are_levels, strength
            )

        new = attributes.frame(values).iloc[:, list(moved)]
        frame = images.attributes.copy()
        for name, cells in new.items():
            at = match_name(name, list(frame))
            frame[name if at is None else frame.columns[at]] = cells
        return self._like(X, images.replaced(self._painted("Editing", len(images), work), frame))

    def transform(self, X: Any) -> Floats:
        if isinstance(self.painter, Flattened):
            return self._of_table("transform", X)
        images, features = self._given(X)

        def work(part: slice) -> Floats:
            own = self._coder.guessed(pixels := images[part].pixels, features[part])
            return np.hstack([self._coder.encode(pixels, own), own])

        return self._by_parts("Encoding", len(images), work, [self.n_latents_()])

    def _decoded(self, vectors: Floats) -> tuple[Floats, Floats]:
        latents, features = np.hsplit(vectors, [vectors.shape[1] - len(self.attributes.owners)])
        return self._coder.decode(latents, features), features

    def inverse_transform(self, X: Any) -> Any:
        vectors, size = np.asarray(X, dtype=float), self.n_latents_()
        if vectors.shape[1:] != (size,) or not (np.abs(vectors) < 1e30).all():
            raise DataError(
                f"Latent vectors must be finite numbers of shape (images, {size}); these have "
                f"shape {vectors.shape}."
            )
        pixels = self._painted(
            "Decoding", len(vectors), lambda part: self._decoded(vectors[part])[0]
        )
        return self._made(pixels, vectors[:, size - len(self.attributes.owners) :], self.is_bare)

    def interpolate(self, a: Any, b: Any, steps: int = 8) -> Any:
        ends = [self._images(end) for end in (a, b)]
        if wrong := [len(end) for end in ends if len(end) != 1]:
            raise DataError(f"Each end of the path must be one image, not {wrong[0]}.")
        start, stop = (self.transform(end)[0] for end in ends)
        levels, features = self._decoded(np.linspace(start, stop, check_count("steps", steps, 2)))
        # What the model misses of each end fades before the middle, so that nothing ghosts.
        fading = np.linspace(1, -1, steps).clip(0)[:, None, None, None] ** 2
        missed = ends[0].pixels - levels[:1], ends[1].pixels - levels[-1:]
        pixels = self.form.rounded(levels + fading * missed[0] + fading[::-1] * missed[1])
        return self._made(pixels, features, not isinstance(a, Images))

    def transfer_style(self, X: Any, reference: Any, strength: float) -> Any:
        images, looks, painter = self._images(X), self._images(reference), self.painter
        assert isinstance(painter, Networked)
        if len(looks) not in (1, len(images)):
            raise DataError(f"Give one reference, or one for each image, not {len(looks)}.")
        strength = check_amount("strength", strength)
        chosen = np.arange(len(images)) % max(len(looks), 1)

        def work(part: slice) -> Floats:
            return painter.restyled(images[part].pixels, looks[chosen[part]].pixels, strength)

        return self._like(X, images.replaced(self._painted("Restyling", len(images), work)))

    def _of_network(self, name: str, X: Any) -> Floats:
        images, features = self._given(X)

        def work(part: slice) -> Floats:
            own = self._coder.guessed(pixels := images[part].pixels, features[part])
            return getattr(self.painter, name)(pixels, own)

        return self._by_parts("Scoring", len(images), work)

    def _of_table(self, name: str, X: Any) -> Any:
        assert isinstance(self.painter, Flattened)
        images, features = self._given(X)
        return getattr(self.painter.model, name)(self.painter.matrix(images.pixels, features))

    def reconstruction_error(self, X: Any) -> Floats:
        return self._of_network("reconstruction_error", X)

    def elbo(self, X: Any) -> Floats:
        return self._of_network("elbo", X)

    def discriminate(self, X: Any) -> Floats:
        return self._of_network("discriminate", X)

    def predict(self, X: Any) -> Array:
        return self._of_table("predict", X)

    def predict_proba(self, X: Any) -> Floats:
        return self._of_table("predict_proba", X)

    def likelihood_kind_(self) -> str | None:
        return self.painter.likelihood

    def n_parameters_(self) -> int:
        return self.painter.n_parameters

    def n_features_in_(self) -> int:
        return self.form.size

    def n_latents_(self) -> int:
        return self._coder.n_latents + len(self.attributes.owners)

    def _extent(self) -> str:
        names = ", ".join(map(str, self.attributes.schema.names[:6]))
        more = " and more" * (len(self.attributes.schema.names) > 6)
        return f"{self.form} images" + (f" given {names}{more}" if names else "")

    def _records(self) -> list[dict[Any, Any]]:
        records = column_records(self.attributes.schema, {})
        return records or [{"images": str(self.form), "attributes": "none"}]


def _marked(mask: Any, n: int, form: Form) -> Bools:
    """(n, height, width, channels)."""
    if mask is None:
        raise SettingError(
            "Images have no gaps of their own. Mark the pixels to restore with mask=."
        )
    marks, sides = np.asarray(mask), form.shape[:2]
    if marks.dtype != bool and not (np.isin(marks, (0, 1)).all() or np.isin(marks, (0, 255)).all()):
        raise DataError("The mask must hold only True and False, or black and white.")
    if marks.shape[-2:] == sides and marks.shape[:-2] in ((), (1,), (n,)):
        marks = marks[..., None]
    try:
        if marks.shape[-3:-1] == sides:
            return np.broadcast_to(marks != 0, (n, *form.shape))
    except ValueError:
        pass
    raise DataError(
        f"The mask has shape {np.shape(mask)}. Give {sides} for all the images, or "
        f"{(n, *sides)} for each its own."
    )
