"""The one gradient trainer: batches, validation, early stopping, checkpoints, devices, teams."""

import copy
import math
import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError, first_line
from ptheta.core.progress import task, tell
from ptheta.fitting.adamw import AdamW
from ptheta.fitting.checkpoints import Checkpoint, State
from ptheta.fitting.journal import fingerprint
from ptheta.fitting.objective import Objective
from ptheta.fitting.plan import History, Plan
from ptheta.fitting.team import Team
from ptheta.fitting.torch_mode import torch_mode

_CHECKS = 16
_MOST_RECOVERIES = 10
_WARM_UP_STEPS = 20
# The learning rate falls to zero over this last share of the run.
_COOLING = 0.7
# The weights that are judged and kept are an average over about this share of the steps so far.
_AVERAGED = 0.05


class Trained(NamedTuple):
    history: History
    validation_rows: Ints


def resolve_device(name: str) -> torch.device:
    try:
        device = torch.device(
            ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
        )
        if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise SettingError(
            f'Cannot use device {name!r}: {first_line(error)}. Use "auto" or "cpu".'
        ) from error
    return device


def train(
    network: Objective, data: Array, weights: Floats | None, plan: Plan, seed: int
) -> Trained:
    """Fit the network to the rows of `data`, and leave it on the CPU with its best weights."""
    with torch_mode(inference=False, n_threads=plan.n_threads):
        return _Run(network, data, weights, plan, seed).finish()


def _home_of(data: Array, device: torch.device) -> torch.device:
    """The device, unless the rows would take more than half of its free memory."""
    is_too_large = device.type == "cuda" and 2 * data.nbytes > torch.cuda.mem_get_info(device)[0]
    return torch.device("cpu") if is_too_large else device


