"""Made-up images, and small fitted models of them."""

from functools import cache

import numpy as np
import pandas as pd

import ptheta

SIDES = (6, 5)
SMALL = {
    "PixelCNN": {"hidden": 8, "n_layers": 2},
    "PixelRNN": {"hidden": 8},
    "NormalizingFlow": {"learning_rate": 0.02, "hidden": 8, "n_layers": 2},
    "VAE": {"hidden": 8, "n_latents": 3, "n_score_draws": 8},
    "VAEGAN": {"hidden": 8, "n_latents": 3, "n_score_draws": 8},
    "Autoencoder": {"hidden": 8, "n_latents": 3},
    "GAN": {"hidden": 8, "n_latents": 3},
    "NADE": {"hidden": 32, "n_orders": 1},
    "RBM": {"hidden": 12},
    "BoltzmannMachine": {"hidden": 4, "n_annealing_steps": 30, "learning_rate": 0.05},
    "Mixture": {"n_components": 2, "shape": "linear", "n_init": 1},
    "GaussianMixture": {"n_components": 2},
}


def lamps(n=300, mode="grey", seed=0, sides=SIDES):
    """Each image has its own brightness, and its top rows are bright where it is `lit`."""
    rng = np.random.default_rng(seed)
    lit, n_channels = rng.random(n) < 0.5, 3 if mode == "colour" else 1
    levels = 80 + 18 * rng.standard_normal((n, 1, 1, 1)) + rng.normal(0, 4, (n, *sides, n_channels))
    levels[:, :2] += 100 * lit[:, None, None, None]
    pixels = levels.round().clip(0, 255).astype(np.uint8)
    pixels = pixels if mode == "colour" else pixels[..., 0]
    return ptheta.Images(pixels > 100 if mode == "binary" else pixels, pd.DataFrame({"lit": lit}))


def lamp_of(images):
    """How much brighter the top rows are than the rest."""
    pixels = np.asarray(images, float).reshape(len(images), SIDES[0], -1)
    return pixels[:, :2].mean((1, 2)) - pixels[:, 2:].mean((1, 2))


def small(family, steps=12, **arguments):
    usual = SMALL.get(family.__name__, {}) | (
        {"max_steps": steps} if family.abilities.neural else {}
    )
    return family(random_state=0, **usual | arguments)


@cache
def taught(family):
    return small(family, 2000 if family is ptheta.RBM else 250).fit(lamps())
