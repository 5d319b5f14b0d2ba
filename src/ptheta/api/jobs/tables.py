"""The shell's jobs on tables."""

from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError, suggest
from ptheta.core.settings import Seed
from ptheta.data.columns import Levels, separate_values
from ptheta.data.formats import DELIMITED, format_of
from ptheta.data.parts.files import Placing, scan_as_wished, table_files
from ptheta.data.parts.parts import Parts
from ptheta.data.reading import Wishes, read_as_wished
from ptheta.data.schema import Schema, match_name
from ptheta.data.sequences.files import text_format
from ptheta.data.storage import Name
from ptheta.data.text import GAP_WORDS, is_text
from ptheta.data.writing import write_table
from ptheta.models.contract import Model
from ptheta.models.in_parts import applied
from ptheta.models.table_model import TableModel
from ptheta.models.training_table import weighted_table


def _labels(column_types: dict[Name, str] | None, target: Name) -> list[Name]:
    """The columns whose text must stay as it is written."""
    named = [
        name for name, kind in (column_types or {}).items() if kind in ("categorical", "identifier")
    ]
    return named + [target] * (target is not None)


def _without_blank_rows(data: Any) -> Any:
    """Spreadsheets save blank rows, which would teach the model to make more."""
    return data.dropna(how="all") if isinstance(data, pd.DataFrame) else data


def training_parts(
    path: str, encoding: str, column_types: dict[Name, str] | None, target: Name, placed: Placing
) -> Parts:
    wishes = Wishes(_labels(column_types, target), keeps_spellings=True)
    return scan_as_wished(path, encoding, wishes, placed).map(_without_blank_rows)


def read_training(
    path: PathLike,
    encoding: str,
    column_types: dict[Name, str] | None,
    weight_column: str | None = None,
    target: Name = None,
    keeps_blanks: bool = False,
) -> tuple[Any, Any]:
    """The rows to learn from, and their weights."""
    labels = _labels(column_types, target)
    data = read_as_wished(path, encoding, Wishes(labels, keeps_spellings=True))
    for at in (
        {match_name(name, list(data.columns)) for name in labels} - {None}
        if isinstance(data, pd.DataFrame)
        else ()
    ):
        cells = data.iloc[:, at]
        # 3.1 and 3.10 are different labels, but plain integers lose nothing as numbers.
        if (
            pd.api.types.is_string_dtype(cells)
            and cells.dropna().str.fullmatch(r"0|-?[1-9]\d{0,14}").all()
        ):
            data.isetitem(at, cells.astype("Int64" if cells.hasnans else "int64"))
    if isinstance(data, pd.DataFrame) and keeps_blanks:
        # In a series, a blank row before the last is a step with no readings.
        data = data.loc[: data.last_valid_index()]
    elif isinstance(data, pd.DataFrame):
        data = _without_blank_rows(data)
    if not len(data):
        raise DataError(f"{path} has no rows. It needs a header and at least one row.")
    if weight_column is None:
        return data, None
    frame = pd.DataFrame(data).rename(columns=str)
    if weight_column not in frame:
        raise DataError(
            f"{path} has no column {weight_column!r}. {suggest(weight_column, frame.columns)}"
        )
    return frame.drop(columns=weight_column), pd.to_numeric(
        frame[weight_column], errors="coerce"
    ).to_numpy(float, na_value=np.nan)


def thinned(rows: Any, sample_weight: Any) -> Any:
    """Rows kept by chances in proportion to their weights, so that they need none."""
    table, weights = weighted_table(rows, sample_weight)
    if weights is None:
        return table.source
    chances = weights / np.quantile(weights, 0.99)
    return table.take(np.flatnonzero(np.random.default_rng(0).random(table.n_rows) < chances))


class Rows(NamedTuple):
    """A file's rows as they were `written`, and as a model takes them, with its gaps empty."""

    written: Any
    known: Any


def _is_verbatim(output: PathLike | None) -> bool:
    return output is not None and format_of(output)[0] in DELIMITED


def _holds_text(path: PathLike) -> bool:
    """Whether its cells have no types of their own."""
    return format_of([*table_files(path), path][0])[0] in (*DELIMITED, "xlsx")


def wishes_for(model: Model, output: PathLike | None) -> Wishes:
    """From one CSV to another, every cell stays as it is written."""
    text = [column.name for column in model.schema_.columns if is_text(column.storage.type)]
    text += [by] if (by := getattr(getattr(model, "form_", None), "by", None)) is not None else []
    return Wishes(_is_verbatim(output) or text, keeps_gap_words=True)


