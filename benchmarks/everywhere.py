"""Every model and operation, through each interface and at three sizes.

python -m benchmarks.everywhere [MODEL ...] [--sizes small large tenfold]
"""

import argparse
import contextlib
import io
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ptheta
from benchmarks.harness import Row, shown
from benchmarks.inputs import Input, input_for, settings_of
from ptheta.api.catalogue import MODELS
from ptheta.api.names import model_named, shell_name
from ptheta.cli.main import run

SIZES = ("small", "large", "tenfold")

_MOST_FOR_FRAMES = 1.5
# Ten times the data, with room for leaving the processor's caches.
_MOST_GROWTH = 15
_SECONDS_A_CELL = 0.08

Times = dict[tuple[str, str], dict[str, float]]


def _least(work: Callable[[], Any], is_warm: bool) -> float:
    times: list[float] = []
    while len(times) < 2 - is_warm or (sum(times) < _SECONDS_A_CELL and len(times) < 30):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _in_python(kind: type, given: Input, container: str, file: Path) -> dict[str, Callable]:
    data, labels = given.held(container, kind.abilities.supervised)
    blank = kind(random_state=0, **settings_of(kind))
    model, abilities = blank.fit(data, labels), kind.abilities
    model.save(file)
    work = {
        "fit": lambda: blank.fit(data, labels),
        "sample": lambda: model.sample(given.n, random_state=0),
    }
    if condition := given.condition(container):
        work["sample given"] = lambda: model.sample(given.n, given=condition, random_state=0)
    if abilities.likelihood:
        work["score"] = lambda: model.score_samples(data)
    if given.has_gaps:
        gappy, options = given.with_gaps(container, abilities.supervised)
        work["impute"] = lambda: model.impute(gappy, **options)
    for method in ("predict", "parse", "transform"):
        if hasattr(model, method):
            work["predict"] = lambda method=method: getattr(model, method)(data)
            break
    return work | {"save": lambda: model.save(file), "load": lambda: ptheta.load(file)}


def _in_the_shell(kind: type, given: Input, folder: Path) -> dict[str, Callable]:
    """In this process; the suite `start-up` has what a new one adds."""

    def command(*words: Any) -> Callable[[], None]:
        def work() -> None:
            with contextlib.redirect_stderr(io.StringIO()) as said:
                if run([str(word) for word in words]):
                    raise RuntimeError(said.getvalue())

        return work

    (data, gappy), model = given.files(folder), folder / "shell.ptheta"
    settings = [f"--set={name}={value}" for name, value in settings_of(kind).items()]
    options = [*given.options(kind.abilities.supervised), *settings, "--seed=0"]
    sample = ("sample", model, "-n", given.n, "-o", folder / f"new{data.suffix}")
    work = {
        "fit": command("fit", data, "--model", shell_name(kind.__name__), "-o", model, *options),
        "sample": command(*sample),
    }
    for name, value in given.condition("pandas").items():
        work["sample given"] = command(*sample, f"--given={name}={value}")
    if kind.abilities.likelihood:
        work["score"] = command("score", model, data, "-o", folder / "scores.csv")
    if gappy:
        work["impute"] = command("impute", model, *gappy, "-o", folder / f"full{data.suffix}")
    if kind.abilities.supervised:
        work["predict"] = command("predict", model, data, "-o", folder / "classes.csv")
    return work


def _times(kind: type, sizes: Sequence[str]) -> Times:
    """By operation and size, then by interface. The first interface is arrays, or plain lists."""
    times: Times = {}
    for size in sizes:
        given = input_for(kind, size)
        interfaces = given.containers[:1] if size == "tenfold" else (*given.containers, "shell")
        for interface in interfaces:
            with tempfile.TemporaryDirectory() as name:
                work = (
                    _in_the_shell(kind, given, Path(name))
                    if interface == "shell"
                    else _in_python(kind, given, interface, Path(name) / "model.ptheta")
                )
                for operation, own in work.items():
                    seconds = _least(own, is_warm=size != sizes[0])
                    times.setdefault((operation, size), {})[interface] = seconds
    return times


def _row(job: str, by_size: dict[str, dict[str, float]]) -> Row:
    plain = {size: next(iter(own.values())) for size, own in by_size.items()}
    growth = plain["tenfold"] / plain["large"] if {"large", "tenfold"} <= set(plain) else 0
    others, worst = [], 0.0
    for interface in ("pandas", "polars", "shell"):
        own = {size: by_size[size][interface] for size in plain if interface in by_size[size]}
        if own and interface == "shell":
            others.append(f"shell {', '.join(map(shown, own.values()))}")
        elif own:
            ratios = [own[size] / plain[size] for size in own]
            others.append(f"{interface} {', '.join(f'{ratio:.1f}x' for ratio in ratios)}")
            worst = max(worst, *ratios)
    return Row(
        job,
        ", ".join(map(shown, plain.values())) + (f" ({growth:.0f} times)" if growth else ""),
        "; ".join(others),
        target=f"frames {_MOST_FOR_FRAMES}x",
        met=round(worst, 1) <= _MOST_FOR_FRAMES and growth <= _MOST_GROWTH,
    )


def everywhere(
    data: Path | None, kinds: Sequence[type] = tuple(MODELS), sizes: Sequence[str] = SIZES
) -> Iterator[Row]:
    for kind in kinds:
        times = _times(kind, sizes)
        for operation in dict.fromkeys(operation for operation, _ in times):
            by_size = {size: own for (name, size), own in times.items() if name == operation}
            yield _row(f"{kind.__name__} {operation}", by_size)


SUITES = {"everywhere": everywhere}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everywhere")
    parser.add_argument("models", nargs="*", type=model_named)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    for row in everywhere(None, arguments.models or tuple(MODELS), arguments.sizes):
        print(row, flush=True)
