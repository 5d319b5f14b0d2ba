"""The arguments, the training plan and the saved weights of every neural model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from ptheta.core import ranks, settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import SettingError
from ptheta.core.optional import require_torch
from ptheta.core.records import stored
from ptheta.core.settings import Seed
from ptheta.core.threads import thread_count
from ptheta.data.inference import ColumnTypes
from ptheta.fitting.plan import History, Plan
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.contract import Model, Saved

if TYPE_CHECKING:
    from torch import nn

    from ptheta.fitting.objective import Objective

# Multiplications in a batch, below which a second thread hardly helps.
_WORK_FOR_THREADS = 3e7

# Makes the network of a layout, with random weights.
Builder = Callable[[Any, np.random.Generator], Any]


@stored("weights")
@dataclass(frozen=True, eq=False)
class Weights:
    """A fitted network as plain arrays, and the `layout` from which it is built again."""

    layout: Any
    arrays: dict[str, Array]

    @classmethod
    def of(cls, layout: Any, network: "nn.Module | None") -> "Weights":
        tensors = {} if network is None else network.state_dict()
        return cls(layout, {name: tensor.numpy() for name, tensor in tensors.items()})

    @cached_property
    def _networks(self) -> dict[bool, Any]:
        return {}

    def network(self, build: Builder, is_precise: bool = False) -> Any:
        """In evaluation mode. Double precision keeps a row's score from depending on the rows
        beside it.
        """
        if is_precise not in self._networks:
            require_torch("This model")
            import torch

            with torch_mode(inference=False):
                network = build(self.layout, np.random.default_rng(0))
                network.load_state_dict(
                    {key: torch.tensor(own) for key, own in self.arrays.items()}
                )
                network.to(torch.float64 if is_precise else torch.float32)
            self._networks[is_precise] = network.requires_grad_(False).eval()
        return self._networks[is_precise]

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.layout, self.arrays)


class Usual(NamedTuple):
    """A family's choices for the arguments left at "auto".

    Weight decay forgets in `epochs_remembered`, so it is stronger the less data there is.
    `row_work` is about the multiplications that the network spends on a row.
    """

    steps: int
    batch_size: int
    learning_rate: float
    epochs_remembered: float
    row_work: float
    momentum: float = 0.9
    patience: int = 5
    most_validation_rows: int = 2000


@dataclass(kw_only=True, eq=False, repr=False)
class GradientModel(Model):
    """A model that the gradient trainer fits.

    Args:
        max_steps, batch_size, learning_rate, weight_decay: of AdamW. "auto" follows the data's
            size.
        validation_fraction: the share of rows, up to 2,000, that chooses the best weights.
        time_budget: seconds to train for, in place of a number of steps. A seed then no longer
            repeats.
        checkpoint: a file to keep the training state in, and to resume from if it is there.
        device: where to train; "auto" is CUDA if there is one.
        column_types: kinds for any columns, in place of the guesses.
        n_jobs: threads for training. By default a small network gets one, since more hardly help.
    """

    _unsaved_arguments: ClassVar[tuple[str, ...]] = ("device",)

    max_steps: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    validation_fraction: float = 0.1
    time_budget: float | None = None
    checkpoint: PathLike | None = None
    device: str = "auto"
    column_types: ColumnTypes = None
    random_state: Seed = None
    n_jobs: int | None = None

    def _train(
        self,
        objective: "Objective | None",
        data: Array,
        weights: Floats | None,
        usual: Usual,
        rng: np.random.Generator,
    ) -> tuple[History, Ints]:
        """The history and the validation rows. If nothing varies, nothing is trained."""
        from ptheta.fitting.trainer import train

        plan = self._plan(usual, len(data))
        if objective is None or not data.shape[1]:
            return History(), np.empty(0, np.intp)
        return train(objective, data, weights, plan, int(rng.integers(2**62)))

    def _plan(self, usual: Usual, n_rows: int) -> Plan:
        def amount(name: str, default: Any) -> Any:
            value = getattr(self, name)
            return default if value in ("auto", None) else settings.check_amount(name, value)

        batch_size = settings.check_count_or_auto("batch_size", self.batch_size) or usual.batch_size
        budget, rate = amount("time_budget", None), amount("learning_rate", usual.learning_rate)
        steps = settings.check_count_or_auto("max_steps", self.max_steps)
        held_out = settings.check_amount("validation_fraction", self.validation_fraction)
        if not rate or budget == 0 or held_out >= 1:
            raise SettingError(
                "learning_rate and time_budget must be above 0, and validation_fraction below 1."
            )
        decay = min(batch_size / (n_rows * usual.epochs_remembered), 0.02) / rate
        is_light = self.n_jobs is None and batch_size * usual.row_work < _WORK_FOR_THREADS
        return Plan(
            steps or (None if budget else usual.steps),
            batch_size,
            rate,
            amount("weight_decay", decay),
            held_out,
            budget,
            self.checkpoint,
            self.device,
            1 if is_light else thread_count(self.n_jobs),
            self._identity(),
            usual.momentum,
            usual.patience,
            usual.most_validation_rows,
        )

    def _generator(self) -> np.random.Generator:
        """Processes that train together start alike."""
        if ranks.n_ranks() == 1:
            return super()._generator()
        from ptheta.fitting.team import Team

        return Team().shared(super()._generator())

    @classmethod
    def _restore(cls, saved: Saved) -> Self:
        require_torch(cls.__name__)
        return super()._restore(saved)


def layer_widths(name: str, value: Any, usual: tuple[int, ...]) -> tuple[int, ...]:
    """A list of widths as given, one width for as many layers as usual, or "auto"."""
    if isinstance(value, list | tuple) and value:
        return tuple(settings.check_count(name, width) for width in value)
    width = settings.check_count_or_auto(name, value)
    return (width,) * len(usual) if width else usual


def steps_for(n_rows: int, a_root_row: float, least: int, most: int) -> int:
    """Steps that grow with the root of the rows. A handful of rows needs only a few."""
    return int(min(np.clip(a_root_row * n_rows**0.5, least, most), least * (n_rows + 50) / 1200))
