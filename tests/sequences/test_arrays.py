"""Arrays, whose `by` and `order` are positions."""

import numpy as np
import pytest

import ptheta

STEPS = np.arange(120)
LABELS = STEPS // 5 % 2
NOISE = np.random.default_rng(0).normal(size=(120, 2))
LONG = np.c_[STEPS // 30, STEPS % 30, NOISE + 10 * LABELS[:, None]]


def test_positions_hold_only_in_an_array_of_the_fitted_width():
    model = ptheta.VectorAR().fit(ptheta.Sequences(LONG, by=0, order=1))
    pieces = np.split(LONG, 4)
    assert model.score_samples([own[:, 2:] for own in pieces]) == pytest.approx(
        model.score_samples(LONG)
    )
    with pytest.raises(ptheta.PthetaError, match="3 column"):
        model.score_samples([own[:, 1:] for own in pieces])


def test_positions_that_counted_a_label_are_not_used_without_it():
    model = ptheta.HMM().fit(ptheta.Sequences(np.c_[LABELS, LONG], by=1, order=2), 0)
    assert (model.predict(ptheta.Sequences(LONG, by=0, order=1)) == LABELS).all()
    with pytest.raises(ptheta.PthetaError, match="4 column"):
        model.predict(LONG)


def test_a_forecast_names_columns_by_their_own_positions():
    forecast = ptheta.VectorAR().fit(ptheta.Sequences(LONG, by=0, order=1)).forecast(LONG, 1)
    frame = forecast.to_frame()
    assert frame.columns.is_unique and frame[3].to_numpy() == pytest.approx(forecast.mean(3)[:, 0])