def _has_quick_halves(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _check_same_data(team: Team, data: Array, plan: Plan) -> None:
    own = fingerprint((data.shape, plan.identity), [data[:: 1 + len(data) // 100]])
    if team.sums(team.shared(own) != own)[0]:
        raise DataError("Under torchrun, every process must fit the same model to the same data.")


def _weights_of(network: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in network.state_dict().items()}


class _Run:
    def __init__(
        self, network: Objective, data: Array, weights: Floats | None, plan: Plan, seed: int
    ) -> None:
        self.plan, self.weights, device = plan, weights, resolve_device(plan.device)
        self.team, self.device = Team(), device
        if self.team.size > 1:
            _check_same_data(self.team, data, plan)
            network.load_state_dict(self.team.shared(network.state_dict()))
        self.data = torch.as_tensor(data, device=_home_of(data, device))
        self.is_in_halves = network.tolerates_half and _has_quick_halves(device)
        self.network = network.to(device)
        self.averaged = copy.deepcopy(self.network).requires_grad_(False)
        self.optimiser = AdamW(self.network, plan)
        self.turns = self.network.turns()
        self.means, self.latest = list(self.averaged.parameters()), list(network.parameters())
        self.state = State(self.team.shared(seed), best=_weights_of(network))
        self.checkpoint = plan.checkpoint and Checkpoint(plan, data, weights, network, self.team)
        if self.checkpoint:
            self.state = (
                self.checkpoint.restore(self.network, self.averaged, self.optimiser) or self.state
            )
        order = np.random.default_rng([self.state.seed, 0]).permutation(len(data))
        n_held_out = min(int(len(data) * plan.validation_fraction), plan.most_validation_rows)
        self.validation, self.training = order[:n_held_out], order[n_held_out:]
        self.batch_size = min(max(plan.batch_size, self.team.size), len(self.training))
        if self.batch_size < self.team.size:
            raise DataError(f"{self.team.size} processes need at least as many training rows.")
        self.epoch: tuple[int, Ints] = -1, self.training

    def finish(self) -> Trained:
        state, stopped = self.state, "finished"
        try:
            with task("Training", 100) as advance:
                shown = 0
                for progress in self._steps():
                    advance(int(100 * progress) - shown)
                    shown = int(100 * progress)
            stopped = "no improvement" if self._has_stalled() else stopped
        except KeyboardInterrupt:
            stopped = "interrupted"
            if self.team.size > 1:
                raise  # The others may be anywhere in their step.
            self._check(math.nan)
            tell(f"Interrupted at step {state.step}; the best weights so far are kept.")
        self.network.load_state_dict(state.best)
        self.network.cpu()
        return Trained(replace(state.history, stopped=stopped), self.validation)

    def _progress(self) -> float:
        plan, state = self.plan, self.state
        by_steps = state.step / plan.steps if plan.steps else 0.0
        return min(
            1.0, max(by_steps, state.seconds / plan.time_budget if plan.time_budget else 0.0)
        )

    def _steps(self) -> Iterator[float]:
        state, losses = self.state, []
        started = time.perf_counter() - state.seconds
        while (progress := self._progress()) < 1 and not self._has_stalled():
            losses.append(self._step(progress))
            state.seconds = time.perf_counter() - started
            if self.plan.time_budget:
                state.seconds = self.team.sums(state.seconds / self.team.size)[0]
            if int(self._progress() * _CHECKS) > int(progress * _CHECKS):
                self._check(
                    float(np.mean([loss for loss in losses if math.isfinite(loss)] or math.nan))
                )
                losses.clear()
                if self.checkpoint:
                    self.checkpoint.save(state, self.network, self.averaged, self.optimiser)
            yield self._progress()

    def _step(self, progress: float) -> float:
        state, self.network.progress = self.state, progress
        # A team shares out the batch that one process would take.
        team = self.team
        rows = self._rows(self._batch()[team.rank :: team.size])
        rng = np.random.default_rng([state.seed, 2 + team.rank, state.step])
        state.step += 1
        pace = min(1.0, state.step / _WARM_UP_STEPS, (1 - progress) / _COOLING)
        rate = self.plan.learning_rate * pace / 2**state.history.n_recoveries
        for turn in self.turns:
            with (
                torch.autocast(self.device.type, torch.bfloat16)
                if self.is_in_halves
                else nullcontext()
            ):
                loss = turn.loss(rows, rng)
            loss = loss if team.size == 1 else loss * (len(rows) / self.batch_size)
            if not math.isfinite(value := team.sums(loss.item())[0]):
                self._recover()
                return value
            self.optimiser.step(team.gradients(loss, turn.parameters), turn.parameters, rate)
        with torch.no_grad():
            for mean, latest in zip(self.means, self.latest, strict=True):
                mean.lerp_(latest, 1 / (1 + _AVERAGED * state.step))
        return value

    def _rows(self, indices: Ints) -> Tensor:
        return self.data[torch.as_tensor(indices, device=self.data.device)].to(self.device)

    def _batch(self) -> Ints:
        """Each epoch has its own seed, so a resumed run sees the batches of an unbroken one."""
        epoch, position = divmod(self.state.step, len(self.training) // self.batch_size)
        if epoch != self.epoch[0]:
            rng, rows = np.random.default_rng([self.state.seed, 1, epoch]), self.training
            if self.weights is not None:
                cumulative = self.weights[rows].cumsum()
                rows = rows[
                    cumulative.searchsorted(
                        (np.arange(len(rows)) + rng.random()) / len(rows) * cumulative[-1]
                    )
                ]
            self.epoch = epoch, rng.permutation(rows)
        return self.epoch[1][position * self.batch_size :][: self.batch_size]

    def _recover(self) -> None:
        history = self.state.history
        if history.n_recoveries >= _MOST_RECOVERIES:
            raise DataError(
                "Training keeps giving a loss that is not finite. Use a lower learning_rate."
            )
        self.network.load_state_dict(self.state.best)
        self.averaged.load_state_dict(self.state.best)
        self.optimiser = AdamW(self.network, self.plan)
        self.state.history = replace(history, n_recoveries=history.n_recoveries + 1)

    @torch.no_grad()
    def _check(self, training_loss: float) -> None:
        state, history = self.state, self.state.history
        # With no rows to spare, the training rows still show whether the weights are sound.
        spare = self.training[: self.plan.most_validation_rows]
        rows = self.validation if len(self.validation) else spare
        weights = None if self.weights is None else self.weights[rows]
        is_judge = not self.team.rank
        measures = self.team.shared(
            is_judge and self.averaged.judge(self._rows(rows), weights, self.batch_size)
        )
        loss = measures.pop("loss")
        if loss < min(
            (past for past in history.validation_loss if math.isfinite(past)), default=math.inf
        ):
            state.best, history = _weights_of(self.averaged), replace(history, best_step=state.step)
        state.history = replace(
            history,
            steps=(*history.steps, state.step),
            training_loss=(*history.training_loss, training_loss),
            validation_loss=(*history.validation_loss, loss),
            measures={
                name: (*history.measures.get(name, ()), value) for name, value in measures.items()
            },
        )

    def _has_stalled(self) -> bool:
        history = self.state.history
        return sum(step > history.best_step for step in history.steps) >= self.plan.patience
