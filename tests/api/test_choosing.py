import numpy as np
import pandas as pd
import pytest
from helpers import measurements, people
from scipy import stats

import ptheta
from ptheta import GaussianMixture, Independent, Mixture

CLASSICAL = [Independent, Mixture]


def test_fit_chooses_a_model_of_the_dependence():
    model = ptheta.fit(people(500), random_state=0)
    fresh = people(seed=1)
    assert model.score(fresh) > Independent().fit(people(500)).score(fresh) + 0.3


def test_fit_keeps_samples_valid():
    rows = np.random.default_rng(0).normal(2.5, 1, (300, 2)).round().clip(0).astype(int)
    drawn = ptheta.fit(rows, random_state=0).sample(3000, random_state=0)
    assert drawn.dtype == rows.dtype and drawn.min() >= 0


@pytest.mark.parametrize("n", [1, 2, 9, 10, 25])
def test_fit_takes_tiny_tables(n):
    rows = people(n)
    assert np.isfinite(ptheta.fit(rows, random_state=0).score_samples(rows)).all()


@pytest.mark.parametrize("seed", range(3))
def test_no_model_beats_the_empirical_distribution_of_ratings(seed):
    counts = np.array([5, 20, 50, 20, 5])
    rows = pd.DataFrame({"rating": np.repeat([1, 2, 3, 4, 5], counts)})
    spiky = GaussianMixture(5, reg_covar=1e-12)
    for board in (
        ptheta.compare(rows, random_state=seed),
        ptheta.compare(rows, [spiky, GaussianMixture, Independent], random_state=seed),
    ):
        bits = [entry.bits for entry in board if entry.bits is not None]
        assert len(bits) >= 2 and min(bits) >= stats.entropy(counts, base=2)


def test_bits_are_those_of_the_data_as_recorded():
    rows = np.random.default_rng(0).normal(0, 3, (4000, 1)).round(1)
    expected = (stats.norm(0, 3).entropy() - np.log(0.1)) / np.log(2)
    for entry in ptheta.compare(rows, [GaussianMixture, *CLASSICAL], random_state=0):
        assert entry.bits == pytest.approx(expected, abs=4 * entry.standard_error)
        assert entry.standard_error == pytest.approx(np.sqrt(0.5 / 800) / np.log(2), rel=0.2)


def test_a_failing_candidate_is_listed_and_stops_nothing():
    board = ptheta.compare(people(200), ["gaussian-mixture", "independent"], random_state=0)
    assert isinstance(board.best, Independent)
    assert board.to_frame()["model"].tolist() == ["Independent", "GaussianMixture"]
    assert "failed: Column 'job' does not hold numbers" in repr(board)


def test_weak_candidates_are_dropped_on_a_subsample():
    board = ptheta.compare(measurements(8000), [Independent, GaussianMixture], random_state=0)
    assert [(entry.model, entry.rows) for entry in board] == [
        ("GaussianMixture", 6400),
        ("Independent", 2500),
    ]
    assert board.entries[1].note.startswith("dropped early") and board.best.n_components_ == 2


def test_a_short_table_fits_each_fold_once_and_stops_when_one_is_left(monkeypatch):
    fits, fit = [], Independent.fit
    monkeypatch.setattr(
        Independent, "fit", lambda *own, **more: fits.append(1) or fit(*own, **more)
    )
    rows = measurements(240)
    ptheta.compare(rows, CLASSICAL, random_state=0)
    assert len(fits) == 5
    assert not isinstance(ptheta.fit(rows, random_state=0), Independent) and len(fits) == 7


def test_the_same_seed_chooses_the_same_model():
    first, second = (
        ptheta.fit(measurements(200), random_state=1).sample(5, random_state=0) for _ in range(2)
    )
    pd.testing.assert_frame_equal(first, second)


def test_an_ambiguous_list_is_refused():
    with pytest.raises(ptheta.PthetaError, match="ambiguous"):
        ptheta.fit(["a b", "c d"])


def test_one_mistyped_cell_does_not_decide_the_ranking():
    rows = measurements(240)
    rows.loc[5, "weight"] = 999_999
    board = ptheta.compare(rows, CLASSICAL, random_state=0)
    assert isinstance(board.best, Mixture) and board.entries[0].bits < 12


def test_trials_leave_a_checkpoint_to_the_final_fit(tmp_path):
    model = ptheta.NADE(max_steps=20, checkpoint=tmp_path / "state")
    assert not ptheta.compare(measurements(100), [model], random_state=0).entries[0].note
    with pytest.raises(ptheta.PthetaError, match="not a checkpoint of"):
        model.set_params(random_state=5).fit(measurements(100))
