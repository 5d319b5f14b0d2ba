"""A model of tables as a model of images, with a column for each value and each attribute."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.core.records import stored
from ptheta.data.columns import Levels
from ptheta.data.images.form import Form
from ptheta.models.contract import Model, Saved
from ptheta.models.pixels.attributes import Attributes
from ptheta.models.pixels.painter import Lesson, Painter

MOST_VALUES = 2**14
_MOST_CORRELATED = 1200
# A model of real columns would put spikes on the features of levels.
_FEATURE_BLUR = 0.05


@stored("flattened")
@dataclass(frozen=True, eq=False)
class Flattened(Painter):
    saved: Saved
    form: Form
    attributes: Attributes

    @classmethod
    def fit(cls, family: Model, lesson: Lesson) -> "Flattened":
        model, form, rng = clone(family), lesson.images.form, lesson.rng
        is_real = model.abilities.columns == "real"
        is_full = getattr(model, "covariance_type", None) in ("full", "tied")
        if form.size > (most := _MOST_CORRELATED if is_full else MOST_VALUES):
            raise DataError(
                f"{type(model).__name__}{' with full covariances' * is_full} takes images of up "
                f"to {most:,} values, and {form} has {form.size:,}. Open them at a smaller size, "
                "or use PixelGaussian or a convolutional model."
            )
        values = lesson.images.pixels.reshape(-1, form.size)
        if is_real:
            blurred = lesson.features + _FEATURE_BLUR * rng.standard_normal(lesson.features.shape)
            matrix, kinds = np.hstack([_dequantised(values, rng), blurred]), None
        else:
            matrix = np.hstack([values, lesson.values]) if lesson.values.size else values
            names = ["binary" if form.n_levels == 2 else "integer"] * form.size + [
                "categorical" if isinstance(column, Levels) else "real"
                for column in lesson.attributes.schema.columns
            ]
            kinds = dict(enumerate(names))
        model.set_params(column_types=kinds).fit(matrix, sample_weight=lesson.weights)
        return cls(model._saved(), form, lesson.attributes)

    @cached_property
    def model(self) -> Any:
        return self.saved.restored()

    def __reduce__(self) -> tuple[Any, ...]:
        return Flattened, (self.saved, self.form, self.attributes)

    @property
    def likelihood(self) -> str | None:
        is_exact = self.model.abilities.marginalises_gaps or not self.attributes.guide
        return self.model.likelihood_kind_ if is_exact else "estimate"

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters_

    def fitted(self, name: str) -> Any:
        return getattr(self.model, name)

    def matrix(self, pixels: Array, features: Floats) -> Floats:
        is_real = self.model.abilities.columns == "real"
        beside = features if is_real else self.attributes.values(features)
        return np.hstack([pixels.reshape(len(pixels), self.form.size), beside])

    def _blank(self, features: Floats) -> Floats:
        return self.matrix(np.full((len(features), self.form.size), np.nan), features)

    def log_prob(self, pixels: Array, features: Floats) -> Floats:
        joint = self.model.score_samples(self.matrix(pixels, features))
        if self.attributes.guide and self.model.abilities.marginalises_gaps:
            return joint - self.model.score_samples(self._blank(features))
        return joint - self.attributes.log_prob(self.attributes.values(features))

    def log_recorded(self, pixels: Array, features: Floats) -> Floats:
        if self.model.abilities.columns == "real":
            pixels = _dequantised(pixels, np.random.default_rng(0))
        return self.log_prob(pixels, features)

    def draw(self, features: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        if temperature != 1:
            raise UnsupportedError(f"{self.saved.name} has no temperature.")
        if not self.attributes.guide:
            return self.model.sample(len(features), random_state=rng)
        drawn = self.model.impute(self._blank(features), draw=True, random_state=rng)
        return drawn[:, : self.form.size]

    def fill(
        self, pixels: Array, hidden: Bools, features: Floats, draw: bool, rng: np.random.Generator
    ) -> Floats:
        matrix = self.matrix(np.where(hidden[..., None], np.nan, pixels), features)
        return self.model.impute(matrix, draw=draw, random_state=rng)[:, : self.form.size]


def _dequantised(pixels: Array, rng: np.random.Generator) -> Floats:
    return pixels + rng.random(pixels.shape, np.float32) - np.float32(0.5)
