"""Entropy, divergences and codes, of probabilities, counts or fitted models.

Amounts are in nats unless `base=2`.

>>> shares = [1 / 8, 1 / 8, 1 / 4, 1 / 2]
>>> entropy(shares, base=2), kl_divergence(shares, [1, 1, 1, 1], base=2)
(1.75, 0.25)
>>> HuffmanCode(shares).lengths
{0: 3, 1: 3, 2: 2, 3: 1}
"""

from ptheta.api.information.amounts import Amount
from ptheta.api.information.coding import HuffmanCode
from ptheta.api.information.dependence import conditional_entropy, mutual_information
from ptheta.api.information.divergences import (
    cross_entropy,
    entropy,
    js_divergence,
    kl_divergence,
    self_information,
)
from ptheta.api.information.drift import Drift, drift
from ptheta.api.information.estimating import estimate_divergence
from ptheta.api.information.tables import conditional_table, joint_table, marginal_table

__all__ = [
    "Amount",
    "Drift",
    "HuffmanCode",
    "conditional_entropy",
    "conditional_table",
    "cross_entropy",
    "drift",
    "entropy",
    "estimate_divergence",
    "joint_table",
    "js_divergence",
    "kl_divergence",
    "marginal_table",
    "mutual_information",
    "self_information",
]
