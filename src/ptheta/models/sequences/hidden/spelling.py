"""What an unseen word's spelling says about its state, learned from rare words (Brants 2000)."""

from dataclasses import dataclass

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.records import stored
from ptheta.data.columns import UNSEEN
from ptheta.data.schema import Schema
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import as_arrow
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.reading import words_of
from ptheta.models.sequences.steps import Steps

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

    def hints(
        self,
        schema: Schema,
        emissions: Emissions,
        steps: Steps,
        sequences: Sequences,
        position: int,
    ) -> tuple[Ints, Floats] | None:
        """The steps whose words, in the column at this position, are unseen, and their log odds."""
        if not len(unseen := np.flatnonzero(steps.values[0] == UNSEEN)):
            return None
        column, levels, odds = words_of(schema), emissions.bank.levels, []
        assert column and levels
        cells = as_arrow(sequences.table.column(position))
        words = cells.take(sequences.rows[unseen]).dictionary_encode()
        for word in map(str, words.dictionary.to_pylist()):
            code = max(column.code(word.lower()), column.code(word.capitalize()))
            odds.append(self.log_odds(word, None if code < 0 else levels.probabilities[:, code]))
        return unseen, np.array(odds)[words.indices.to_numpy()]


def clues_of(schema: Schema, steps: Steps, states: Ints, emissions: Emissions) -> Clues | None:
    """From the known `states`, if the steps are words and no state is a mixture."""
    (k, m), column = emissions.weights.shape, words_of(schema)
    if not column or m > 1:
        return None
    return Clues.fit(column.levels, np.fmax(steps.values[0], -1).astype(np.intp), states, k)
