"""evaluate, compare and the shell, on images."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from pictures import lamp_of, lamps, small, taught
from PIL import Image

import ptheta
from ptheta import Images
from ptheta.api.jobs.images import mask_of
from ptheta.cli.main import run
from ptheta.measures.image_features import frechet_distance, nearest

REAL, HELD_OUT, FRESH = lamps(400), lamps(200, seed=1), lamps(200, seed=2)


def test_frechet_distance_is_its_formula():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(50, 4)), rng.normal(1, 2, (70, 4)) @ rng.random((4, 4))
    one, other = np.cov(first.T), np.cov(second.T)
    spread = np.trace(one + other - 2 * scipy.linalg.sqrtm(one @ other).real)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + spread
    assert frechet_distance(first, second) == pytest.approx(expected)


def test_the_nearest_image_is_found_across_blocks():
    points = np.random.default_rng(0).integers(256, size=(5000, 9), dtype=np.uint8)
    rows = np.array([3, 4500])
    distances = np.linalg.norm(points[rows, None] * 1.0 - points, axis=2)
    np.testing.assert_array_equal(nearest(points[rows], points, rows)[0], distances.argsort()[:, 1])


@pytest.mark.parametrize(
    ("made", "verdict"),
    [
        (FRESH, "resembles the real data"),
        (REAL[:200], "copies its training data"),
        (FRESH.replaced(FRESH.pixels[:, ::-1] // 2), "looks unlike the real images"),
        (FRESH[[0, 1, 2, 3] * 50], "lacks variety"),
        (Images(FRESH.array, ~FRESH.attributes), "disobeys its conditions"),
    ],
)
def test_each_fault_gets_its_verdict(made, verdict):
    assert ptheta.evaluate(REAL, made, holdout=HELD_OUT, random_state=0).verdict == verdict


def test_a_report_shows_real_images_only_when_asked(tmp_path):
    def pixels(array):
        return array.reshape(len(array), -1)

    marked = Images(REAL.array, REAL.attributes.rename(columns={"lit": "<b>lit"}))
    model, counts = ptheta.PixelGaussian(1).fit(marked), []
    for show_data in False, True:
        found = ptheta.evaluate(marked, model, features=pixels, show_data=show_data, random_state=0)
        found.save(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        counts.append(("Real images" in page, "above that image" in page))
        assert "<b>lit" not in page and len(re.findall("data:image/png", page)) == 2 + show_data
    assert counts == [(False, False), (True, True)]
    assert found["obeys_<b>lit"].synthetic > 0.95 and "frechet_pixels" in found.measures


def test_compare_ranks_by_the_probability_of_the_levels():
    names = [ptheta.PixelGaussian(0), "pixel-gaussian", small(ptheta.PixelCNN, 2), "gan"]
    board = ptheta.compare(REAL, names, random_state=0)
    # The noise of each pixel has this entropy, and nothing can do better.
    least = 30 * np.log2(4 * np.sqrt(2 * np.pi * np.e))
    assert board.entries[0].model == "PixelGaussian" and least < board.entries[0].bits < least + 8
    assert board.entries[-1].bits is None and board.best.rank_ >= 1
    blank = ptheta.compare(
        Images(np.zeros((50, 3, 3), bool)), ["pixel-gaussian", "gaussian-mixture"]
    )
    assert all(entry.bits >= 0 for entry in blank)


@pytest.fixture
def shell(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    REAL[:60].save("lamps")

    def call(line, status=0):
        capfd.readouterr()
        assert run(line.split()) == status
        return capfd.readouterr()

    return call


def test_average(shell):
    lit = REAL[:60].where({"lit": True})
    err = shell("average lamps --given lit=true --statistic median -o median.png").err
    assert f"{len(lit)} of 60 images match lit=true" in err
    np.testing.assert_array_equal(Image.open("median.png"), np.rint(np.median(lit.array, axis=0)))
    shell("average lamps --by lit -o all.npz")
    np.testing.assert_array_equal(Images.open("all.npz")[3], np.rint(lit.mean()))
    assert "no level" in shell("average lamps --given lit=maybe", 1).err


def test_from_a_folder_to_new_pictures(shell):
    assert "6 x 5 grey images given lit" in shell("fit lamps --seed 0 --report lamps.html").err
    shell("sample lamps.ptheta -n 5 --given lit=true -o new")
    assert (lamp_of(Images.open("new")) > 50).all() and Images.open("new").attributes["lit"].all()
    shell("edit lamps.ptheta lamps --given lit=false -o dark")
    assert (lamp_of(Images.open("dark")) < 50).all() and Images.open("dark").names[0] == "01.png"
    shell("impute lamps.ptheta lamps --mask bottom -o whole.npy")
    np.testing.assert_array_equal(np.load("whole.npy")[:, :3], REAL[:60].array[:, :3])
    shell("interpolate lamps.ptheta lamps/01.png lamps/02.png -n 3 -o path.npy")
    np.testing.assert_array_equal(np.load("path.npy")[::2], REAL[:2])
    shell("score lamps.ptheta lamps -o scores.csv")
    expected = ptheta.load("lamps.ptheta").score_samples(REAL[:60])
    np.testing.assert_allclose(pd.read_csv("scores.csv")["log_prob"], expected)
    assert shell("predict lamps.ptheta new").out.count("true,true") == 5
    for line in "sample lamps.ptheta", "edit lamps.ptheta new --given lit=false":
        assert Image.open(shell(line).err.split()[-1][:-1]).width > 400
    assert "precision" in shell("evaluate lamps lamps.ptheta --holdout dark").out
    assert "bits/image" in shell("compare lamps --use none").out
    assert "lit" in shell("inspect lamps.ptheta").out
    taught(ptheta.VAE).save("vae.ptheta")
    shell("style vae.ptheta new lamps/01.png -o styled")
    assert Images.open("styled").shape == (5, 6, 5)


def test_any_picture_of_a_mask_marks_its_strokes(tmp_path):
    stroke = np.zeros((120, 100), np.uint8)
    stroke[45:47, :20] = 1
    for picture in (
        stroke,
        255 * stroke,
        np.dstack([np.full((120, 100, 3), 255, np.uint8), 255 * stroke]),
    ):
        Image.fromarray(picture).save(tmp_path / "mask.png")
        marks = mask_of(str(tmp_path / "mask.png"), taught(ptheta.PixelGaussian))
        assert np.argwhere(marks).tolist() == [[2, 0]]


def test_the_shell_refuses_without_losing_anything(shell):
    shell("fit lamps --model pixel-gaussian")
    before = Path("lamps/01.png").read_bytes()
    for line, cause in [
        ("edit lamps.ptheta lamps --given lit=true -o lamps", "there already"),
        ("edit lamps.ptheta lamps/01.png --given lit=true -o lamps/01.png", "would replace"),
        ("impute lamps.ptheta lamps", "--mask"),
        ("average lamps -o lamps/mean.png", "would become data"),
        ("sample lamps.ptheta -o out.csv", "contact sheet"),
        ("fit lamps --model hmm", "does not take images"),
        ("fit lamps/attributes.csv --size 3", "--size does not apply"),
        ("fit lamps --size big", "HEIGHTxWIDTH"),
    ]:
        assert cause in shell(line, 1).err
    assert Path("lamps/01.png").read_bytes() == before


def test_the_demo(shell):
    assert int(re.search(r"reads (\d+)%", shell("demo images").out)[1]) > 70
    assert Image.open("digits.png").height > 500 and "<img" in Path("digits.html").read_text()
