"""Mixture beside StepMix, on real tables."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from stepmix.stepmix import StepMix
from stepmix.utils import get_mixed_descriptor

import ptheta
from benchmarks.harness import Row, race, shown, timed
from benchmarks.inputs import Rows


def stepmix(data: Path | None) -> Iterator[Row]:
    if not data:
        return
    adult = ptheta.read(data / "tables/adult/train.csv.gz").dropna()
    numbers = list(adult.select_dtypes("number"))
    levels = [name for name in adult if name not in numbers]
    # StepMix is given its codes ready made, complete rows, and its quickest emission models.
    coded = adult.assign(**{name: pd.factorize(adult[name])[0] for name in levels})
    rows, measurement = get_mixed_descriptor(coded, continuous=numbers, categorical=levels)

    def same_work(ours: Any, theirs: Any) -> bool:
        # The two describe numbers differently, so their likelihoods are not the same quantity.
        return ours.n_iter_ == theirs.n_iter_ and len(ours.weights_) == len(theirs.weights_)

    for k, iterations in product((5, 30), (10, 100)):
        ours = ptheta.Mixture(k, max_iter=iterations, tol=0, random_state=0)
        peer = StepMix(
            k,
            measurement=measurement,
            max_iter=iterations,
            abs_tol=0,
            progress_bar=0,
            random_state=0,
        )
        job = f"Mixture fit, {iterations} iterations, Adult, K = {k}"
        yield race(
            job,
            lambda model=ours: model.fit(adult),
            {"StepMix": lambda model=peer: model.fit(rows)},
            same_work,
            10,
        )


def one_row(data: Path | None) -> Iterator[Row]:
    files = {"penguins": Path(ptheta.__file__).parent / "api/penguins.csv"}
    for name, path in (
        files | ({"Adult": data / "tables/adult/train.csv.gz"} if data else {})
    ).items():
        frame = ptheta.read(path)
        with tempfile.TemporaryDirectory() as folder:
            ptheta.Mixture(random_state=0).fit(frame).save(f"{folder}/model")
            model = ptheta.load(f"{folder}/model")
        first = frame[:1]
        held = {"pandas": first, "polars": pl.from_pandas(first), "a dict": first.iloc[0].to_dict()}
        for container, row in held.items():
            seconds = timed(partial(model.score_samples, row))[0]
            job = f"score one row of {name}, K = {model.n_components_}, {container}"
            yield Row(job, shown(seconds), target="1 ms", met=seconds < 1e-3)


def files(data: Path | None) -> Iterator[Row]:
    for n in 300, 400_000:
        frame = Rows(n).held("pandas", False)[0]
        with tempfile.TemporaryDirectory() as folder:
            path, columnar = f"{folder}/rows.csv", pl.from_pandas(frame)
            writers = {
                "pandas": partial(frame.to_csv, path, index=False),
                "polars": partial(columnar.write_csv, path),
            }
            write = partial(ptheta.write, frame, path)
            yield race(f"write CSV, {n:,} x 11", write, writers, lambda *_: True, 1)
            readers = {"pandas": partial(pd.read_csv, path), "polars": partial(pl.read_csv, path)}
            yield race(f"read CSV, {n:,} x 11", partial(ptheta.read, path), readers, np.allclose, 1)


SUITES = {"stepmix": stepmix, "one-row": one_row, "files": files}
