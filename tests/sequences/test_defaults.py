"""What the defaults make of data as people hold it."""

import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ptheta
from ptheta import HMM, MarkovChain, Sequences, StateSpace, VectorAR, read_sequences
from ptheta.api.jobs import sequences as sequence_files
from ptheta.models.sequences.steps import split

WORDS = [["dogs", "bark"], ["cats", "nap"]] * 5


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def sales(rng):
    return pd.DataFrame({"sales": np.arange(100) * 3 + rng.normal(size=100)})


def imputed(model, path, text):
    path.write_text(text)
    given, output = sequence_files.read_for(model, str(path), "utf-8"), path.with_stem("filled")
    sequence_files.write_imputed(model, given, False, 0, str(output), str(path))
    return output.read_text()


@pytest.mark.parametrize("at", [0, 200, 400])
def test_a_regime_is_found_wherever_it_lies(at, rng):
    series = np.insert(rng.normal(0, 1, 400), at, rng.normal(10, 1, 80))
    assert HMM(random_state=0).fit(series).n_states_ == 2


def test_each_step_is_either_trained_on_or_held_out(rng):
    bounds = np.cumsum([0, 3, 0, 1000, 5, 77])
    training, _, held_out = split(bounds, rng)
    assert np.array_equal(training.steps, np.flatnonzero(~held_out)) and held_out.sum() == 216
    assert np.array_equal(training.owners, bounds.searchsorted(training.starts, "right") - 1)


@pytest.mark.parametrize("cell", ["kg", 5, 2.5, True, np.nan, None, pd.Timestamp("2020-01-01")])
def test_a_column_that_never_varies_is_carried_along(cell, sales):
    frame = sales.assign(unit=cell)
    model = ptheta.fit(Sequences(frame), random_state=0)
    assert model.forecast(frame, 1).mean("sales") == pytest.approx(300, abs=3)
    drawn = model.sample(length=3)["unit"]
    assert drawn.isna().all() if pd.isna(cell) else (drawn == cell).all()
    assert len(model.forecast(frame, 2).to_frame()) == 2
    assert model.impute(frame)["sales"].equals(frame["sales"])


@pytest.mark.parametrize("model", [VectorAR(1), StateSpace(1)])
def test_a_constant_keeps_its_place_and_adds_nothing_to_the_score(model, rng):
    rows = np.column_stack([np.full(100, 7.0), rng.normal(size=100)])
    alone = model.fit(rows[:, 1]).score(rows[:, 1])
    assert model.fit(rows).score(rows) == pytest.approx(alone)
    assert model.score(rows + np.array([1, 0])) < alone - 100
    assert (model.predict(rows)[:, 0] == 7).all() and model.forecast(rows).mean()[0, 0] == 7


def test_fit_names_the_column_that_rules_out_linear_models(sales, rng, caplog):
    flagged = Sequences(sales.assign(promo=rng.random(100) < 0.3))
    with caplog.at_level(logging.WARNING, "ptheta"):
        ptheta.fit(flagged, random_state=0)
    assert "left out because column 'promo'" in caplog.text
    model = ptheta.fit(flagged, column_types={"promo": "real"}, random_state=0)
    assert model.forecast(flagged).mean("sales") == pytest.approx(300, abs=3)


def test_the_gap_letter_is_the_models(tmp_path):
    path = tmp_path / "query.fasta"
    for gap in "X", "":
        protein = MarkovChain(1).fit(Sequences(["MKNLACE"] * 3, gap=gap))
        assert imputed(protein, path, ">a\nMKNNAC\n") == ">a\nMKNNAC\n"
        assert protein.impute(read_sequences(path)) == ["MKNNAC"]
    dna = MarkovChain(1).fit(Sequences(["ACGT" * 9], gap="N"))
    assert imputed(dna, path, ">a\nANNT\n>b\nAX\n") == ">a\nACGT\n>b\nAX\n"
    assert dna.score(Sequences("ACNT")) == dna.score("ACNT")
    assert Sequences(Sequences("ACNT"), gap="N").table.column(0).null_count == 1


def test_continuations_keep_the_names_of_their_records(tmp_path):
    model, path = (
        MarkovChain(1, smoothing=0).fit(Sequences(["ACGTA", "GT"], gap="N")),
        tmp_path / "q.fa",
    )
    path.write_text(">first\nAC\n>second\nG\n")
    prefix = sequence_files.read_for(model, str(path), "utf-8")
    sequence_files.write_sample(model, None, 2, prefix, False, 0, str(path))
    assert path.read_text() == ">first\nGT\n>second\nTA\n"


