"""The shell's jobs on sequences."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.api.jobs import tables
from ptheta.core.atomic import STANDARD_STREAM
from ptheta.core.errors import SettingError, UnsupportedError
from ptheta.core.settings import Seed
from ptheta.data.sequences.files import GAP_TOKEN, read_sequences, text_format, write_text
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences, steps_between
from ptheta.data.storage import as_arrow
from ptheta.data.writing import write
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.hidden.hmm import HMM
from ptheta.models.sequences.linear.base import LinearModel
from ptheta.models.sequences.linear.state_space import StateSpace
from ptheta.models.sequences.markov.markov_chain import MarkovChain
from ptheta.models.sequences.reading import knows

_MOST_STATES_SHOWN = 64


class Given(NamedTuple):
    """A file's `sequences` as a model takes them, and its rows as they were `written`."""

    sequences: Sequences
    written: Any


def read_for(model: SequenceModel, path: str, encoding: str, output: str | None = None) -> Given:
    if text_format(path) and (model.form_.kind not in NAMED or model.schema_.names == ("token",)):
        sequences = read_sequences(path, encoding=encoding, like=model.form_)
        if sequences.form.kind not in NAMED:
            sequences = model._sequences(sequences)
            # Gaps are written as "?", which is also punctuation to a model that has seen it.
            if not (sequences.form.gap or knows(model.schema_, GAP_TOKEN)):
                sequences = sequences.with_gap(GAP_TOKEN)
        return Given(sequences, as_long_table(sequences))
    rows = tables.read_for(
        model, path, encoding, None if output and text_format(output) else output
    )
    is_long = model.form_.kind not in NAMED and list(pd.DataFrame(rows.known))[:2] == [
        "sequence",
        "step",
    ]
    sequences = (
        Sequences(rows.known, "sequence", "step") if is_long else model._sequences(rows.known)
    )
    return Given(sequences, rows.written)


def as_long_table(sequences: Sequences) -> pd.DataFrame:
    table = sequences.table
    if sequences.form.kind == "long":
        return pd.DataFrame(table.source)
    frame = pd.DataFrame(
        {name: as_arrow(table.column(at)).to_pandas() for at, name in enumerate(table.names)}
    )
    lengths = sequences.lengths
    marks = {
        "sequence": np.array(sequences.ids)[sequences.owners],
        "step": 1 + steps_between(0 * lengths, lengths),
    }
    if sequences.form.is_single and sequences.form.kind in NAMED:
        return frame
    if sequences.form.timeline:
        del marks["step"]
    return pd.concat([pd.DataFrame(marks), frame], axis=1)


def write_sequences(sequences: Sequences, path: str, is_fasta: bool = False) -> None:
    """As text where they are symbols and the name allows it, and otherwise as a long table."""
    kind, is_text = text_format(path), sequences.form.kind in ("strings", "lists")
    if not (kind or (path == STANDARD_STREAM and is_text)):
        write(as_long_table(sequences), path)
    elif is_text:
        write_text(list(sequences), sequences.ids, path, kind == "fasta" or (not kind and is_fasta))
    elif len(positions := sequences.value_positions) == 1 and kind == "tokens":
        cells = sequences.in_order(
            np.array(as_arrow(sequences.table.column(positions[0])).to_pylist(), object)
        )
        write_text(np.split(cells, sequences.bounds[1:-1]), sequences.ids, path, is_fasta=False)
    else:
        raise SettingError(
            f"These sequences have columns, so write them to .csv or .parquet, not {path}."
        )


def write_sample(
    model: SequenceModel,
    n: int | None,
    length: int | None,
    prefix: Given | None,
    missing: bool,
    seed: Seed,
    path: str,
) -> None:
    given = prefix.sequences if prefix else None
    count = n if n is not None or prefix or model.form_.is_single else 10
    drawn = model.sample(count, length=length, given=given, missing=missing, random_state=seed)
    made = model._sequences(drawn)
    if given is not None and len(given) == len(made):
        made = made.named(given.ids)
    write_sequences(made, path, is_fasta=bool(model.form_.gap))


def scored(model: SequenceModel, given: Given, by_step: bool) -> pd.DataFrame:
    sequences = given.sequences
    if by_step:
        return tables.with_columns(given.written, {"log_prob": _flat(model.score_steps(sequences))})
    name = "sequence" if sequences.form.by is None else sequences.form.by
    frame = pd.DataFrame({name: sequences.ids})
    return tables.with_columns(
        frame, {"steps": sequences.lengths, "log_prob": model.score_samples(sequences)}
    )


def write_imputed(
    model: SequenceModel, given: Given, draw: bool, seed: Seed, path: str, source: str
) -> None:
    sequences = given.sequences
    filled = model.impute(sequences, draw=draw, random_state=seed)
    if sequences.form.kind in NAMED and not text_format(path):
        tables.write_back(filled, path, source)
    else:
        result = Sequences(filled).arranged_as(sequences.form).named(sequences.ids)
        write_sequences(result, path, is_fasta=text_format(source) == "fasta")


def _flat(result: Any) -> Any:
    return np.concatenate(result) if isinstance(result, list) else result


def predicted(model: SequenceModel, given: Given) -> pd.DataFrame:
    """The steps with their hidden states or, if there are none, what the steps before predict."""
    sequences, added = given.sequences, {}
    if isinstance(model, HMM):
        added["state"] = _flat(model.predict(sequences))
        if model.n_states_ <= _MOST_STATES_SHOWN:
            shares = _flat(model.smooth(sequences)).T
            added |= {f"p_{name}": own for name, own in zip(model.states_, shares, strict=True)}
    elif isinstance(model, StateSpace):
        means, covariances = map(_flat, model.smooth(sequences))
        for at in range(model.n_states_):
            added |= {
                f"state_{at}": means[:, at],
                f"state_{at}_sd": np.sqrt(covariances[:, at, at]),
            }
    elif isinstance(model, LinearModel):
        names = [model._names_in(sequences)[j] for j in model._predicted_columns()]
        readings = _flat(model.predict(sequences)).reshape(sequences.n_steps, -1).T
        added = {f"predicted_{name}": own for name, own in zip(names, readings, strict=True)}
    elif isinstance(model, MarkovChain):
        raise UnsupportedError(
            "A MarkovChain has no hidden states. Use forecast for its next symbols."
        )
    return tables.with_columns(given.written, added)
