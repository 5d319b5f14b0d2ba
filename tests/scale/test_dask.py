"""On a real cluster of separate worker processes."""

import os
import pickle
import signal

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from large import (
    GRAMMAR,
    documents,
    orders,
    points,
    sentences,
    started_gaussians,
    started_hmm,
    walks,
    warmed,
)
from pictures import lamps

import ptheta
from ptheta.cli.main import run
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.data.parts.on_dask import DaskParts
from ptheta.fitting.spread import Spread

pytestmark = pytest.mark.xdist_group("cluster")
ORDERS = orders()


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as own,
    ):
        yield own


def test_mixtures_agree_with_memory():
    array = points()
    shared, whole = (
        started_gaussians().fit(da.from_array(array, (700, 2))),
        started_gaussians().fit(array),
    )
    for name in "weights_", "means_", "covariances_", "lower_bounds_":
        np.testing.assert_allclose(getattr(shared, name), getattr(whole, name), atol=1e-8)
    frame, start = (
        dd.from_pandas(ORDERS, npartitions=11),
        ptheta.Mixture(3, random_state=0).fit(ORDERS),
    )
    shared, whole = (
        warmed(start).fit(own) for own in (frame[frame["items"] > 0], ORDERS[ORDERS["items"] > 0])
    )
    np.testing.assert_allclose(
        shared.score_samples(frame).compute(), whole.score_samples(ORDERS), atol=1e-8
    )
    assert shared.score(frame) == pytest.approx(whole.score(ORDERS))


def test_classifiers_take_dask_labels():
    frame = dd.from_pandas(ORDERS, npartitions=4)
    rows = ORDERS.drop(columns="shop")
    shared = ptheta.NaiveBayes("gaussian").fit(frame.drop(columns="shop"), frame["shop"])
    whole = ptheta.NaiveBayes("gaussian").fit(rows, ORDERS["shop"])
    np.testing.assert_allclose(shared.predict_proba(rows), whole.predict_proba(rows), atol=1e-8)
    assert (
        shared.n_features_in_ == 3
        and (shared.predict(frame).compute() == whole.predict(rows)).all()
    )
    assert ptheta.AODE().fit(frame, "shop").score(frame.drop(columns="shop"), frame["shop"]) > 0.95


def test_an_hmm_agrees_though_partitions_cut_its_sequences():
    table = walks()
    frame = dd.from_pandas(table, npartitions=7)
    shared, whole = (started_hmm().fit(ptheta.Sequences(own, by="who")) for own in (frame, table))
    np.testing.assert_allclose(shared.log_likelihoods_, whole.log_likelihoods_, atol=1e-8)
    np.testing.assert_allclose(
        shared.score_samples(frame).compute(), whole.score_samples(table), atol=1e-8
    )
    drawn = shared.sample_in_parts(30, size=8, dask=True, length=3).compute()
    assert (drawn.groupby("who").size() == 3).all() and len(drawn) == 90
    with pytest.raises(DataError, match="scattered"):
        ptheta.Sequences(
            dd.from_pandas(table.sample(frac=1, ignore_index=True), npartitions=3), by="who"
        )
    with pytest.raises(UnsupportedError, match="in memory"):
        ptheta.VectorAR().fit(ptheta.Sequences(frame, by="who"))


def test_an_hmm_learns_known_states_and_a_last_symbol():
    table = walks().assign(state=lambda own: np.where(own["x"] > 2, "high", "low"))
    frame = dd.from_pandas(table, npartitions=3)
    shared, whole = (
        ptheta.HMM().fit(ptheta.Sequences(own, by="who"), "state") for own in (frame, table)
    )
    np.testing.assert_allclose(shared.chain_.transitions, whole.chain_.transitions, atol=1e-8)
    strings = ["abab" * 5, "aaab" * 5] * 40 + ["abz"]
    model = ptheta.HMM(2, random_state=0).fit(db.from_sequence(strings, npartitions=4))
    assert model.schema_.columns[0].levels == ("a", "b", "z") and model.score(["abz"]) > -15


def test_topics_reach_the_perplexity_of_memory():
    texts, test = documents(), documents(200, seed=1)
    bag = db.from_sequence([*texts, ["last", "w1"]], npartitions=5)
    shared, whole = ptheta.LDA(4, random_state=0).fit(bag), ptheta.LDA(4, random_state=0).fit(texts)
    assert shared.perplexity(test) == pytest.approx(whole.perplexity(test), rel=0.01)
    assert "last" in shared.vocabulary_ and shared.topics_.sizes.sum() == pytest.approx(
        36_002, rel=1e-4
    )
    np.testing.assert_allclose(
        shared.transform(bag).compute()[:900], shared.transform(texts), atol=1e-5
    )


