"""The attributes of images: their own distribution, and the features that painters are told."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.errors import ConditionError, DataError
from ptheta.core.progress import tell
from ptheta.core.records import stored
from ptheta.data.columns import UNSEEN, Levels, Numbers, is_learned, separate_values
from ptheta.data.conditions import resolve
from ptheta.data.inference import ColumnTypes, infer_schema, kinds_by_name
from ptheta.data.schema import Schema
from ptheta.data.table import Table
from ptheta.models.neural.guide import Guide

MOST_FEATURES = 2000
_MOST_CLASS_NUMBERS = 20
_MOST_COMBINATIONS = 256
_DRAWN_COMBINATIONS = 16
_THOROUGH_ROWS = 8000


@stored("image_attributes")
@dataclass(frozen=True, eq=False)
class Attributes:
    """*Values* are a matrix with a column for each attribute. *Features* have one for each level
    and for each number, less `centres` and over `scales`. NaN is unknown in both.
    """

    guide: Guide | None
    centres: Floats
    scales: Floats

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, column_types: ColumnTypes, weights: Floats | None
    ) -> tuple["Attributes", Floats]:
        """Also the training images' values, with their gaps drawn."""
        nothing = cls(None, np.zeros(0), np.ones(0)), np.empty((len(frame), 0))
        if not frame.shape[1]:
            return nothing
        table = Table.of(frame)
        kinds = {name: "categorical" for name, cells in frame.items() if _are_classes(cells)}
        schema, values = infer_schema(table, kinds | kinds_by_name(table, column_types), weights)
        kept = [
            j
            for j, column in enumerate(schema.columns)
            if is_learned(column) and not np.isnan(values[j]).all()
        ]
        if not kept:
            return nothing
        # The seed is fixed, so that a checkpoint knows the same features again.
        schema, rng = schema.select(kept), np.random.default_rng(0)
        values = [
            np.where(_is_unseen(schema, at, values[j]), np.nan, values[j])
            for at, j in enumerate(kept)
        ]
        is_thorough = len(kept) > 1 and len(frame) <= _THOROUGH_ROWS
        guide = Guide.fit(schema, values, weights, rng, is_thorough)
        plain = cls(guide, np.zeros(1), np.ones(1))
        if len(plain.owners) > MOST_FEATURES:
            raise DataError(
                f"The attributes have {len(plain.owners):,} levels in all, and the limit is "
                f"{MOST_FEATURES:,}. Keep fewer with images.select (--attribute)."
            )
        completed = np.column_stack(guide.completed(values, rng)).astype(float)
        features = plain.features(completed)
        centres = np.average(features, 0, weights)
        deviations = np.sqrt(np.average((features - centres) ** 2, 0, weights))
        return cls(
            guide, centres, np.where(~plain.are_levels & (deviations > 0), 2 * deviations, 1)
        ), completed

    @property
    def schema(self) -> Schema:
        return self.guide.encoding.schema if self.guide else Schema((), "pandas")

    @cached_property
    def owners(self) -> Ints:
        """The attribute of each feature."""
        sizes = [len(own.levels) if isinstance(own, Levels) else 1 for own in self.schema.columns]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def are_levels(self) -> Bools:
        """Which features stand for a level."""
        return np.array([isinstance(own, Levels) for own in self.schema.columns], bool)[self.owners]

    def features(self, values: Floats) -> Floats:
        features = values[:, self.owners]
        for j, column in enumerate(self.schema.columns):
            if isinstance(column, Levels):
                own = values[:, j, None]
                features[:, self.owners == j] = (own == np.arange(len(column.levels))) + 0 * own
        return (features - self.centres) / self.scales

    def values(self, features: Floats) -> Floats:
        """The nearest valid ones."""
        plain = features * self.scales + self.centres
        values = np.full((len(plain), len(self.schema.columns)), np.nan)
        for j, column in enumerate(self.schema.columns):
            own = plain[:, self.owners == j]
            known = ~np.isnan(own[:, 0])
            values[known, j] = (
                column.scale.nearest(own[known, 0])
                if isinstance(column, Numbers)
                else own[known].argmax(axis=1)
            )
        return values

    def read(self, frame: pd.DataFrame) -> Floats:
        """An attribute that is absent, or a level that training did not have, is unknown."""
        schema, values = self.schema, np.full((len(frame), len(self.schema.columns)), np.nan)
        if not (self.guide and frame.shape[1]):
            return values
        table = Table.of(frame)
        positions = schema.locate(table, "the model", range(len(schema.columns)))
        for j, own in enumerate(schema.pooled(schema.read(table, positions))):
            if (is_new := _is_unseen(schema, j, own)).any():
                tell(
                    f"{is_new.sum():,} image(s) have a {schema.names[j]!r} that training did not "
                    "have. It is taken as unknown."
                )
            values[:, j] = np.where(is_new, np.nan, own)
        return values

    def frame(self, values: Floats) -> pd.DataFrame:
        if not self.guide:
            return pd.DataFrame(index=range(len(values)))
        return self.schema.assemble(self.schema.write(list(values.T), np.random.default_rng(0)))

    def required(self) -> Guide:
        if not self.guide:
            raise ConditionError(
                "This model was fitted to images with no attributes, so it takes no condition."
            )
        return self.guide

    def draw(self, n: int | None, given: Any, balance: Any, rng: np.random.Generator) -> Floats:
        is_asked = balance not in (None, False) or not (given is None or len(given) == 0)
        if not (self.guide or is_asked):
            return np.empty((1 if n is None else n, 0))
        if balance is True and len(self.schema.names) == 1:
            balance = self.schema.names[0]
        model = self.required().model
        return self.read(model.sample(n, given=given, balance=balance, random_state=rng))

    def moved(self, values: Floats, given: Any) -> dict[int, Floats]:
        """For each attribute with a condition, the allowed values that are nearest to these."""
        if not isinstance(given, Mapping):
            raise ConditionError('Give the attributes as a mapping, such as {"glasses": True}.')
        if given:
            self.required()
        moved = {}
        for j, allowed in resolve(given, self.schema).items():
            options = np.clip(values[:, j, None], *allowed.T)
            moved[j] = options[np.arange(len(values)), abs(options - values[:, j, None]).argmin(1)]
        return moved

    def log_prob(self, values: Floats) -> Floats:
        return self.guide.model._log_prob(list(values.T)) if self.guide else np.zeros(len(values))

    def completions(self, values: Floats) -> tuple[Ints, Floats, Floats]:
        """Ways to complete each row: the row, in order; the whole values; and the log of their
        probability given the known ones. They are all the ways, unless those are too many.
        """
        unknown, rows, wholes, logs = np.isnan(values), [], [], []
        if not unknown.any():
            return np.arange(len(values)), values, np.zeros(len(values))
        patterns, pattern_of = np.unique(unknown, axis=0, return_inverse=True)
        for at, pattern in enumerate(patterns):
            ways = self._ways(np.flatnonzero(pattern))
            count = _DRAWN_COMBINATIONS if ways is None else len(ways)
            own = np.repeat(np.flatnonzero(pattern_of.ravel() == at), count)
            whole = values[own]
            log: Floats
            if ways is None:
                drawn = self.required().completed(list(whole.T), np.random.default_rng(0))
                whole, log = np.column_stack(drawn), np.zeros(len(own))
            else:
                whole[:, pattern] = np.tile(ways, (len(own) // count, 1))
                log = self.log_prob(whole)
            log = log.reshape(-1, count)
            rows.append(own)
            wholes.append(whole)
            logs.append((log - np.logaddexp.reduce(log, axis=1, keepdims=True)).ravel())
        order = np.argsort(np.concatenate(rows), kind="stable")
        return np.concatenate(rows)[order], np.vstack(wholes)[order], np.concatenate(logs)[order]

    def _ways(self, columns: Ints) -> Floats | None:
        options = [separate_values(self.schema.columns[j]) for j in columns]
        listed = [own for own in options if own is not None]
        if len(listed) < len(options) or math.prod(map(len, listed)) > _MOST_COMBINATIONS:
            return None
        return np.array(list(itertools.product(*listed)), float)


def _is_unseen(schema: Schema, j: int, values: Floats) -> Any:
    return (values == UNSEEN) & isinstance(schema.columns[j], Levels)


def _are_classes(cells: pd.Series) -> bool:
    """Labels, which are never pooled; few whole numbers; or those that count from 0 or 1."""
    found = cells.dropna().unique()
    if cells.name == "label" and cells.dtype.kind != "f":
        return len(found) <= len(cells) / 2
    if cells.dtype.kind not in "iuf" or not len(found) or (np.asarray(found, float) % 1).any():
        return False
    is_counting = found.min() in (0, 1) and found.max() < 1.5 * len(found)
    return len(found) <= _MOST_CLASS_NUMBERS or (is_counting and len(found) <= len(cells) / 4)
