"""Options and files that were given for the wrong kind of data."""

import re

from ptheta.core.errors import SettingError

_TABLE_ENDING = re.compile(r"\.([ct]sv|jsonl|parquet|xlsx)(\.gz)?$", re.IGNORECASE)


def refuse_others(kind: str, do_apply: bool, **options: object) -> None:
    """Refuse any of these options that was given, unless they apply to this kind of data."""
    for name, value in () if do_apply else options.items():
        if value is not None:
            shown = "a table" if kind == "table" else kind
            raise SettingError(f"--{name.replace('_', '-')} does not apply to {shown}.")


def refuse_table(path: str | None, reason: str) -> None:
    if path and _TABLE_ENDING.search(path):
        raise SettingError(f"{path} is named like a table, but {reason}.")