def test_a_question_mark_is_a_gap_unless_the_model_has_seen_it(tmp_path):
    path = tmp_path / "words.txt"
    assert imputed(MarkovChain(1).fit(WORDS), path, "dogs ?\n") == "dogs bark\n"
    assert imputed(MarkovChain(1).fit([*WORDS, ["who", "?"]]), path, "dogs ?\n") == "dogs ?\n"


def test_the_last_token_may_lack_its_tag(tmp_path):
    (tmp_path / "tags.txt").write_text("dogs\tN\nbark\t\n\ncats\tN\nnap\t\n")
    rows = read_sequences(tmp_path / "tags.txt").table.source
    assert rows["token"].tolist() == ["dogs", "bark", "cats", "nap"]
    assert rows["tag"].isna().tolist() == [False, True, False, True]


def test_a_point_may_begin_or_end_a_number(tmp_path):
    (tmp_path / "series.txt").write_text(".5\n3.\n-.25e1\nNA\n")
    assert list(read_sequences(tmp_path / "series.txt")) == [[0.5, 3, -2.5, None]]


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=101),
        pd.period_range("2000Q1", periods=101, freq="Q"),
        np.arange(1900, 2001),
    ],
)
def test_a_table_may_be_newest_first(times, sales):
    frame = sales.assign(time=times[:100])[::-1]
    ahead = VectorAR().fit(frame).forecast(frame).to_frame()
    assert ahead["time"][0] == times[100] and ahead["sales"][0] == pytest.approx(300, abs=3)


def test_business_days_skip_weekends(sales, caplog):
    days = pd.bdate_range("2024-01-01", periods=106)
    frame = sales.set_axis(days[:100])
    with caplog.at_level(logging.WARNING, "ptheta"):
        model = VectorAR(1).fit(frame)
    assert not caplog.text and model.sample(length=12).index.tolist() == list(days[:12])
    for past in frame, frame[-2:]:
        assert model.forecast(past, 6).to_frame()["time"].tolist() == list(days[100:])
        assert model.sample(given=past, length=6).index.tolist() == list(days[100:])


@pytest.mark.parametrize("frequency", ["M", "Q", "W", "Y", "h"])
def test_periods_go_on(frequency, sales, tmp_path):
    periods = pd.period_range("2000-01-01", periods=102, freq=frequency)
    frame = sales.set_axis(periods[:100])
    VectorAR(1).fit(frame).save(tmp_path / "model.ptheta")
    model = ptheta.load(tmp_path / "model.ptheta")
    assert model.forecast(frame, 2).to_frame()["time"].tolist() == list(periods[100:])
    assert model.sample(length=3).index.tolist() == list(periods[:3])


