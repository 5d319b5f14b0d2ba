"""RBM and VAE on binarised MNIST, whose four IDX files are in the data folder's `mnist`."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

import ptheta
from benchmarks.harness import Row, shown
from benchmarks.synthetic import figure
from ptheta.models.boltzmann import partition
from ptheta.models.boltzmann.layout import Layout
from ptheta.models.boltzmann.machine import Machine
from ptheta.models.neural.packing import Packing

HIDDEN = 500
PEER_EPOCHS = 10


def binarised(data: Path) -> list[np.ndarray]:
    """Each pixel is drawn once, as Bernoulli(grey / 255)."""
    files = (data / f"mnist/{part}-images-idx3-ubyte" for part in ("train", "t10k"))
    greys = (np.fromfile(path, np.uint8, offset=16).reshape(-1, 784) for path in files)
    rng = np.random.default_rng(0)
    return [rng.random(own.shape, np.float32) < own / 255 for own in greys]


@torch.no_grad()
def _peer_loss(peer: BernoulliRBM, training: np.ndarray, test: np.ndarray) -> float:
    """scikit-learn has no likelihood, so its weights are annealed as ptheta's are."""
    rng, weights = np.random.default_rng(0), torch.tensor(peer.components_.T)
    machine = Machine(Layout(Packing([2] * 784, 0), (HIDDEN,)), rng)
    machine.start_at(torch.tensor(training.mean(axis=0), dtype=torch.float32).logit(1e-5))
    machine.weights[:] = weights
    machine.visible_biases[:] = torch.tensor(peer.intercept_visible_) + weights.sum(1) / 2
    machine.hidden_biases[:] = torch.tensor(peer.intercept_hidden_) + machine.means @ weights
    found = partition.bracketed(machine, torch.tensor(training[:64]).float(), 128, 3000, rng)[0]
    return found.estimate - machine.log_visible(torch.tensor(test).float()).mean().item()


def timed_fit(model, rows: np.ndarray) -> float:
    started = time.perf_counter()
    model.fit(rows)
    return time.perf_counter() - started


def rbm_race(data: Path | None) -> Iterator[Row]:
    if not data or not (data / "mnist").exists():
        return
    training, test = binarised(data)
    runs = []
    for rate, batch_size in (0.01, 20), (0.01, 64), (0.03, 64):
        peer = BernoulliRBM(
            HIDDEN, learning_rate=rate, batch_size=batch_size, n_iter=PEER_EPOCHS, random_state=0
        )
        seconds = timed_fit(peer, training.astype(np.float32))
        runs.append((_peer_loss(peer, training, test), seconds))
    goal, peer_seconds = min(runs)
    for steps in 250, 500, 1000, 2000, 4000, 8000:
        model = ptheta.RBM(hidden=HIDDEN, max_steps=steps, random_state=0)
        seconds = timed_fit(model, training)
        if (loss := -model.score(test)) <= goal:
            break
    ratio = peer_seconds / seconds
    yield Row(
        "RBM, time to BernoulliRBM's test -log p, MNIST",
        f"{shown(seconds)}, {loss:.1f}",
        f"scikit-learn {shown(peer_seconds)}, {goal:.1f}",
        ratio,
        "3x",
        ratio >= 3 and loss <= goal,
    )


def mnist(data: Path | None) -> Iterator[Row]:
    if not data or not (data / "mnist").exists():
        return
    training, test = binarised(data)
    for model, published in (ptheta.RBM(hidden=HIDDEN), 86.3), (ptheta.VAE(), 88.6):
        seconds = timed_fit(model.set_params(random_state=0), training)
        job = f"{type(model).__name__} test -log p, MNIST, in {shown(seconds)}"
        yield figure(job, -model.score(test), published, 90, True, 1, "published")


SUITES = {"rbm-race": rbm_race, "mnist": mnist}