def test_inside_outside_agrees():
    plain = sentences()
    bag = db.from_sequence(plain, npartitions=4)
    shared, whole = (ptheta.PCFG(GRAMMAR, tol=0, max_iter=4).fit(own) for own in (bag, plain))
    np.testing.assert_allclose(shared.log_likelihoods_, whole.log_likelihoods_, atol=1e-8)
    np.testing.assert_allclose(
        shared.score_samples(bag).compute(), whole.score_samples(plain), atol=1e-8
    )
    learned = ptheta.PCFG(n_symbols=2, max_iter=3, tol=0).fit(
        db.from_sequence([*plain, ["z"]], npartitions=4)
    )
    assert learned.score([["z"]]) > -10


def test_pixel_statistics_agree(tmp_path):
    images = lamps(90, "colour")
    shared = ptheta.Images(da.from_array(images.array, (25, 3, 5, 3)), images.attributes)
    images.save(tmp_path / "files")
    for own in shared, ptheta.Images.open(tmp_path / "files").on_dask():
        for name in "mean", "median", "histogram":
            found, expected = (getattr(each.where({"lit": True}), name)() for each in (own, images))
            np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(ptheta.PixelGaussian(0).fit(shared).mean_, images.mean())


def test_each_partition_has_its_own_random_stream():
    model = ptheta.Mixture(2, random_state=0).fit(ORDERS)
    blank = dd.from_pandas(
        ORDERS.iloc[[0] * 40].reset_index(drop=True).assign(weight=np.nan), npartitions=4
    )
    first, again = (model.impute(blank, draw=True, random_state=0).compute() for _ in range(2))
    assert (
        first["weight"].is_unique
        and first.equals(again)
        and first.index.equals(blank.compute().index)
    )
    shared, here = (
        model.sample_in_parts(90, size=20, dask=own, random_state=0) for own in (True, False)
    )
    pd.testing.assert_frame_equal(shared.compute().reset_index(drop=True), here.collect())


def test_only_parameters_and_statistics_travel(monkeypatch):
    sizes, reduce = [], DaskParts.reduce

    def measured(parts, merge):
        found = reduce(parts, merge)
        sizes.append((len(pickle.dumps(parts.stages)), len(pickle.dumps(found))))
        return found

    monkeypatch.setattr(DaskParts, "reduce", measured)
    passes = []
    for n in 2000, 40_000:
        started_gaussians(max_iter=1).fit(da.from_array(points(n), (n // 4, 3)))
        passes.append(sizes[-1])
    assert passes[0] == passes[1] and sum(passes[0]) < 5000


def test_the_shell_uses_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ptheta.write(ORDERS, "orders.csv")
    address = ["--scheduler", client.scheduler.address]
    for name, more in ("here", []), ("there", address):
        assert (
            run(
                [
                    "fit",
                    "orders.csv",
                    "--model",
                    "mixture",
                    "--set",
                    "n_components=3",
                    "--seed",
                    "0",
                    "-o",
                    name,
                    *more,
                ]
            )
            == 0
        )
        assert run(["score", name, "orders.csv", "-o", f"{name}.csv", *more]) == 0
    pd.testing.assert_frame_equal(ptheta.read("here.csv"), ptheta.read("there.csv"), atol=1e-8)
    assert run(["sample", "there", "-n", "25", "-o", "new.parquet", *address]) == 0
    assert run(["impute", "there", "orders.csv", "-o", "full.parquet", *address]) == 0
    assert len(ptheta.read("new.parquet")) == 25 and not ptheta.read("full.parquet").isna().any(
        axis=None
    )


def test_killing_a_worker_changes_nothing(client, monkeypatch):
    array, expect, passes = da.from_array(points(), (500, 3)), Spread.expect, []
    unbroken = started_gaussians().fit(array)

    def deadly(spread, parameters):
        passes.append(parameters)
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return expect(spread, parameters)

    monkeypatch.setattr(Spread, "expect", deadly)
    np.testing.assert_array_equal(
        started_gaussians().fit(array).covariances_, unbroken.covariances_
    )
    assert len(passes) == 6
