import re
from pathlib import Path

import pytest

import ptheta
from ptheta.api.describing import model_records
from ptheta.api.examples import penguins

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ptheta.write(penguins(), "penguins.csv")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)), names)
    assert len(names["df"]) > 300


def test_the_table_of_models_is_what_they_declare():
    page = (ROOT / "docs/models.md").read_text()
    assert all(f"| {' | '.join(record.values())} |" in page for record in model_records())


def test_every_public_name_resolves_and_is_listed():
    page = (ROOT / "docs/api.md").read_text()
    assert all(getattr(ptheta, name) and f"`{name}`" in page for name in ptheta.__all__)
