"""Boltzmann machines of tables, restricted and not."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import TransformerMixin

from ptheta.core import settings
from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.progress import task, tell
from ptheta.core.settings import Seed
from ptheta.data.encoding import Encoding
from ptheta.data.scale_inference import FEW_HEAPS
from ptheta.data.schema import Schema, Values
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.boltzmann.layout import Layout, LogPartition
from ptheta.models.contract import Abilities, or_images
from ptheta.models.neural.gradient import Usual, Weights, layer_widths, steps_for
from ptheta.models.neural.guide import completer
from ptheta.models.neural.latent_model import LatentModel
from ptheta.models.neural.packing import Packing, pack

if TYPE_CHECKING:
    from ptheta.models.boltzmann.normalised import Normalised

_BATCH_SIZE = 128
_REVERSE_CHAINS = 128
_HURRIED_STEPS = 100
_SCORE_DRAWS = 64
_WIDE = 16
_LARGE = 1e5


@dataclass(kw_only=True, eq=False, repr=False)
class _Boltzmann(TransformerMixin, LatentModel):
    _heaping = FEW_HEAPS

    persistent: bool = True
    n_gibbs_steps: int | str = "auto"
    n_annealing_steps: int | str = "auto"

    @abstractmethod
    def _layout(self, packing: Packing, n_rows: int) -> Layout: ...

    @staticmethod
    def _build(layout: Layout, rng: np.random.Generator) -> Any:
        from ptheta.models.boltzmann.machine import Machine

        return Machine(layout, rng)

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.boltzmann.losses import Contrast

        n_annealing_steps = settings.check_count_or_auto(
            "n_annealing_steps", self.n_annealing_steps
        )
        encoding, n_rows = (
            Encoding.without_counts(schema, values, weights, "quantile"),
            len(values[0]),
        )
        layout = self._layout(Packing.of(encoding), n_rows)
        n_sweeps = settings.check_count_or_auto("n_gibbs_steps", self.n_gibbs_steps) or (
            1 if layout.is_lateral else 3
        )
        n_chains = _BATCH_SIZE * settings.check_switch("persistent", self.persistent)
        complete = completer(schema, values, weights)

        def encode(own: Values) -> Array:
            return pack(encoding, complete(own))[0]

        matrix = encode(values)
        machine = self._build(layout, rng)
        machine.start_at(machine.heads.independent_outputs(matrix, weights))
        usual = Usual(
            steps=steps_for(n_rows, 40 * max(1, layout.n_weights / 5e4), 2500, 80_000),
            batch_size=_BATCH_SIZE,
            learning_rate=min(0.01, 0.07 / max(layout.n_weights, 1) ** 0.25),
            epochs_remembered=100,
            row_work=layout.n_weights,
            patience=16,
        )
        n_steps = self._plan(usual, n_rows).steps or usual.steps
        contrast = Contrast(machine, n_chains, n_sweeps, _temperatures(layout, n_steps) // 8)
        history = self._train_rows(contrast, matrix, encode, weights, usual, rng)[0]
        n_annealing_steps = n_annealing_steps or _temperatures(
            layout, max(history.steps, default=0)
        )
        fitted = Weights.of(layout, machine)
        try:
            self.log_partition_, self.pool_ = _normalise(fitted, matrix, n_annealing_steps, rng)
        except KeyboardInterrupt:
            tell("Interrupted; the weights are kept, with a wide bracket on log Z.")
            history = replace(history, stopped="interrupted")
            self.log_partition_, self.pool_ = _normalise(fitted, matrix, _HURRIED_STEPS, rng)
        self.encoding_, self.weights_, self.history_ = encoding, fitted, history

    def _latents(self) -> "Normalised":
        return self._normalised(self._network())

    def _normalised(self, machine: Any) -> "Normalised":
        import torch

        from ptheta.models.boltzmann.normalised import Normalised

        return Normalised(
            machine, self.log_partition_.estimate, torch.from_numpy(self.pool_.copy())
        )

    def _log_prob(self, values: Values) -> Floats:
        from ptheta.models.neural.latent_inference import log_prob

        layout = self.weights_.layout
        n_draws = 2**layout.n_hidden if layout.sums_each_row else _SCORE_DRAWS
        # An energy and log Z nearly cancel, which single precision would show in an exact score.
        is_exact = self.likelihood_kind_ == "exact"
        machine = self._network(is_precise=True) if is_exact else self._network_for(len(values[0]))
        return log_prob(self._normalised(machine), self.encoding_, values, n_draws)

    def _log_recorded(self, X: Any, widths: Floats) -> Floats:
        doubt = self.log_partition_.upper - self.log_partition_.estimate
        return super()._log_recorded(X, widths) - doubt

    @property
    @or_images
    def likelihood_kind_(self) -> str:
        self._require_fitted()
        layout, found = self.weights_.layout, self.log_partition_
        is_exact = found.lower == found.upper and (layout.has_closed_form or layout.sums_each_row)
        return "exact" if is_exact else "estimate"

    def free_energy(self, X: Any) -> Floats:
        """Each row's F, in p(x) = exp(-F) / Z."""
        return -self.score_samples(X) - self.log_partition_.estimate

    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Seed = None) -> Any:
        """The rows after some rounds of Gibbs sampling that start from X."""
        import torch

        from ptheta.models.neural.latent_inference import decoded
        from ptheta.models.neural.noise import Fresh

        values = self._values(X)
        rows = torch.from_numpy(pack(self.encoding_, values)[0])
        rng, machine = settings.generator(random_state), self._network()
        with torch_mode(inference=True):
            noise, batch = Fresh(rows, rng), machine.heads.read(rows)
            states = machine.sweep(machine.posterior_logits(batch).sigmoid() - 0.5, noise, batch)
            for _ in range(settings.check_count("n_steps", n_steps) - 1):
                states = machine.sweep(states, noise)
        drawn = decoded(self._latents(), self.encoding_, states, rng)
        return self.schema_.assemble(self.schema_.write(drawn, rng))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the hidden units."""
        self._require_fitted()
        return np.array([f"h{i}" for i in range(self.weights_.layout.n_hidden)], dtype=object)

    @or_images
    def transform(self, X: Any) -> Floats:
        """The probability that each hidden unit is on, for each row."""
        from ptheta.models.neural.latent_inference import by_rows

        values = self._values(X)
        matrix = pack(self.encoding_, values)[0]
        machine = self._network_for(len(matrix))
        return by_rows(
            machine.heads, matrix, lambda batch, _: machine.posterior_logits(batch).sigmoid()
        )


def _temperatures(layout: Layout, n_training_steps: int) -> int:
    """A large machine that trained only briefly is smooth, and not worth long annealing."""
    if layout.n_weights < _LARGE:
        return int(max(8 * layout.n_weights**0.5, 1000))
    return int(np.clip(n_training_steps / 6, 160, 5000))


def _normalise(
    fitted: Weights, matrix: Array, n_steps: int, rng: np.random.Generator
) -> tuple[LogPartition, Bools]:
    import torch

    from ptheta.models.boltzmann import partition
    from ptheta.models.boltzmann.losses import whole_features
    from ptheta.models.boltzmann.machine import Machine
    from ptheta.models.neural.noise import Fresh

    layout = fitted.layout
    if layout.has_few_hidden_states or layout.has_few_visible_states:
        found, pool = partition.enumerated(fitted.network(Machine, is_precise=True), rng)
        return found, (pool > 0).numpy()
    rows = torch.from_numpy(matrix[rng.integers(len(matrix), size=_REVERSE_CHAINS)])
    machine = fitted.network(Machine)
    features = whole_features(machine.heads, rows, Fresh(rows, rng))
    with task("Estimating log Z", 1):
        found, pool = partition.bracketed(
            machine, features, 512 if layout.n_weights < _LARGE else 256, n_steps, rng
        )
    return found, (pool > 0).numpy()


@dataclass(kw_only=True, eq=False, repr=False)
class RBM(_Boltzmann):
    """A restricted Boltzmann machine: p(x) is the sum of exp(-E(x, h)) / Z over binary h.

    Visible units are binary, categorical or, for warped numbers, Gaussian. `log_partition_` is
    log Z: exact where one side of the machine has few states, and otherwise bracketed.

    Args:
        hidden: the number of hidden units.
        persistent: whether the chains run on between batches, or start from each batch.
        n_gibbs_steps: their rounds for each batch.
        n_annealing_steps: the temperatures on the way to log Z. More narrow the bracket.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="an energy with one layer of hidden switches; strong on binary tables",
        data="table",
        columns="any",
        likelihood="estimate",
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=("impute",),
    )

    hidden: int | str = "auto"

    def _layout(self, packing: Packing, n_rows: int) -> Layout:
        usual = 16 * int(np.clip(round((n_rows * packing.n_features) ** 0.5 / 220), 1, 32))
        return Layout(packing, (settings.check_count_or_auto("hidden", self.hidden) or usual,))

    def _is_promising(self, schema: Schema) -> bool:
        return len(schema.columns) >= _WIDE and all(own.kind == "binary" for own in schema.columns)


@dataclass(kw_only=True, eq=False, repr=False)
class BoltzmannMachine(_Boltzmann):
    """A Boltzmann machine with several hidden layers (Salakhutdinov and Hinton 2009), or with
    connections within them.

    Args:
        hidden: the widths of the hidden layers. One number makes two layers.
        lateral: whether the units of a hidden layer are connected. They are then drawn one by one,
            so keep such layers small.

    The other arguments are those of `RBM`.
    """

    abilities = Abilities(
        summary="an energy with deep or interconnected hidden switches",
        data="table",
        columns="any",
        likelihood="estimate",
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=("impute",),
    )

    hidden: int | Sequence[int] | str = "auto"
    lateral: bool = False

    def _layout(self, packing: Packing, n_rows: int) -> Layout:
        is_lateral = settings.check_switch("lateral", self.lateral)
        first = 16 * int(np.clip(round((n_rows * packing.n_features) ** 0.5 / 300), 1, 32))
        usual = (16,) if is_lateral else (first, first // 2)
        return Layout(packing, layer_widths("hidden", self.hidden, usual), is_lateral)

    def _is_promising(self, schema: Schema) -> bool:
        return False
