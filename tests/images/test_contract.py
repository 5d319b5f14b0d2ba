"""What every model of images promises."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import SIDES, lamp_of, lamps, small, taught
from sklearn.base import clone

import ptheta
from ptheta.api.catalogue import IMAGE_MODELS
from ptheta.core.errors import ConditionError, DataError, SettingError, UnsupportedError

FIXTURES = Path(__file__).parent.parent / "fixtures" / "format-1" / "images"
LOWER = np.indices(SIDES)[0] >= 4
TEST = lamps(40, seed=1)


def models(able=lambda family: True):
    chosen = [family for family in IMAGE_MODELS if able(family)]
    return pytest.mark.parametrize("family", chosen, ids=lambda family: family.__name__)


def that_can(ability):
    return models(lambda family: ability in family.abilities.images)


@models()
def test_it_learns_to_obey_to_restore_and_to_last(family, tmp_path):
    model, knows_dependence = taught(family), family is not ptheta.Independent
    for lit in True, False:
        drawn = model.sample(200, given={"lit": lit}, random_state=0)
        assert drawn.shape == (200, *SIDES) and (drawn.attributes["lit"] == lit).all()
        assert not knows_dependence or ((lamp_of(drawn) > 50) == lit).mean() > 0.7
    assert model.sample(8, balance="lit").attributes["lit"].sum() == 4
    assert (model.sample(2).array != model.sample(2).array).any() and len(model.sample(0)) == 0
    with pytest.raises(ConditionError, match="'lit'"):
        model.sample(given={"light": True, "lti": True})

    spoilt = TEST.replaced(np.where(LOWER[..., None], 255, TEST.pixels).astype(np.uint8))
    restored = model.impute(spoilt, mask=LOWER, random_state=0).array
    np.testing.assert_array_equal(restored, model.impute(TEST, mask=LOWER, random_state=0))
    np.testing.assert_array_equal(restored[:, ~LOWER], TEST.array[:, ~LOWER])
    error = np.square(restored - TEST.array.astype(float))[:, LOWER].mean()
    assert error < (0.8 if knows_dependence else 1.2) * TEST.array[:, LOWER].var()

    model.save(tmp_path / "model")
    for other in ptheta.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(other) is family and other.headline() == model.headline()
        np.testing.assert_array_equal(
            other.sample(3, random_state=1), model.sample(3, random_state=1)
        )
    content = (tmp_path / "model").read_bytes()
    assert not any(image.tobytes() in content for image in lamps())

    if family.abilities.likelihood is None:
        with pytest.raises(UnsupportedError, match="PixelCNN"):
            model.score_samples(TEST)
        return
    scores = model.score_samples(TEST)
    np.testing.assert_allclose(model.score_samples(TEST[5:7]), scores[5:7], rtol=1e-4)
    noise = TEST.replaced(
        np.random.default_rng(0).integers(256, size=TEST.pixels.shape, dtype="u1")
    )
    assert np.isfinite(odd := model.score_samples(noise)).all() and odd.mean() < scores.mean()
    if knows_dependence:
        assert (model.conditional(TEST, "lit").mode() == TEST.attributes["lit"]).mean() > 0.9


@models()
@pytest.mark.parametrize("mode", ["binary", "colour"])
def test_arrays_of_any_mode_come_back_alike(family, mode):
    array, before = lamps(30, mode, sides=(3, 2)).array, torch.random.get_rng_state()
    model = small(family, 3).fit(array)
    drawn = model.sample(4, random_state=0)
    assert drawn.dtype == array.dtype and drawn.shape == (4, *array.shape[1:])
    np.testing.assert_array_equal(clone(model).fit(array).sample(4, random_state=0), drawn)
    assert torch.equal(before, torch.random.get_rng_state())
    masks = np.random.default_rng(0).random((30, 3, 2)) < 0.4
    np.testing.assert_array_equal(model.impute(array, mask=masks, draw=True)[~masks], array[~masks])
    assert model.impute(array[0], mask=masks[0]).shape == array[0].shape


@that_can("edit")
def test_an_edit_changes_the_attribute_and_keeps_the_rest(family):
    model, lit = taught(family), TEST.attributes["lit"].to_numpy()
    for images in TEST, TEST.select():
        edited = model.edit(images, {"lit": True})
        assert edited.attributes["lit"].all() and (lamp_of(edited) > 50).mean() > 0.9
        rest = [own.array[:, 2:].mean((1, 2)) for own in (edited, TEST)]
        assert np.corrcoef(rest)[0, 1] > 0.8
    np.testing.assert_array_equal(model.edit(TEST, {"lit": True})[lit], TEST[lit])
    path = model.interpolate(TEST[~lit][:1], TEST[lit][:1], steps=5)
    np.testing.assert_array_equal(path[[0, 4]], [TEST[~lit][0], TEST[lit][0]])
    assert lamp_of(path)[0] + 10 < lamp_of(path)[2] < lamp_of(path)[4] - 10


@that_can("style")
def test_style_takes_the_look_and_keeps_the_layout(family):
    content = TEST.where({"lit": True})[:4].array
    reference = (130 + 30 * (-1) ** np.arange(SIDES[1]) * np.ones(SIDES)).astype(np.uint8)
    styled = taught(family).transfer_style(content, reference).astype(float)
    assert abs(styled.mean() - reference.mean()) < 15 and (lamp_of(styled) > 10).all()
    assert (
        np.abs(np.diff(styled, axis=2)).mean() > 5 * np.abs(np.diff(content * 1.0, axis=2)).mean()
    )


@models()
def test_format_1_still_opens(family):
    """These files were written by the first release and are never rewritten."""
    model, expected = (
        ptheta.load(FIXTURES / f"{family.__name__}.ptheta"),
        np.load(FIXTURES / "known.npz"),
    )
    images = ptheta.Images(expected["images"], {"lit": expected["lit"]})
    found = (
        model.score_samples(images) if model.likelihood_kind_ else model.edit(images, {"lit": True})
    )
    np.testing.assert_allclose(
        found, expected[family.__name__], rtol=1e-3, atol=1.01 * (found.dtype == "u1")
    )
    assert model.sample(2, given={"lit": True}).shape == (2, *images.shape[1:])


def test_what_a_model_cannot_do_is_refused():
    with pytest.raises(UnsupportedError, match="cannot edit"):
        taught(ptheta.PixelRNN).edit(TEST, {"lit": True})
    with pytest.raises(UnsupportedError, match="cannot"):
        taught(ptheta.PixelGaussian).transfer_style(TEST, TEST[0])
    with pytest.raises(DataError, match=r"6 x 5 grey.*6 x 5 colour"):
        taught(ptheta.PixelGaussian).score_samples(lamps(2, "colour"))
    with pytest.raises(SettingError, match="mask"):
        taught(ptheta.PixelGaussian).impute(TEST)
    with pytest.raises(DataError, match=r"shape \(5, 6\)"):
        taught(ptheta.PixelGaussian).impute(TEST, mask=LOWER.T)
    with pytest.raises(ConditionError, match="no attributes"):
        ptheta.PixelGaussian().fit(TEST.array).sample(given={"lit": True})
    with pytest.raises(DataError, match="not Images"):
        ptheta.NaiveBayes().fit(TEST, TEST.attributes["lit"])
    with pytest.raises(DataError, match=r"ptheta\.Images"):
        ptheta.fit(TEST.array)


def test_one_model_goes_from_images_to_a_table_and_back():
    model, table = small(ptheta.VAE, 2), pd.DataFrame({"x": np.arange(30.0) / 7})
    assert model.fit(table).fit(TEST).sample(2).shape == (2, *SIDES)
    with pytest.raises(UnsupportedError, match="fitted to images"):
        model.explain(table)
    assert list(model.fit(table).sample(2)) == ["x"]
    with pytest.raises(UnsupportedError, match="not fitted to images"):
        model.edit(TEST, {})
