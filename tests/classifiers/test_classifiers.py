"""What all classifiers share."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from helpers import assert_shares, fitted, mixed_models, people
from sklearn.metrics import log_loss

import ptheta

MAKERS = {
    "NaiveBayes": ptheta.NaiveBayes,
    "AODE": ptheta.AODE,
    "BayesClassifier": partial(ptheta.BayesClassifier, ptheta.Mixture(3), random_state=0),
}
classifiers = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
counting = pytest.mark.parametrize("make", [ptheta.NaiveBayes, ptheta.AODE])
ROWS = people(500)[["height", "job", "pay", "member", "rating"]]


@counting
@pytest.mark.parametrize(("cells", "new"), [(["a", "a", "b"], ["c"]), ([7, 7, 7], [7, -1e9])])
def test_what_says_nothing_gives_the_prior(make, cells, new):
    found = make().fit({"x": cells}, [0, 0, 1]).predict_proba({"x": new})
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3]] * len(new))


def test_intervals_come_back_as_intervals():
    y = pd.cut(ROWS["height"], 3).rename("size")
    assert (ptheta.NaiveBayes().fit(ROWS, y).predict(ROWS) == y).mean() > 0.9


def test_parameters_are_counted():
    rows = {"two": list("ab") * 10, "five": list("abcde") * 4}
    assert ptheta.NaiveBayes().fit(rows, [0] * 10 + [1] * 10).n_parameters_ == 11


@classifiers
@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_the_label_may_be_a_column_or_a_vector(make, container):
    whole, features = container(ROWS), container(ROWS.drop(columns="job"))
    inside, apart = make(target="job").fit(whole), make().fit(features, whole["job"])
    expected = inside.predict_proba(features)
    np.testing.assert_array_equal(inside.predict_proba(whole), expected)
    np.testing.assert_array_equal(make().fit(whole, "job").predict_proba(whole), expected)
    np.testing.assert_allclose(apart.predict_proba(features), expected, atol=1e-6)
    np.testing.assert_array_equal(
        inside.score_samples(whole), inside.score_samples(features, ROWS["job"])
    )
    assert inside.score(whole) == np.mean(inside.predict(whole) == ROWS["job"])
    assert type(apart.sample(3)) is type(whole) and apart.sample(3).shape == (3, 5)


@classifiers
def test_a_label_left_in_the_columns_is_not_learned_from(make):
    assert make().fit(ROWS, ROWS["member"]).score(ROWS, ROWS["member"]) < 0.8


@classifiers
def test_arrays_sample_their_label_last(make):
    X, y = ROWS[["height", "rating"]].to_numpy(), ROWS["job"].to_numpy(str)
    model = make().fit(X, y)
    drawn = model.sample(30, given={model.target_: "miner"})
    assert drawn.shape == (30, 3) and set(drawn[:, 2]) == {"miner"}
    np.testing.assert_allclose(
        model.score_samples(drawn), model.score_samples(drawn[:, :2], drawn[:, 2])
    )
    with pytest.raises(ptheta.PthetaError, match="expecting 2"):
        model.predict(drawn)


@classifiers
def test_bayes_rule_joins_scores_and_predictions(make):
    rows = ROWS.drop(columns="pay")
    model, features = make(target="job").fit(rows), rows.drop(columns="job")
    joint = np.exp([model.score_samples(features, [level] * 500) for level in model.classes_]).T
    np.testing.assert_allclose(np.exp(model.score_samples(features)), joint.sum(axis=1))
    np.testing.assert_allclose(model.predict_proba(features), joint / joint.sum(axis=1)[:, None])
    assert (model.impute(rows.assign(job=None))["job"] == model.predict(rows)).all()


@classifiers
def test_classes_are_sorted_never_pooled_and_never_gaps(make):
    names = [f"person{i}@example.org" for i in range(30)]
    y = pd.Categorical([*names, *names[:3] * 100, *[None] * 170], names[::-1], ordered=True)
    model = make().fit(ROWS, y)
    assert model.classes_.tolist() == sorted(names)
    assert log_loss(y[:330], model.predict_proba(ROWS[:330])) < 2
    drawn = model.sample(300, given={"label": ptheta.between(names[2], names[0])})["label"]
    assert drawn.dtype == y.dtype and set(drawn) == set(names[:3])
    assert model.sample(300)["label"].notna().all()


@classifiers
@pytest.mark.parametrize(
    "priors", ["balanced", [0.1, 0.3, 0.6], {"none": 0.6, "clerk": 0.1, "miner": 0.3}]
)
def test_priors_set_the_shares_of_classes(make, priors):
    model = make(priors=priors).fit(ROWS, "job")
    shares = [1 / 3] * 3 if priors == "balanced" else [0.1, 0.3, 0.6]
    np.testing.assert_allclose(model.class_prior_, shares)
    np.testing.assert_allclose(
        model.predict_proba(ROWS[:1].mask(ROWS[:1].notna())), [shares], atol=0.01
    )
    assert_shares(
        model.sample(3000, random_state=0)["job"], dict(zip(model.classes_, shares, strict=True))
    )


@classifiers
@pytest.mark.parametrize(
    ("arguments", "y", "message"),
    [
        ({}, None, "requires y"),
        ({}, "jbo", "Did you mean 'job'"),
        ({}, "height", "continuous"),
        ({}, [1, 2], "500 rows but y has 2"),
        ({}, range(500), "only store the rows"),
        ({}, [1, "a"] * 250, "one type"),
        ({}, [None] * 500, "No row has a label"),
        ({"priors": [0.5, 0.5]}, "job", "one share for each"),
        ({"priors": {"clerk": 1}}, "job", "one share for each"),
        ({"priors": [-1, 1, 1]}, "job", "at least 0"),
    ],
)
def test_bad_labels_and_priors_are_refused(make, arguments, y, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        make(**arguments).fit(ROWS, y)


@counting
def test_whole_weights_equal_repeated_rows(make):
    weights = np.random.default_rng(0).integers(4, size=500)
    repeated = make().fit(ROWS.loc[ROWS.index.repeat(weights)][["job", "member", "rating"]], "job")
    weighted = make().fit(ROWS[["job", "member", "rating"]], "job", weights)
    np.testing.assert_allclose(weighted.score_samples(ROWS), repeated.score_samples(ROWS))


@classifiers
def test_evidence_is_what_hiding_a_cell_takes_from_the_odds(make):
    model, rows = make().fit(ROWS, "job"), ROWS.iloc[10:40]
    found = model.explain_prediction(rows)
    assert (found.predicted == model.predict(rows)).all() and found.evidence.index.equals(
        rows.index
    )
    first, second = (model.classes_.searchsorted(own) for own in (found.predicted, found.against))
    for name in "height", "rating":
        hidden = model.predict_log_proba(rows.assign(**{name: np.nan}))
        odds = hidden[range(30), first] - hidden[range(30), second]
        np.testing.assert_allclose(found.evidence[name], found.log_odds - odds, atol=1e-9)
    if make is ptheta.NaiveBayes:
        np.testing.assert_allclose(found.prior + found.evidence.sum(axis=1), found.log_odds)
    assert "height" in repr(found)


@pytest.mark.parametrize("distribution", ["multinomial", "bernoulli"])
def test_the_evidence_of_words_adds_up(distribution):
    counts = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.5, (60, 9)))
    found = (
        ptheta.NaiveBayes(distribution).fit(counts, np.arange(60) % 3).explain_prediction(counts)
    )
    np.testing.assert_allclose(found.prior + found.evidence.sum(axis=1), found.log_odds)


@mixed_models
def test_any_model_draws_a_balanced_sample(family):
    model = fitted(family)
    drawn = model.sample(301, balance="job", given={"member": True}, random_state=0)
    assert sorted(drawn["job"].value_counts()) == [100, 100, 101] and drawn["member"].all()
    assert drawn["job"][:100].nunique() == 3 and drawn["pay"].isna().equals(drawn["job"] == "none")
    some = model.sample(10, balance="rating", given={"rating": [1, 5]})
    assert some["rating"].value_counts().to_dict() == {1: 5, 5: 5}
    with pytest.raises(ptheta.PthetaError, match="no classes to balance"):
        model.sample(10, balance="weight")


def test_a_wrapped_model_is_saved_whole(tmp_path):
    model = ptheta.BayesClassifier(ptheta.NADE(max_steps=20, hidden=8)).fit(ROWS, "job")
    model.save(tmp_path / "model")
    loaded = ptheta.load(tmp_path / "model")
    assert repr(loaded) == repr(model) and loaded.sample(6, balance=True)["job"].nunique() == 3
    np.testing.assert_array_equal(loaded.predict_proba(ROWS), model.predict_proba(ROWS))
    first = Path(__file__).parent.parent / "fixtures/format-1/BayesClassifier"
    rows = pd.read_parquet(first.with_suffix(".parquet"))
    scores = ptheta.load(first.with_suffix(".ptheta")).score_samples(rows)
    np.testing.assert_allclose(scores, rows["log_prob"], rtol=1e-5)


def test_compare_ranks_by_the_label_alone():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.choice(["y", "n"], (1500, 3)), columns=["a", "b", "noise"])
    rows["odd"] = pd.Series(
        (rows["a"] != rows["b"]) ^ (rng.random(1500) < 0.1), dtype="boolean"
    ).mask(rows.index < 99)
    board = ptheta.compare(
        rows, ["naive-bayes", "aode", ptheta.Mixture(8)], target="odd", random_state=0
    )
    entries = {entry.model.split("(")[0]: entry for entry in board}
    assert [entry.log_loss for entry in board] == sorted(entry.log_loss for entry in board)
    for name in "NaiveBayes", "LogisticRegression":
        assert entries[name].log_loss == pytest.approx(np.log(2), abs=0.02)
    assert entries["Mixture"].log_loss == pytest.approx(0.325, abs=0.06)
    assert entries["AODE"].accuracy == pytest.approx(0.9, abs=0.04)
    assert board.best.score(rows) > 0.87 and "log loss" in repr(board)


def test_fit_with_a_target_gives_a_classifier():
    for n in 8, 120:
        model = ptheta.fit(ROWS[:n], target="member", random_state=0)
        assert set(model.predict(ROWS)) <= {True, False} and model.target_ == "member"
