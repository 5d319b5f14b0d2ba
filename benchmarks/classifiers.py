"""NaiveBayes beside scikit-learn, and AODE beside Weka's published errors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import RepeatedKFold

import ptheta
from benchmarks.harness import Row, race, shown, timed

# Zaidi, Cerquides, Carman and Webb 2013.
WEKA_ERRORS = {
    "vote": 0.0555,
    "kr_vs_kp": 0.0915,
    "nursery": 0.0744,
    "letter": 0.1025,
    "mushroom": 0.0003,
    "adult": 0.1491,
}


def made_up(n_rows: int, n_classes: int) -> tuple[Any, Any, Any]:
    """30 normal columns, 30 columns of ten codes, and the labels."""
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=n_rows)
    numbers = rng.normal(size=(n_rows, 30)) + 0.3 * rng.normal(size=(n_classes, 30))[labels]
    shifts = labels[:, None] * (rng.random(numbers.shape) < 0.1)
    return numbers, (rng.integers(10, size=numbers.shape) + shifts) % 10, labels


def against(
    job: str, rows: Any, labels: Any, ours: Any, peer: Any, target: float, same: bool = True
) -> Row:
    def agree(own: Any, theirs: Any) -> bool:
        if same:
            return bool(np.abs(own - theirs).max() < 1e-9)
        # Another model of the columns: it must predict about as well, or better.
        accuracies = [np.mean(shares.argmax(axis=1) == labels) for shares in (own, theirs)]
        return bool(accuracies[0] > accuracies[1] - 0.005)

    return race(
        f"NaiveBayes fit and predict_proba, {job}",
        lambda: ours.fit(rows, labels).predict_proba(rows),
        {type(peer).__name__: lambda: peer.fit(rows, labels).predict_proba(rows)},
        agree,
        target,
    )


def bayes(data: Path | None) -> Iterator[Row]:
    default, gaussian = ptheta.NaiveBayes(), naive_bayes.GaussianNB(var_smoothing=0)
    for n_rows, n_classes, target in (10**6, 2, 5), (10**6, 10, 5), (10**4, 3, 1), (300, 3, 1):
        numbers, codes, labels = made_up(n_rows, n_classes)
        shape = f"{n_rows:,} x 30, {n_classes} classes"
        yield against(f"normal, {shape}", numbers, labels, default, gaussian, target)
        ours = default if n_rows > 1000 else ptheta.NaiveBayes("categorical")
        yield against(f"codes, {shape}", codes, labels, ours, naive_bayes.CategoricalNB(), target)
    numbers, _, labels = made_up(10**6, 3)
    for name, rows in ("prices", np.exp(numbers).round(2)), ("half zeros", np.maximum(numbers, 0)):
        yield against(f"{name}, default", rows, labels, default, gaussian, 1, same=False)
        yield against(
            f'{name}, "gaussian"', rows, labels, ptheta.NaiveBayes("gaussian"), gaussian, 5
        )
    words = (np.random.default_rng(0).zipf(1.2, 10**7) - 1) % 10**5
    counts = scipy.sparse.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // 100, words)))
    corpora = {"100,000 made-up documents, 20 classes": (counts, made_up(10**5, 20)[2])}
    if data:
        speeches = pd.read_csv(data / "text/state_of_the_union/train.csv.gz")
        counts = CountVectorizer().fit_transform(speeches["text"])
        corpora["state_of_the_union by party"] = counts, pd.factorize(speeches["party"])[0]
    for name, (counts, labels) in corpora.items():
        yield against(f"words, {name}", counts, labels, default, naive_bayes.MultinomialNB(), 1)


def aode(data: Path | None) -> Iterator[Row]:
    numbers, codes, labels = made_up(10**6, 5)
    for name, rows in ("codes", codes), ("numbers", numbers):
        seconds = timed(lambda rows=rows: ptheta.AODE().fit(rows, labels))[0]
        yield Row(f"AODE fit, 1,000,000 x 30 {name}", shown(seconds), target="2 s", met=seconds < 2)
    for name, published in WEKA_ERRORS.items() if data else ():
        files = sorted((data / "tables" / name).glob("*.csv.gz"))
        rows = pd.concat(pd.read_csv(file, keep_default_na=False) for file in files)
        folds = RepeatedKFold(n_splits=2, n_repeats=20, random_state=0).split(rows)
        model = ptheta.AODE(target=rows.columns[-1])
        error = np.mean([1 - model.fit(rows.iloc[a]).score(rows.iloc[b]) for a, b in folds])
        limit = published + 0.005
        yield Row(
            f"AODE error, {name}",
            f"{error:.4f}",
            f"Weka {published}",
            None,
            f"{limit:.4f}",
            error <= limit,
        )


SUITES = {"bayes": bayes, "aode": aode}
