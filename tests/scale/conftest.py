import pytest

from ptheta.data.parts import excerpt, files
from ptheta.models.grammars import in_parts as sentences
from ptheta.models.topics import in_parts as documents


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    """So that small data goes the way of large data."""
    monkeypatch.setattr(excerpt, "MOST_ROWS", 600)
    monkeypatch.setattr(documents, "MOST_ENTRIES", 4000)
    monkeypatch.setattr(sentences, "MOST_SENTENCES", 30)
    for name, value in (
        ("PART_CELLS", 1),
        ("PART_BYTES", 30_000),
        ("LARGE_CELLS", 1),
        ("LARGE_BYTES", 1),
    ):
        monkeypatch.setattr(files, name, value)
