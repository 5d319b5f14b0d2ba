"""The result of comparing models."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Entry:
    """One candidate. `bits` is for each held-out row, after training on `rows`; lower is better.

    With a target, `bits` is for the label alone; `log_loss` is the same in nats.
    `note` says why a candidate was dropped early, left out, or failed.
    """

    model: str
    bits: float | None = None
    standard_error: float | None = None
    likelihood: str | None = None
    fit_seconds: float | None = None
    parameters: int | None = None
    rows: int | None = None
    note: str = ""
    accuracy: float | None = None

    @property
    def log_loss(self) -> float | None:
        return None if self.bits is None or self.accuracy is None else self.bits * math.log(2)


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """`entries`, best first, and the `best` generative model, fitted again on all the rows.

    For sequences the `unit` is a step, not a row.
    """

    entries: tuple[Entry, ...]
    best: Any
    unit: str = "row"

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(map(asdict, self.entries))
        if frame["accuracy"].isna().all():
            return frame.drop(columns="accuracy")
        frame.insert(1, "log_loss", frame["bits"] * math.log(2))
        frame.insert(2, "accuracy", frame.pop("accuracy"))
        return frame

    def as_text(self) -> pd.DataFrame:
        """The entries, formatted for reading."""
        return _as_text(self.entries, self.unit)

    def __repr__(self) -> str:
        return self.as_text().to_string(index=False)

    def _repr_html_(self) -> str:
        return self.as_text().to_html(index=False, border=0)


def _as_text(entries: tuple[Entry, ...], unit: str) -> pd.DataFrame:
    def shown(value: object, style: str = "") -> str:
        return "" if value is None else format(value, style)

    def merits(entry: Entry) -> dict[str, str]:
        if all(own.accuracy is None for own in entries):
            return {
                f"bits/{unit}": shown(entry.bits, ".3f"),
                "std err": shown(entry.standard_error, ".3f"),
                "likelihood": shown(entry.likelihood),
            }
        return {
            "log loss": shown(entry.log_loss, ".4f"),
            "std err": shown(entry.standard_error and entry.standard_error * math.log(2), ".4f"),
            "accuracy": shown(entry.accuracy, ".4f"),
        }

    return pd.DataFrame(
        {
            "model": entry.model,
            **merits(entry),
            "fit (s)": shown(entry.fit_seconds, ".2f"),
            "parameters": shown(entry.parameters, ","),
            f"{unit}s": shown(entry.rows, ","),
            "note": entry.note,
        }
        for entry in entries
    )
