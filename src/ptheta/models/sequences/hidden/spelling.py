"""What an unseen word's spelling says about its state, learned from rare words (Brants 2000)."""

from dataclasses import dataclass

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.records import stored

_RARE_STEPS = 5
_LEAST_RARE_WORDS = 200
_LONGEST_ENDING = 4
_BACKED_OFF = 5.0


def _clues(word: str) -> list[str]:
    """Its shape, and then that with ever longer endings."""
    shape = "9" if any(map(str.isdigit, word)) else "A" if word[:1].isupper() else "a"
    shape += "" if word.isalnum() else "-" if any(map(str.isalnum, word)) else "."
    lengths = range(1, min(len(word), _LONGEST_ENDING) + 1)
    return [shape, *(f"{shape} {word[-length:].lower()}" for length in lengths)]


@stored("spelling_clues")
@dataclass(frozen=True, eq=False)
class Clues:
    """`counts` has a row of states for each clue. `overall` and `rare` are the states' shares."""

    rows: dict[str, int]
    counts: Floats
    rare: Floats
    overall: Floats

    @classmethod
    def fit(cls, words: tuple[str, ...], codes: Ints, states: Ints, k: int) -> "Clues | None":
        """None unless so many words are rare that new ones are to be expected."""
        known = (codes >= 0) & (states >= 0)
        table = np.bincount(codes[known] * k + states[known], minlength=len(words) * k).reshape(
            -1, k
        )
        is_rare = (table.sum(axis=1) <= _RARE_STEPS) & table.any(axis=1)
        if is_rare.sum() < _LEAST_RARE_WORDS:
            return None
        rows: dict[str, int] = {}
        pairs = np.array(
            [
                (rows.setdefault(clue, len(rows)), code)
                for code in np.flatnonzero(is_rare)
                for clue in _clues(words[code])
            ]
        )
        counts = np.zeros((len(rows), k))
        np.add.at(counts, pairs[:, 0], table[pairs[:, 1]])
        rare, overall = table[is_rare].sum(axis=0) + 0.1, table.sum(axis=0) + 0.1
        return cls(rows, counts, rare / rare.sum(), overall / overall.sum())

    def log_odds(self, word: str, other_case: Floats | None) -> Floats:
        """log p(word | state), up to a constant. `other_case` is of its twin in another case."""
        shares = self.rare
        for clue in _clues(word):
            if clue in self.rows:
                counts = self.counts[self.rows[clue]]
                shares = (counts + _BACKED_OFF * shares) / (counts.sum() + _BACKED_OFF)
        if other_case is not None:
            joint = other_case * self.overall
            shares = (shares + joint / joint.sum()) / 2
        return np.log(shares / self.overall)
