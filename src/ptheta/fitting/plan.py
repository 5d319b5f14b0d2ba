"""What a gradient fit is asked to do, and what it did. Neither needs PyTorch."""

from dataclasses import dataclass, field

from ptheta.core.atomic import PathLike
from ptheta.core.records import stored


@dataclass(frozen=True)
class Plan:
    """The run lasts `steps`, or `time_budget` seconds, whichever ends first. One may be None."""

    steps: int | None
    batch_size: int
    learning_rate: float
    weight_decay: float
    validation_fraction: float = 0.1
    time_budget: float | None = None
    checkpoint: PathLike | None = None
    device: str = "auto"
    n_threads: int = 1
    # The model's own arguments and seed: a checkpoint with others is of another run.
    identity: str = ""
    momentum: float = 0.9
    # The checks in a row, of 16 in a run, that may bring no improvement.
    patience: int = 5
    most_validation_rows: int = 2000


@stored("history")
@dataclass(frozen=True)
class History:
    """The mean losses at each check.

    `stopped` is "finished", "no improvement" or "interrupted". `n_recoveries` counts the times that
    a loss was not finite, and training went back to good weights at half the learning rate.
    `measures` holds what else the model measured at each check.
    """

    steps: tuple[int, ...] = ()
    training_loss: tuple[float, ...] = ()
    validation_loss: tuple[float, ...] = ()
    best_step: int = 0
    n_recoveries: int = 0
    stopped: str = "finished"
    measures: dict[str, tuple[float, ...]] = field(default_factory=dict)
