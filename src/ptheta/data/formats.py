"""The file formats of tables, known by their endings."""

import re
from pathlib import Path

from ptheta.core.atomic import STANDARD_STREAM, PathLike
from ptheta.core.errors import FileError

_ENDINGS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
    ".xlsx": "xlsx",
}
DELIMITED = ("csv", "tsv")


def ending_of(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def format_of(path: PathLike) -> tuple[str, bool]:
    """The format, and whether it is gzipped. Streams, and names with no ending, are CSV."""
    ending, is_gzipped = ending_of(path), Path(path).name.lower().endswith(".gz")
    found = "csv" if not ending or str(path) == STANDARD_STREAM else _ENDINGS.get(ending)
    if found is None or (is_gzipped and found not in (*DELIMITED, "jsonl")):
        raise FileError(
            f"Cannot tell the format of {path}. Use a name that ends in .csv, .tsv, .jsonl "
            "(each also with .gz), .parquet, .npy or, to read, .xlsx."
        )
    return found, is_gzipped


def counting_order(name: str) -> str:
    """A key that sorts names as people count: 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