def test_an_ordered_category_keeps_its_names(sales):
    visits = pd.Categorical(["pre", "mid", "post"] * 30, ["pre", "mid", "post"], True)
    frame = sales[:90].assign(id=np.arange(90) // 3, visit=visits)
    model = HMM(1).fit(Sequences(frame, by="id", order="visit"))
    drawn = model.sample(2)
    assert drawn["visit"].equals(frame["visit"][:6]) and np.isfinite(model.score(drawn))
    ahead = model.forecast(frame[:2], 2).to_frame()["visit"]
    assert ahead[0] == "post" and pd.isna(ahead[1])


@pytest.mark.parametrize("dtype", [int, float])
def test_whole_amounts_are_numbers(dtype, rng):
    counts = rng.poisson(np.repeat([2, 15], 300)).astype(dtype)
    pulses = rng.normal(np.repeat([60, 90], 300), 3).round().astype(dtype)
    for series, new in (counts, [2, 1, 40, 45]), (pulses, [60, 45, 110, 120]):
        path = HMM(2, random_state=0).fit(series).predict(new)
        assert path[0] == path[1] != path[2] == path[3]


def test_whole_codes_are_symbols(rng):
    jagged = rng.choice(26, 3000, p=rng.dirichlet(np.ones(26)))
    for codes in rng.integers(6, size=300), rng.integers(30, size=900), jagged:
        assert HMM(1).fit(codes).schema_.columns[0].kind == "categorical"


@pytest.mark.filterwarnings("error")
def test_infinity_is_refused_without_a_warning():
    with pytest.raises(ptheta.PthetaError, match="infinity"):
        HMM(1).fit(np.array([1.0, np.inf, 2.0]))


@pytest.mark.parametrize("learn", [HMM(1).fit, MarkovChain().fit, ptheta.fit])
@pytest.mark.parametrize(
    ("name", "pattern"),
    [("to", "p{}@example.com"), ("to", "555-010-{:04}"), ("customer_name", "Ann{}")],
)
def test_a_personal_column_alone_is_refused(learn, name, pattern):
    rows = {"id": np.arange(60) // 6, name: [pattern.format(at % 15) for at in range(60)]}
    with pytest.raises(ptheta.PthetaError, match=r"identifier.*categorical"):
        learn(Sequences(rows, by="id"))
    assert len(MarkovChain(column_types="categorical").fit(Sequences(rows, by="id")).symbols_) == 15


@pytest.mark.parametrize("model", [HMM(1), MarkovChain()])
def test_an_address_among_words_is_pooled(model):
    sentences = [*WORDS, ["dogs", "ann@example.com"]]
    levels = model.fit(sentences).schema_.columns[0].levels
    assert levels == ("bark", "cats", "dogs", "nap", "(other)")
    assert np.isfinite(model.score(sentences))


def test_lengths_beside_x_are_pointed_to_sequences(rng):
    X = rng.normal(size=(100, 1))
    for model in HMM(1).fit(X), VectorAR(1).fit(X):
        for method in model.fit, model.score, model.score_samples, model.predict:
            with pytest.raises(ptheta.PthetaError, match=r"Sequences\(X, lengths="):
                method(X, [50, 50])
            with pytest.raises(ptheta.PthetaError, match=r"Sequences\(X, lengths="):
                method(X, lengths=[50, 50])


def test_a_model_of_words_never_splits_them_into_letters():
    tagger = HMM().fit(WORDS, [["N", "V"]] * 10)
    assert tagger.predict(["cats", "bark"]).tolist() == ["N", "V"]
    assert tagger.predict("cats bark").tolist() == ["N", "V"]
    assert [len(own) for own in tagger.predict(["cats bark", "dogs"])] == [2, 1]
    assert len(MarkovChain().fit(["cats", "bark"]).score_samples(["cats", "bark"])) == 2


def test_groups_and_indexes_get_a_hint(sales):
    frame = sales.assign(id=np.arange(100) // 10, t=np.arange(100))
    with pytest.raises(ptheta.PthetaError, match="by="):
        HMM(2).fit(frame.groupby("id"))
    with pytest.raises(ptheta.PthetaError, match="reset_index"):
        Sequences(frame.set_index(["id", "t"]), by="id")


def test_a_polars_series_of_lists():
    assert list(Sequences(pl.Series(WORDS))) == WORDS


def test_symbols_with_a_weak_cycle_are_fitted_as_well_as_by_the_truth():
    moves = [[0, 0.99, 0, 0.01], [0, 0, 1, 0], [1, 0, 0, 0], [0.01, 0, 0, 0.99]]
    truth = HMM.from_parameters([1, 0, 0, 0], moves, 0.2 + 0.2 * np.eye(4))
    letters = truth.sample(1, length=10_000, random_state=0)
    assert HMM(4, random_state=0).fit(letters).score(letters) > truth.score(letters)


def test_a_trend_of_whole_numbers_is_not_symbols():
    assert HMM(1).fit(np.repeat(np.arange(40), 20)).schema_.columns[0].kind != "categorical"


@pytest.mark.parametrize("frequency", ["MS", "ME", "D", "6h"])
@pytest.mark.parametrize("n_given", [1, 2])
def test_a_short_past_goes_on_at_the_fitted_pace(frequency, n_given, sales):
    times = pd.date_range("2020-01-01 06:00" if frequency == "6h" else "2020", None, 102, frequency)
    frame = sales.assign(time=times[:100])
    model, past = VectorAR(1).fit(frame), frame[-n_given:]
    assert model.forecast(past, 2).to_frame()["time"].tolist() == list(times[100:])
    assert model.sample(given=past, length=2)["time"].tolist() == list(times[100:])


@pytest.mark.parametrize("model", [HMM(1), VectorAR(1)])
@pytest.mark.parametrize(("by", "order"), [(0, 1), (3, 0), (1, 2)])
def test_an_array_may_hold_its_sequence_and_order_columns(model, by, order, rng):
    rows = rng.normal(size=(60, 4))
    rows[:, by], rows[:, order] = np.arange(60) // 20, np.arange(60) % 20
    parts = np.split(np.delete(rows, [by, order], axis=1), 3)
    expected = model.fit(parts).score_samples(parts)
    model.fit(Sequences(rows, by, order))
    np.testing.assert_allclose(model.score_samples(rows[::-1]), expected[::-1])
    drawn = model.sample(2, length=3)
    assert drawn[:, by].tolist() == [1, 1, 1, 2, 2, 2] and drawn[:, order].tolist() == [0, 1, 2] * 2


def test_an_array_is_not_sorted_by_a_model_of_a_frame_with_dates(sales):
    frame = sales.set_axis(pd.date_range("2020", periods=100))
    model = VectorAR(1).fit(frame)
    assert model.score(frame.to_numpy()) == model.score(frame)
