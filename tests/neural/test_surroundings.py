"""Networks among threads, forks and other users of PyTorch."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from helpers import people, quick

import ptheta
from ptheta.fitting.torch_mode import torch_mode

TABLES = ["NADE", "NormalizingFlow", "VAE", "Autoencoder", "GAN", "RBM"]
IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
ROWS = people(300).iloc[:, 1:6]


def fit(name):
    if name == "images":
        return ptheta.PixelCNN(max_steps=2, random_state=0).fit(IMAGES)
    return quick(getattr(ptheta, name), max_steps=2).fit(ROWS)


fitted = cache(fit)


def use(model):
    if model.data_kind_ == "images":
        return [model.score_samples(IMAGES), model.sample(600, random_state=0)]
    results = [
        model.sample(9000, random_state=0)["weight"],
        model.sample(50, given={"job": "miner"}, random_state=0)["weight"],
        model.impute(ROWS[:60])["pay"],
    ]
    return results + ([model.score_samples(ROWS)] if model.abilities.likelihood else [])


def assert_same(found, expected):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4)


def in_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("name", [*TABLES, "images"])
def test_threads_share_a_model_and_their_number_changes_nothing(name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = use(fitted(name))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(use, [fitted(name)] * 2):
            assert_same(found, expected)


def test_overlapping_calls_set_the_thread_count_back():
    entered, has_left = threading.Event(), threading.Event()

    def later():
        with torch_mode(inference=True, n_threads=1):
            entered.set()
            has_left.wait()

    before, thread = torch.get_num_threads(), threading.Thread(target=later)
    torch.set_num_threads(3)
    try:
        with torch_mode(inference=True, n_threads=1):
            thread.start()
            entered.wait()
        has_left.set()
        thread.join()
        assert torch.get_num_threads() == in_a_new_thread(torch.get_num_threads) == 3
    finally:
        torch.set_num_threads(before)


def _work_in_a_child():
    for name in [*TABLES, "images"]:
        use(fitted(name))
    fitted("RBM").gibbs(people(9000).iloc[:, 1:6])
    ptheta.VAE(max_steps=1, hidden=256, n_jobs=2).fit(ROWS).sample(500)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    for name in [*TABLES, "images"]:
        fitted(name)
    with torch_mode(inference=True, n_threads=2):
        torch.ones(2**20).exp()
        child = multiprocessing.get_context("fork").Process(target=_work_in_a_child)
        child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", [*TABLES, "images"])
def test_the_callers_modes_change_nothing(name):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            found = use(fit(name))
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(found, use(fitted(name)))


def test_naming_a_network_does_not_import_pytorch():
    names = ", ".join([*TABLES, "PixelCNN"])
    code = f"import sys; from ptheta import {names}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
