"""Checkpoints, batches one after another, and several processes."""

import signal
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from large import GRAMMAR, documents, orders, points, sentences, walks
from pictures import lamps, small

import ptheta
from ptheta.api.catalogue import MODELS
from ptheta.core.errors import DataError, ModelFileError, UnsupportedError
from ptheta.core.model_file import read_model_file
from ptheta.fitting import journal, trainer
from ptheta.fitting.journal import StateFile

ORDERS, WALKS = orders(1500), ptheta.Sequences(walks(60), by="who")
RESUMED = {
    "GaussianMixture": (lambda **own: ptheta.GaussianMixture(4, **own), points(900)),
    "Mixture": (lambda **own: ptheta.Mixture(4, **own), ORDERS),
    "HMM": (lambda **own: ptheta.HMM(3, **own), WALKS),
    "StateSpace": (lambda **own: ptheta.StateSpace(1, **own), WALKS),
    "PCFG": (lambda **own: ptheta.PCFG(n_symbols=2, n_init=1, **own), sentences()),
    "LDA": (lambda **own: ptheta.LDA(4, **own), documents(400)),
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_resumed_fit_is_the_unbroken_one(name, tmp_path, monkeypatch, caplog):
    (make, data), write, writes = RESUMED[name], StateFile.write, []
    options = {"tol": 0, "max_iter": 8, "random_state": 0}
    unbroken = make(checkpoint=tmp_path / "other", **options).fit(data)

    def dying(file, state):
        write(file, state)
        writes.append(state)
        if len(writes) == 4:
            raise SystemExit

    monkeypatch.setattr(journal, "_WRITING_SHARE", np.inf)
    monkeypatch.setattr(StateFile, "write", dying)
    with pytest.raises(SystemExit):
        make(checkpoint=tmp_path / "state", **options).fit(data)
    resumed = make(checkpoint=tmp_path / "state", **options).fit(data)
    assert "Resuming from iteration" in caplog.text and len(writes) <= 9
    np.testing.assert_allclose(
        resumed.score_samples(data), unbroken.score_samples(data), rtol=1e-10
    )
    with pytest.raises(ModelFileError, match="not a checkpoint of this data"):
        make(checkpoint=tmp_path / "state", **options).fit(data[:-9])
    resumed.save(tmp_path / "model")
    assert ptheta.load(tmp_path / "model").checkpoint is None


def killed_once_it_has_a_checkpoint(command, path):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(0.05)
        process.kill()
    return process.returncode


@pytest.mark.parametrize(
    "model",
    [["mixture", "n_components=6", "tol=0", "max_iter=2500"], ["nade", "max_steps=500"]],
    ids=lambda own: own[0],
)
def test_after_sigkill_the_shell_resumes(model, tmp_path, monkeypatch, capfd):
    from ptheta.cli.main import run

    monkeypatch.chdir(tmp_path)
    ptheta.write(ORDERS, "orders.parquet")
    line = [
        "fit",
        "orders.parquet",
        "--seed",
        "0",
        "--model",
        model[0],
        *(f"--set={own}" for own in model[1:]),
    ]
    command = [sys.executable, "-m", "ptheta", *line, "--checkpoint", "state"]
    assert killed_once_it_has_a_checkpoint(command, tmp_path / "state") == -signal.SIGKILL
    assert "checkpoint" in read_model_file("state")[0]
    monkeypatch.undo()
    assert run([*line[:1], f"{tmp_path}/orders.parquet", *line[2:], "-o", f"{tmp_path}/a"]) == 0
    assert (
        "Resuming" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    )
    resumed, unbroken = (ptheta.load(tmp_path / name) for name in ("orders.ptheta", "a"))
    assert resumed.score(ORDERS) == pytest.approx(unbroken.score(ORDERS), abs=1e-6)


def batches(data, count):
    edges = np.linspace(0, len(data), count + 1).astype(int)
    return [data[first:end] for first, end in pairwise(edges)]


SHUFFLED = orders(6000)[:-1].sample(frac=1, random_state=0, ignore_index=True)
BATCHED = {
    "GaussianMixture": (
        ptheta.GaussianMixture(3, random_state=0),
        np.random.default_rng(0).permutation(points()),
    ),
    "diagonal": (
        ptheta.GaussianMixture(3, covariance_type="diag", random_state=0),
        np.random.default_rng(0).permutation(points()),
    ),
    "Mixture": (ptheta.Mixture(3, shape="linear", random_state=0), SHUFFLED.drop(columns="price")),
    "HMM": (ptheta.HMM(2, random_state=0), ptheta.Sequences(walks(300), by="who")),
    "VectorAR": (ptheta.VectorAR(2), ptheta.Sequences(walks(300), by="who")),
    "StateSpace": (ptheta.StateSpace(1, tol=1e-4), ptheta.Sequences(walks(300), by="who")),
    "PCFG": (ptheta.PCFG(GRAMMAR), sentences(900)),
}


@pytest.mark.parametrize("name", BATCHED)
def test_batches_close_most_of_the_gap_to_the_whole_fit(name, tmp_path):
    model, data = BATCHED[name]
    whole = model.fit(data).score(data)
    first, *rest = batches(data, 50)
    start = model.fit(first).score(data)
    for number, batch in enumerate(rest):
        if number == 40:
            model.save(tmp_path / "model")
            model = ptheta.load(tmp_path / "model")
        model.partial_fit(batch)
    assert whole - model.score(data) < 0.25 * (whole - start)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied", "spherical"])
def test_with_nothing_hidden_batches_add_up_exactly(covariance_type):
    rows, model = points(900) + 1e4, ptheta.GaussianMixture(1, covariance_type=covariance_type)
    for batch in batches(rows, 4):
        model.partial_fit(batch)
    whole = ptheta.GaussianMixture(1, covariance_type=covariance_type).fit(rows)
    np.testing.assert_allclose(model.covariances_, whole.covariances_, rtol=1e-7)


def test_a_level_may_come_after_rare_ones_were_pooled():
    towns = pd.DataFrame(
        {"town": [f"t{i % 30}" for i in range(600)] + [f"rare{i}" for i in range(6)]}
    )
    model = (
        ptheta.Independent().fit(towns).partial_fit(pd.DataFrame({"town": ["new"] * 600 + ["odd"]}))
    )
    shares = model.sample(5000, random_state=0)["town"].value_counts(normalize=True)
    assert (
        shares["new"] == pytest.approx(0.5, abs=0.03)
        and "odd" not in shares
        and shares["(other)"] < 0.02
    )


def test_levels_words_and_gaps_may_come_late():
    first = pd.DataFrame({"shop": ["b"] * 40, "kind": ["x", "z"] * 20, "stars": [1, 3] * 20})
    later = pd.DataFrame({"shop": ["a", "b"] * 20, "kind": ["y", None] * 20, "stars": [2, 3] * 20})
    model, both = (
        ptheta.Independent().partial_fit(first).partial_fit(later),
        pd.concat([first, later]),
    )
    np.testing.assert_allclose(
        model.score_samples(both), ptheta.Independent().fit(both).score_samples(both)
    )
    assert model.sample(4000, random_state=0)["kind"].isna().mean() == pytest.approx(0.25, abs=0.03)
    with pytest.raises(DataError, match="fair sample"):
        model.partial_fit(later.iloc[[0] * 200].assign(stars=np.arange(200)))
    model.partial_fit(later.assign(shop="ann@example.org"))
    assert model.schema_["shop"].levels == ("a", "b")
    assert (
        ptheta.HMM(2, random_state=0).fit(["abab"] * 9).partial_fit(["acac"] * 9).score(["ac"]) > -4
    )
    grammar = ptheta.PCFG(n_symbols=2, random_state=0).fit(["x x"] * 9).partial_fit(["x y"] * 9)
    assert grammar.score(["x y"]) > -4
    with pytest.raises(UnsupportedError, match="Trees"):
        ptheta.PCFG().fit(["(S (A x))"]).partial_fit(["(S (A y))"])


TEAMWORK = """
import os, sys
sys.path.insert(0, "tests")
import ptheta
from large import orders
from pictures import lamps, small
from ptheta.api.catalogue import MODELS
from ptheta.cli.main import run
folder = sys.argv[1]
for family in (own for own in MODELS if own.abilities.neural):
    data = orders(200) if family.abilities.data == "table" else lamps(40)
    model = small(family, 4, time_budget=60).set_params(random_state=None).fit(data)
    model.save(f"{folder}/{family.__name__}-{os.environ['RANK']}")
line = f"fit {folder}/orders.parquet --model nade --set max_steps=400 --seed 0"
line += f" --checkpoint {folder}/state"
for name in "team", "again":
    assert run([*line.split(), "-o", f"{folder}/{name}"]) == 0
try:
    small(ptheta.VAE, 2).fit(orders(200, seed=int(os.environ["RANK"])))
except ptheta.PthetaError as error:
    print(error)
"""


def test_two_processes_train_every_network_as_one_does(tmp_path, request):
    ptheta.write(ORDERS, tmp_path / "orders.parquet")
    (tmp_path / "team.py").write_text(TEAMWORK)
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run(
        [sys.executable, *launch, tmp_path / "team.py", tmp_path],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stderr.count("Saved to") == 2 and done.stderr.count("Resuming") == 1
    assert done.stdout.count("the same data") == 2
    for family in (own for own in MODELS if own.abilities.neural):
        first, second = (ptheta.load(tmp_path / f"{family.__name__}-{rank}") for rank in range(2))
        np.testing.assert_equal(first.weights_.arrays, second.weights_.arrays)
    test, alone = orders(2000, seed=1)[:-1], ptheta.NADE(max_steps=400, random_state=0).fit(ORDERS)
    assert ptheta.load(tmp_path / "team").score(test) == pytest.approx(alone.score(test), abs=0.05)
    assert ptheta.load(tmp_path / "again").score(test) == ptheta.load(tmp_path / "team").score(test)


@pytest.mark.parametrize("family", [ptheta.Autoencoder, ptheta.GAN, ptheta.VAE])
def test_half_precision_is_only_for_models_with_no_likelihood(family, monkeypatch):
    whole = small(family, 3).fit(lamps(40)).history_.training_loss
    monkeypatch.setattr(trainer, "_has_quick_halves", lambda device: True)
    model = small(family, 3).fit(lamps(40))
    assert (model.history_.training_loss == whole) == (family is ptheta.VAE)
    np.testing.assert_allclose(model.history_.training_loss, whole, rtol=0.05)
    assert {array.dtype for array in model.weights_.arrays.values()} == {np.dtype("float32")}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("family", [own for own in MODELS if own.abilities.neural])
def test_a_network_trained_on_a_gpu_loads_without_one(family, tmp_path):
    for data in [lamps(60), ORDERS][: 1 + (family.abilities.data == "table")]:
        small(family, device="cuda").fit(data).save(tmp_path / "model")
        assert len(ptheta.load(tmp_path / "model").sample(3)) == 3
