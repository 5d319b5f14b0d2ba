"""What each part of a long table adds to a classifier. Each part is `Examples`."""

from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.data.schema import Schema
from ptheta.models.classifiers import labels, word_tables
from ptheta.models.classifiers.columns import NaiveColumns
from ptheta.models.classifiers.discretising import Intervals
from ptheta.models.classifiers.examples import Examples
from ptheta.models.classifiers.naive import Lesson, Naive
from ptheta.models.classifiers.pairs import pair_counts
from ptheta.models.features import Features


def _features(schema: Schema, part: Examples) -> Features:
    return Features(schema, part.rows, schema.locate(part.rows, "the model"))


def gap_counts(features: Any, codes: Ints, weights: Floats | None, k: int) -> Floats:
    """(classes, columns): the weight of the labelled rows with a gap."""
    if not isinstance(features, Features):
        return np.zeros((k, 0))
    counts = np.zeros((k, len(features.schema.columns)))
    for j in features.with_gaps:
        rows = np.isnan(features.values[j]) & (codes >= 0)
        counts[:, j] = np.bincount(codes[rows], None if weights is None else weights[rows], k)
    return counts


def _lesson(blank: Any, n_jobs: int | None, part: Examples) -> Lesson:
    features = (
        _features(blank.encoding.schema, part)
        if isinstance(blank, NaiveColumns)
        else word_tables.documents(blank, part.rows)
    )
    return Lesson(features, part.codes(), part.weights, n_jobs)


def naive_counts(blank: Naive, n_jobs: int | None, part: Examples) -> tuple[Any, Floats]:
    """The statistics of its labelled rows, and their gaps."""
    lesson = _lesson(blank, n_jobs, part)
    gaps = gap_counts(lesson.features, lesson.codes, lesson.weights, blank.n_classes)
    return lesson.supervised(blank).statistics, gaps


def unlabelled_rows(blank: Naive, n_jobs: int | None, part: Examples) -> Any:
    lesson = _lesson(blank, n_jobs, part)
    return lesson.unlabelled(blank) if (lesson.codes < 0).any() else None


def class_counts(part: Examples) -> Floats:
    return labels.class_counts(part.label, part.codes(), part.weights)


def aode_counts(intervals: Intervals, n_jobs: int | None, part: Examples) -> tuple[Floats, Floats]:
    """Of the pairs, and of the classes."""
    classes = part.codes()
    groups = intervals.of(_features(intervals.binning.encoding.schema, part).pooled, n_jobs)
    shares = np.ones(len(classes)) if part.weights is None else part.weights.copy()
    counts = pair_counts(intervals.sizes, groups, classes, shares, len(part.label.levels), n_jobs)
    return counts, class_counts(part)
