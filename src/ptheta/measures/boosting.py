"""What boosted trees can make of synthetic rows. Matrices have NaN for gaps."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from ptheta.core.arrays import Bools, Floats


def has_values(rows: Floats) -> Bools:
    """The trees refuse a column with nothing in it."""
    return np.isnan(rows).sum(axis=0) < len(rows)


def detection_auc(real: Floats, other: Floats, is_level: Bools, seed: int) -> float:
    """The 3-fold AUC of telling the two apart: 0.5 if that is impossible, 1 if it is certain."""
    rows, labels, scores = np.r_[real, other], np.repeat([0, 1], [len(real), len(other)]), []
    for training, test in StratifiedKFold(3, shuffle=True, random_state=seed).split(rows, labels):
        used = has_values(rows[training])
        trees = HistGradientBoostingClassifier(
            categorical_features=is_level[used], random_state=seed
        )
        trees.fit(rows[training][:, used], labels[training])
        scores.append(roc_auc_score(labels[test], trees.predict_proba(rows[test][:, used])[:, 1]))
    return float(np.mean(scores))


def usefulness(
    training: Floats, test: Floats, target: int, is_level: Bools, classes: bool, seed: int
) -> dict[str, float]:
    """How well trees fitted to some rows predict a column of others: accuracy and AUC, or R²."""
    training, test = (rows[~np.isnan(rows[:, target])] for rows in (training, test))
    used = has_values(training) & (np.arange(len(is_level)) != target)
    if len(training) < 2 or len(test) < 2 or not used.any():
        return {}
    settings = {
        "categorical_features": is_level[used],
        "early_stopping": False,
        "random_state": seed,
    }
    if not classes:
        trees = HistGradientBoostingRegressor(**settings).fit(
            training[:, used], training[:, target]
        )
        return {"r2": float(r2_score(test[:, target], trees.predict(test[:, used])))}
    values, labels = np.unique(training[:, target], return_inverse=True)
    chances = np.ones((len(test), 1))
    if len(values) > 1:
        chances = (
            HistGradientBoostingClassifier(**settings)
            .fit(training[:, used], labels)
            .predict_proba(test[:, used])
        )
    scores = {"accuracy": float(np.mean(values[chances.argmax(axis=1)] == test[:, target]))}
    if len(truths := np.unique(test[:, target])) == 2:
        scores["auc"] = float(
            roc_auc_score(test[:, target] == truths[1], chances[:, values == truths[1]].sum(axis=1))
        )
    return scores
