"""One step of EM on more sequences, which may bring new symbols and levels."""

from collections.abc import Collection
from dataclasses import replace

from ptheta.core.arrays import Floats
from ptheta.data.encoding import Encoding
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.fitting import stepwise
from ptheta.fitting.stepwise import Memory
from ptheta.models.mixtures.growing import grown
from ptheta.models.sequences.hidden.baum_welch import Hidden
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.hidden.in_parts import Reader
from ptheta.models.sequences.hidden.states import known_states
from ptheta.models.sequences.reading import positions_of


def step(
    reader: Reader,
    hidden: Hidden,
    memory: Memory,
    sequences: Sequences,
    weights: Floats | None,
    declared: Collection[Name],
) -> tuple[Encoding, Hidden, Memory | None]:
    """`declared` are the columns that keep every new level."""
    encoding, (starts, moves, (totals, own), _) = reader.encoding, memory.statistics
    # Zeros that the user gave are of the old symbols alone.
    if hidden.rules.may_emit is None and "emissions" not in hidden.rules.fixed:
        skipped = None if reader.y is None else known_states(sequences, reader.y).position
        positions = positions_of(sequences, encoding.schema, reader.form, "HMM", skipped)
        cells = [None if at is None else sequences.table.column(at) for at in positions]
        mixing, visits = hidden.emissions.weights, starts + moves.sum(axis=0)
        shares = (visits[:, None] * mixing).ravel()
        encoding, bank, own = grown(encoding, hidden.emissions.bank, own, shares, cells, declared)
        hidden = replace(hidden, emissions=Emissions(mixing, bank))
    prepared = replace(reader, encoding=encoding).read(sequences, weights)
    assert prepared
    observed = prepared[0]
    run, kept = stepwise.step(
        hidden,
        Memory((starts, moves, (totals, own), []), memory.weight),
        observed.executor(hidden.emissions),
        1.0 if observed.is_known else stepwise.FORGETFUL,
    )
    return encoding, run.parameters, kept
