"""Entropy and divergences in nats, of arrays of probabilities and of closed forms."""

import math

import numpy as np
import pandas as pd
from scipy import linalg, special

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import kernel

_SHRINKING = 2.0**-64


@kernel
def normalise(counts: Floats) -> bool:
    """Divide them by their sum, in place, if they are finite, not negative and not all 0."""
    total, n_fit = 0.0, 0
    for at in range(len(counts)):
        total, n_fit = total + counts[at], n_fit + ((counts[at] >= 0) & (counts[at] < np.inf))
    if n_fit < len(counts) or not total:
        return False
    if total == np.inf:
        total = 0.0
        for at in range(len(counts)):
            counts[at] *= _SHRINKING
            total += counts[at]
    for at in range(len(counts)):
        counts[at] /= total
    return True


def entropy(p: Floats) -> float:
    return float(special.entr(p).sum())


def cross_entropy(p: Floats, q: Floats) -> float:
    return float(-special.xlogy(p, q).sum())


def kl_divergence(p: Floats, q: Floats) -> float:
    return float(special.rel_entr(p, q).sum())


@kernel
def js_divergence(p: Floats, q: Floats) -> float:
    total = 0.0
    for at in range(len(p)):
        for own in p[at], q[at]:
            # Doubling each, in place of halving their sum, cannot underflow.
            total += own * math.log(2 * own / (p[at] + q[at])) if own > 0 else 0.0
    return total / 2


def js_terms(log_ratios: Floats) -> Floats:
    """log p / m, where m is the average of p and q, from log p / q."""
    return math.log(2) - np.logaddexp(0.0, -log_ratios)


def joint_entropy(columns: list[Ints], shares: Floats | None) -> float:
    """Of rows of codes from 0, which are equally likely or have these shares."""
    cells = columns[0]
    for codes in columns[1:]:
        cells = cells * (codes.max() + 1) + codes
        cells = cells if cells.max() < len(cells) else pd.factorize(cells)[0]
    totals = np.bincount(cells, shares)
    return entropy(totals / totals.sum())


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
