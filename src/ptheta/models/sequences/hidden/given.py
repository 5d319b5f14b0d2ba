"""Parameters of a hidden Markov model that the user wrote down."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError
from ptheta.core.settings import check_count_or_auto, check_probabilities
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import NAMED, Form
from ptheta.data.table import Table
from ptheta.data.text import is_text
from ptheta.distributions import Categorical, Normal
from ptheta.distributions.bank import Distribution
from ptheta.models.mixtures.by_hand import build
from ptheta.models.sequences.hidden.emissions import Emissions

_MOST_STATES = 4096


class GivenEmissions(NamedTuple):
    encoding: Encoding
    emissions: Emissions
    form: Form

    def named_as(self, table: Table) -> Encoding:
        """For these training steps, whose names the columns take if they have none of their own."""
        columns = self.encoding.schema.columns
        if self.form.kind not in NAMED and len(table.names) == len(columns):
            columns = tuple(
                replace(own, name=name) for own, name in zip(columns, table.names, strict=True)
            )
        return replace(self.encoding, schema=Schema(columns, table.container))


def given_chain(start: Any, transitions: Any) -> dict[str, Floats]:
    """Those of the two that are given."""
    parts = {"start": start, "transitions": transitions}
    given = {name: check_probabilities(name, own) for name, own in parts.items() if own is not None}
    k = len(next(iter(given.values()), ()))
    for name, own in given.items():
        if own.shape != (shape := (k,) if name == "start" else (k, k)):
            raise SettingError(f"With {k} states, {name} must have shape {shape}, not {own.shape}.")
    return given


def given_emissions(emissions: Any, weights: Any) -> GivenEmissions:
    """A bank, a mapping from columns to banks, or a matrix of each state's chances of 0, 1, ..."""
    if not isinstance(emissions, Distribution | Mapping):
        emissions = Categorical(emissions)
    is_named = isinstance(emissions, Mapping)
    banks = emissions if is_named else {tuple(range(emissions.n_columns)): emissions}
    size = max((getattr(bank, "n_components", 1) for bank in banks.values()), default=1)
    mixing = np.ones((size, 1)) if weights is None else check_probabilities("weights", weights)
    if mixing.ndim != 2 or mixing.size != size:
        raise SettingError(f"weights must be (states, components of each), {size} in all.")
    encoding, density = build(np.full(size, 1 / size), banks)
    bank, normals = density.bank, [own for own in banks.values() if isinstance(own, Normal)]
    if len(normals) == 1:
        bank = replace(bank, numbers=normals[0])
    columns = encoding.schema.columns
    kind = "frames" if is_named else "matrices" if len(columns) > 1 else "vectors"
    if kind == "vectors" and is_text(columns[0].storage.type):
        kind = "lists"
    schema = replace(
        encoding.schema, container="pandas" if kind in ("frames", "lists") else "numpy"
    )
    return GivenEmissions(replace(encoding, schema=schema), Emissions(mixing, bank), Form(kind))


def check_size(size: int) -> int:
    if size > _MOST_STATES:
        raise SettingError(
            f"There can be at most {_MOST_STATES:,} states, or components in all, not {size:,}."
        )
    return size


def agreed_size(n_states: Any, chain: dict[str, Floats], emissions: Emissions | None) -> int | None:
    """The number of states, if anything gives it."""
    sizes = {name: len(own) for name, own in chain.items()}
    sizes |= {"emissions": len(emissions.weights)} if emissions else {}
    if size := check_count_or_auto("n_states", n_states):
        sizes["n_states"] = size
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} {size}" for name, size in sizes.items())
        raise SettingError(f"These must agree on the number of states: {counts}.")
    return next(map(check_size, sizes.values()), None)