def read_for(model: Model, path: PathLike, encoding: str, output: PathLike | None = None) -> Rows:
    written = read_as_wished(path, encoding, wishes_for(model, output))
    if not len(written):
        raise DataError(f"{path} has no rows. It needs a header and at least one row.")
    return rows_of(model.schema_, _holds_text(path), _is_verbatim(output), written)


def parts_for(model: Model, path: str, encoding: str, output: str, placed: Placing) -> Parts:
    """The same, as `Rows` for each part."""
    parts = scan_as_wished(path, encoding, wishes_for(model, output), placed)
    return parts.map(partial(rows_of, model.schema_, _holds_text(path), _is_verbatim(output)))


def rows_of(schema: Schema, is_from_text: bool, is_verbatim: bool, written: Any) -> Rows:
    if not is_from_text:
        return Rows(written, written)
    known = written.copy()
    for column in schema.columns:
        if (at := match_name(column.name, list(known.columns))) is not None:
            # A word for a gap is a level, if the model learned it as one.
            gap_words = set(GAP_WORDS) - set(column.levels if isinstance(column, Levels) else ())
            known.isetitem(at, known.iloc[:, at].mask(known.iloc[:, at].isin(gap_words)))
    return Rows(written if is_verbatim else known, known)


def write_back(result: Any, path: PathLike, source: PathLike) -> None:
    """Rows that came from a text file need no marks on words that were already there."""
    first = [*table_files(source), source][0]
    write_table(result, path, text_format(first) == "fasta" or format_of(first)[0] not in DELIMITED)


def imputed(model: TableModel, parts: Parts, draw: bool, seed: Seed) -> Parts:
    return applied(model, "impute", parts.map(attrgetter("known")), draw=draw, random_state=seed)


def with_columns(data: Any, added: dict[str, Any]) -> pd.DataFrame:
    """The rows with new columns after them. A column that has the name already is kept."""
    frame = pd.DataFrame(data)

    def free(name: str) -> str:
        labels = (name, *(f"{name}_{i}" for i in range(2, frame.shape[1] + 3)))
        return next(label for label in labels if label not in frame)

    return pd.concat(
        [frame, pd.DataFrame({free(name): cells for name, cells in added.items()}, frame.index)],
        axis=1,
    )


def scored(model: TableModel, rows: Rows, explain: bool) -> pd.DataFrame:
    """The rows with their log probability and, to explain it, each cell's surprise."""
    added = {"log_prob": model.score_samples(rows.known)}
    if explain:
        surprises = pd.DataFrame(model.explain(rows.known))
        added["oddest"] = (
            surprises.fillna(-1).idxmax(axis=1).astype(str).where(surprises.notna().any(axis=1))
        )
        added |= {f"surprise_{name}": cells.round(3) for name, cells in surprises.items()}
    return with_columns(rows.written, added)


def predicted(model: Any, rows: Rows, target: str | None, explain: bool) -> pd.DataFrame:
    """The rows with their most probable class and each class's probability.

    A model that is not a classifier of the target predicts it by its conditional distribution.
    With no target at all, a mixture gives each row's cluster.
    """
    label = model._own_label() if model.abilities.supervised else None
    name = label if target is None else model.schema_[target].name
    if name is None and model.abilities.clusters and not explain:
        shares = model.predict_proba(rows.known)
        added = {f"p_{at}": own for at, own in enumerate(shares.T)}
        return with_columns(rows.written, {"cluster": shares.argmax(axis=1)} | added)
    if name is None:
        raise SettingError(
            f"This {type(model).__name__} was fitted with no label. Name a column with --target."
        )
    if name == label:
        classes, shares = model.classes_, model.predict_proba(rows.known)
    elif explain:
        raise SettingError(f"--explain needs a model that was fitted with --target {name}.")
    elif separate_values(model.schema_[name]) is None:
        return with_columns(
            rows.written, {"prediction": model.conditional(rows.known, name).mean()}
        )
    else:
        conditional = model.conditional(rows.known, name)
        classes, shares = conditional.levels, conditional.probabilities()
    added = {"prediction": classes[shares.argmax(axis=1)]}
    added |= {f"p_{level}": own for level, own in zip(classes, shares.T, strict=True)}
    if explain:
        found = model.explain_prediction(rows.known)
        added["against"] = found.against
        added |= {
            f"evidence_{own}": cells.to_numpy().round(3) for own, cells in found.evidence.items()
        }
    return with_columns(rows.written, added)
