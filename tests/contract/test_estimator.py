"""Models are scikit-learn estimators, with seeds, units and weights that behave."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import (
    every_model,
    fitted,
    measurements,
    mixed_models,
    models_where,
    people,
    quick,
    scoring_models,
    table_for,
    thorough,
    verdicts,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ptheta
from ptheta.api.catalogue import TABLE_MODELS

RANDOM_STARTS = {
    "check_sample_weight_equivalence_on_dense_data": "a random start depends on the rows' order"
}
RANDOM_BATCHES = dict.fromkeys(RANDOM_STARTS, "weights equal repeated rows only in expectation")
EXCEPTIONS = {
    "GaussianMixture": RANDOM_STARTS,
    "Mixture": RANDOM_STARTS,
    "BayesClassifier": RANDOM_STARTS,
} | {family.__name__: RANDOM_BATCHES for family in TABLE_MODELS if family.abilities.neural}
NO_SCORE = dict.fromkeys(
    [
        "check_fit_score_takes_y",
        "check_n_features_in_after_fitting",
        "check_pipeline_consistency",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
    ],
    "it has no likelihood, and says so when asked for a score",
)
EXCEPTIONS |= dict.fromkeys(["Autoencoder", "GAN"], RANDOM_BATCHES | NO_SCORE)


@parametrize_with_checks(
    [family() if family.abilities.supervised else quick(family) for family in TABLE_MODELS]
    + [ptheta.NaiveBayes("gaussian"), ptheta.BayesClassifier(ptheta.Mixture(4), random_state=0)],
    expected_failed_checks=lambda model: EXCEPTIONS.get(type(model).__name__, {}),
    xfail_strict=False,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_model
def test_clone_is_unfitted_and_pickle_is_whole(family):
    model, rows = fitted(family), table_for(family, 20, seed=1)
    with pytest.raises(NotFittedError):
        verdicts(clone(model), rows)
    np.testing.assert_array_equal(
        verdicts(pickle.loads(pickle.dumps(model)), rows), verdicts(model, rows)
    )


@scoring_models
def test_works_in_a_pipeline_and_a_grid_search(family):
    rows = measurements(200)
    pipeline = make_pipeline(StandardScaler(), quick(family))
    search = GridSearchCV(pipeline, {f"{family.__name__.lower()}__random_state": [0, 1]}, cv=2).fit(
        rows
    )
    assert -5 < search.best_score_ < -1


@every_model
def test_the_same_seed_gives_the_same_result(family):
    again = clone(fitted(family)).fit(table_for(family))
    pd.testing.assert_frame_equal(
        again.sample(50, random_state=3), fitted(family).sample(50, random_state=3)
    )


@every_model
def test_without_a_seed_every_call_differs_also_after_loading(family, tmp_path):
    fitted(family).save(tmp_path / "model")
    draws = [ptheta.load(tmp_path / "model").sample(10) for _ in range(2)]
    draws += [fitted(family).sample(10) for _ in range(2)]
    assert len({tuple(rows["weight"]) for rows in draws}) == 4


@every_model
def test_global_random_state_is_untouched(family):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    rows = table_for(family, 200)
    model = quick(family, random_state=None).fit(rows)
    model.sample(5), model.impute(rows, draw=True)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@every_model
@pytest.mark.parametrize("factor", [1e-6, 1000, np.pi])
def test_rescaling_a_column_only_shifts_the_density(family, factor):
    rows = table_for(family, 600)
    scaled = rows.assign(height=rows["height"] * factor, weight=rows["weight"] * factor)
    model, other = quick(family).fit(rows), quick(family).fit(scaled)
    shifted = verdicts(other, scaled) + 2 * np.log(factor) * bool(family.abilities.likelihood)
    np.testing.assert_allclose(shifted, verdicts(model, rows), atol=1e-4)
    if family.abilities.clusters:
        np.testing.assert_allclose(
            other.predict_proba(scaled), model.predict_proba(rows), atol=1e-5
        )


@mixed_models
def test_a_rescaled_integer_column_keeps_its_posteriors(family):
    rows = people(600)
    scaled = rows.assign(
        age=rows["age"] * 1000, visits=rows["visits"] * 0.5, gain=rows["gain"] / 100
    )
    expected = quick(family).fit(rows).conditional(rows, "job").probabilities()
    np.testing.assert_allclose(
        quick(family).fit(scaled).conditional(scaled, "job").probabilities(), expected, atol=1e-4
    )


@every_model
def test_rows_of_zero_weight_count_for_nothing(family):
    rows = table_for(family, 300)
    strays = table_for(family, 50, seed=5).assign(height=-1e6)
    weights = np.r_[np.ones(300), np.zeros(50)]
    model = quick(family).fit(pd.concat([rows, strays]), sample_weight=weights)
    np.testing.assert_allclose(
        verdicts(model, rows), verdicts(quick(family).fit(rows), rows), atol=1e-6
    )


@every_model
def test_weights_shift_the_distribution(family):
    rows = table_for(family, 800)
    weights = np.where(rows["height"] > rows["height"].median(), 9, 1)
    drawn = thorough(family).fit(rows, sample_weight=weights).sample(4000, random_state=0)
    expected = np.average(rows["height"], weights=weights)
    assert abs(drawn["height"].mean() - expected) < 0.12 * rows["height"].std()


@every_model
@pytest.mark.parametrize("weights", [[1, 2], [-1, 1, 1], [0, 0, 0], [np.nan, 1, 1]])
def test_bad_weights_are_refused(family, weights):
    with pytest.raises(ptheta.PthetaError, match="weight"):
        quick(family).fit(measurements(3), sample_weight=weights)


@models_where(lambda abilities: abilities.neural)
def test_a_checkpoint_resumes_its_own_run_and_no_other(family, tmp_path):
    rows, state = measurements(300), tmp_path / "state"
    first, again = (quick(family, checkpoint=state, random_state=None).fit(rows) for _ in range(2))
    assert again.history_ == first.history_
    with pytest.raises(ptheta.PthetaError, match="not a checkpoint of this"):
        quick(family, checkpoint=state, random_state=1).fit(rows)


def test_a_checkpoint_of_another_loss_is_refused(tmp_path):
    quick(ptheta.VAE, checkpoint=tmp_path / "state").fit(measurements(300))
    with pytest.raises(ptheta.PthetaError, match="not a checkpoint of this"):
        quick(ptheta.VAE, checkpoint=tmp_path / "state", beta=2).fit(measurements(300))
