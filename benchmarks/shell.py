"""The shell as whole processes: how soon it starts, and how long its default fit takes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import ptheta
from benchmarks.harness import Row, shown

_PENGUINS = Path(ptheta.__file__).parent / "api/penguins.csv"
_REPEATS = 3


def _seconds(*arguments: object, **settings: str) -> float:
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | settings
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - started


def _row(job: str, seconds: float, target: float | None = None) -> Row:
    if target is None:
        return Row(job, shown(seconds))
    return Row(job, shown(seconds), target=f"{target:g} s", met=seconds < target)


def _warm(job: str, target: float | None, *arguments: object, **settings: str) -> Row:
    """The median of a few runs, of which the first may compile."""
    times = [_seconds(*arguments, **settings) for _ in range(_REPEATS)]
    return _row(job, statistics.median(times), target)


def start_up(data: Path | None) -> Iterator[Row]:
    yield _warm("`import ptheta`", 0.3, "-c", "import ptheta")
    yield _warm("`ptheta --help`", 0.3, "-m", "ptheta", "--help")
    yield _warm(
        "importing pandas, scikit-learn and Numba alone",
        None,
        "-c",
        "import pandas, sklearn, numba",
    )
    with tempfile.TemporaryDirectory() as folder:
        model, cache = f"{folder}/model", {"NUMBA_CACHE_DIR": folder}
        fit = "-m", "ptheta", "fit", "--model", "mixture", "--seed", 0, "-o", model
        job = "`ptheta fit --model mixture`, penguins"
        yield _row(f"{job}, the first ever", _seconds(*fit, _PENGUINS, **cache), 15)
        if data:
            raw = data / "tables/penguins/penguins_raw.csv.gz"
            yield _warm(f"{job}_raw", 3, *fit, raw, **cache)
        yield _warm(job, 3, *fit, _PENGUINS, **cache)
        for command, *rest in (
            ["sample"],
            ["score", _PENGUINS],
            ["impute", _PENGUINS],
            ["predict", _PENGUINS, "--target", "species"],
            ["inspect"],
        ):
            line = "-m", "ptheta", command, model, *rest
            yield _warm(f"`ptheta {command}`, penguins", None, *line, **cache)


def default_fits(data: Path | None) -> Iterator[Row]:
    files = "adult/train", "credit_default/train", "online_shoppers/train", "penguins/penguins_raw"
    for name in files if data else ():
        with tempfile.TemporaryDirectory() as folder:
            path = f"{data}/tables/{name}.csv.gz"
            seconds = _seconds("-m", "ptheta", "fit", path, "-o", f"{folder}/model")
        yield _row(f"`ptheta fit`, whole process, {name}", seconds, 60)


SUITES = {"start-up": start_up, "shell": default_fits}
