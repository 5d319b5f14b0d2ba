"""Mixture beside StepMix, on real tables."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from stepmix.stepmix import StepMix
from stepmix.utils import get_mixed_descriptor

import ptheta
from benchmarks.harness import Row, race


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


SUITES = {"stepmix": stepmix}
