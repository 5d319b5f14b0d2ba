"""Models that turn rows into latent vectors and back."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError
from ptheta.core.settings import check_count
from ptheta.data.schema import Values
from ptheta.models.contract import or_images
from ptheta.models.neural.base import NeuralModel


class Coder(TransformerMixin, NeuralModel):
    @property
    @abstractmethod
    def n_latents_(self) -> int:
        """The length of a latent vector."""

    @abstractmethod
    def _to_latents(self, values: Values) -> Floats: ...

    @abstractmethod
    def _from_latents(self, latents: Floats) -> Values: ...

    @or_images
    def transform(self, X: Any) -> Floats:
        """Each row's latent vector: (rows, `n_latents_`)."""
        return self._to_latents(self._values(X))

    @or_images
    def inverse_transform(self, X: Any) -> Any:
        """The row of each latent vector, in the container and types of the training data."""
        return self._as_table(self._from_latents(self._checked_latents(X)))

    @or_images
    def interpolate(self, a: Any, b: Any, steps: int = 8) -> Any:
        """Rows along the straight latent path from the one row of `a` to that of `b`, ends too."""
        start, stop = (self._to_latents(self._one_row(end))[0] for end in (a, b))
        path = np.linspace(start, stop, check_count("steps", steps, least=2))
        return self._as_table(self._from_latents(path))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the latent dimensions."""
        return np.array([f"z{i}" for i in range(self.n_latents_)], dtype=object)

    def _one_row(self, X: Any) -> Values:
        values = self._values(X[None] if isinstance(X, np.ndarray) and X.ndim == 1 else X)
        if len(values[0]) != 1:
            raise DataError(f"Each end of the path must be one row, not {len(values[0])}.")
        return values

    def _checked_latents(self, X: Any) -> Floats:
        latents = np.asarray(X, dtype=float)
        if latents.shape[1:] != (self.n_latents_,) or not (np.abs(latents) < 1e30).all():
            raise DataError(
                f"Latent vectors must be finite numbers of shape (rows, {self.n_latents_}); these "
                f"have shape {latents.shape}."
            )
        return latents

    def _as_table(self, values: Values) -> Any:
        return self.schema_.assemble(self.schema_.write(values, np.random.default_rng()))
