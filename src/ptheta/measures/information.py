"""Entropy and divergences in nats, of arrays of probabilities and of closed forms."""

import math

import numpy as np
from scipy import linalg, special

from ptheta.core.arrays import Floats


def entropy(p: Floats) -> float:
    return float(special.entr(p).sum())


def cross_entropy(p: Floats, q: Floats) -> float:
    return float(-special.xlogy(p, q).sum())


def kl_divergence(p: Floats, q: Floats) -> float:
    return float(special.rel_entr(p, q).sum())


def js_divergence(p: Floats, q: Floats) -> float:
    # Doubling each, in place of halving their sum, cannot underflow.
    both = p + q
    return (kl_divergence(2 * p, both) + kl_divergence(2 * q, both)) / 4


def poisson_kl(rates: Floats, others: Floats) -> float:
    return float(special.kl_div(rates, others).sum())


def normal_entropy(covariance: Floats) -> float:
    return (
        float(np.linalg.slogdet(covariance)[1] + len(covariance) * math.log(2 * math.pi * math.e))
        / 2
    )


def normal_kl(shift: Floats, first: Floats, second: Floats) -> float:
    """Of two normals with these covariances, whose means differ by `shift`."""
    ours, theirs = np.linalg.cholesky(first), np.linalg.cholesky(second)
    whitened = linalg.solve_triangular(theirs, np.column_stack([ours, shift]), lower=True)
    return float(((whitened**2).sum() - len(shift)) / 2 - np.log(whitened.diagonal()).sum())
