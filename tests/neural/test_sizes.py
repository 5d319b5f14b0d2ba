import tracemalloc

import numpy as np
import pytest
import torch

import ptheta
from ptheta.models.neural.heads import Heads
from ptheta.models.neural.packing import Packing

ROWS = np.random.default_rng(0).normal(size=(60, 3))
IMAGES = np.zeros((4, 8, 8), np.uint8)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (ptheta.NADE(hidden=10**6), ROWS, "weights"),
        (ptheta.NADE(n_bins=10**9), ROWS, "n_bins can be at most"),
        (ptheta.NADE(n_orders=10**9), ROWS, "n_orders can be at most"),
        (ptheta.NormalizingFlow(hidden=10**5), ROWS, "weights"),
        (ptheta.NormalizingFlow(hidden=1, n_layers=10**6), ROWS, "layers"),
        (ptheta.VAE(n_latents=10**8), ROWS, "weights"),
        (ptheta.VAE(n_score_draws=10**9), ROWS, "n_score_draws can be at most"),
        (ptheta.GAN(hidden=10**5), ROWS, "weights"),
        (ptheta.RBM(hidden=10**9), ROWS, "weights"),
        (ptheta.BoltzmannMachine(hidden=10**5), ROWS, "weights"),
        (ptheta.PixelCNN(hidden=10**4), IMAGES, "weights"),
        (ptheta.PixelCNN(n_layers=10**5), IMAGES, "layers"),
        (ptheta.PixelRNN(hidden=10**4), IMAGES, "weights"),
        (ptheta.NormalizingFlow(hidden=10**4), IMAGES, "weights"),
        (ptheta.VAEGAN(n_latents=10**7), IMAGES, "weights"),
        (ptheta.GAN(), np.zeros((2, 513, 512), np.uint8), "pixels"),
    ],
)
def test_too_large_a_network_is_refused_before_it_takes_memory(model, data, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        model.fit(data)
    tracemalloc.start()
    try:
        with pytest.raises(ptheta.PthetaError):
            model.fit(data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_levels", [3, 32, 75])
def test_each_of_many_levels_is_normalised_alone(n_levels):
    rng = np.random.default_rng(0)
    sizes = rng.integers(3, 7, n_levels).tolist()
    heads, logits = (
        Heads(Packing(sizes, 0)).double(),
        torch.tensor(rng.normal(size=(2, 5, sum(sizes)))),
    )
    parts = logits.split(sizes, -1)
    totals = torch.stack([own.logsumexp(-1) for own in parts], -1)
    torch.testing.assert_close(heads.log_totals(logits)[1], totals)
    chances = torch.cat([own.softmax(-1) for own in parts], -1)
    torch.testing.assert_close(heads.probabilities(logits), chances)
