"""How well a topic's top words go together."""

from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints


def npmi(counts: Any, top_words: Ints) -> Floats:
    """For each row of words, the mean normalised pointwise mutual information of its pairs.

    It is of occurring in the same document (Bouma 2009): 1 for always, 0 for independence, and -1
    for never.
    """
    used, places = np.unique(top_words, return_inverse=True)
    present = (counts[:, used] > 0).astype(float)
    together = (present.T @ present).toarray() / max(counts.shape[0], 1)
    first, second = (places[:, own] for own in np.triu_indices(top_words.shape[1], 1))
    joint, alone = together[first, second], together.diagonal()
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.log(alone[first] * alone[second]) / np.log(joint) - 1
    scores = np.where(joint == 0, -1.0, np.where(joint == 1, 1.0, scores))
    return scores.sum(axis=1) / max(scores.shape[1], 1)
