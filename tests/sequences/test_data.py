import gzip
import logging

import numpy as np
import pandas as pd
import pytest

import ptheta
from ptheta import Sequences, read_sequences

FORMS = {
    "strings": ["abab", "", "猫ba"],
    "lists": [["up", "down", None], [], ["up"]],
    "vectors": [np.array([1, 2, 1]), np.array([]), np.array([2])],
    "matrices": [np.array([[1.5, 2], [2.5, 1], [0.1, 7]]), np.empty((0, 2)), np.array([[3.0, 3]])],
    "frames": [
        pd.DataFrame({"a": ["x", "y", "x"]}),
        pd.DataFrame({"a": []}),
        pd.DataFrame({"a": ["y"]}),
    ],
}


@pytest.mark.parametrize("kind", FORMS)
def test_each_form_comes_back_as_it_went_in(kind):
    data = FORMS[kind]
    sequences = Sequences(data)
    assert sequences.form.kind == kind and list(map(len, sequences)) == list(map(len, data))
    assert np.array_equal(sequences[2], data[2]) and len(sequences[1:]) == 2
    model = ptheta.HMM(1).fit(data)
    assert [type(own) for own in model.sample(2, length=3)] == [type(data[0])] * 2
    alone = ptheta.HMM(1).fit(data[0])
    assert type(alone.sample()) is type(alone.impute(data[0])) is type(data[0])
    assert alone.predict(data[0]).shape == (len(data[0]),)


def test_an_order_is_by_value_not_by_spelling():
    for order in (
        ["10", "9", "100"],
        ["13/01/2020", "28/12/2019", "02/02/2020"],
        pd.Categorical(["mid", "lo", "hi"], ["lo", "mid", "hi"], True),
    ):
        assert Sequences({"t": order, "x": list("bac")}, order="t")[0]["x"].tolist() == list("abc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"t": [1, 2, 1], "x": [1, 2, 3]}, None, "t"), "1 comes twice.*by="),
        (({"t": [1, None], "x": [1, 2]}, None, "t"), "row 2 has no value"),
        (({"t": ["b", "a"], "x": [1, 2]}, None, "t"), "holds text"),
        (({"who": ["a", None], "x": [1, 2]}, "who"), "row 2 has no value"),
        (({"who": ["a"], "x": [1]}, "woh"), "Did you mean 'who'"),
        (([np.eye(2), np.eye(3)],), "same columns"),
        (([[1], 2, [3]],), "Sequence 2 is 2"),
        (([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})],), "other columns"),
        ((5,), "Expected sequences"),
    ],
)
def test_what_is_not_sequences_is_refused(arguments, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        Sequences(*arguments)


@pytest.mark.parametrize("place", ["year", "month", "index"])
def test_a_column_of_time_is_the_order_and_not_a_reading(place, caplog):
    frame = pd.DataFrame({"flow": np.random.default_rng(0).normal(size=24)})
    months = pd.date_range("2020-01-31", periods=26, freq="ME")
    times = np.arange(1990, 2016) if place == "year" else months
    frame = frame.set_axis(months[:24]) if place == "index" else frame.assign(**{place: times[:24]})
    with caplog.at_level(logging.WARNING, "ptheta"):
        model = ptheta.VectorAR(1).fit(frame)
    assert model.n_features_in_ == 1 and ("order" in caplog.text) == (place != "index")
    assert model.forecast(frame, 2).to_frame().iloc[:, 0].tolist() == list(times[24:])


def test_fasta(tmp_path):
    with gzip.open(tmp_path / "genes.fa.gz", "wb") as file:
        file.write(b"\xef\xbb\xbf>one first gene\r\nacgT\r\nNA\r\n\r\n>none\r\n>two\r\nGG\r\n")
    genes = read_sequences(tmp_path / "genes.fa.gz")
    assert genes.ids == ["one", "none", "two"] and list(genes) == ["ACGTNA", "", "GG"]
    model = ptheta.MarkovChain(1).fit(genes)
    assert model.symbols_.tolist() == list("ACGT") and "N" not in model.impute("ANNG")
    (tmp_path / "bad.fa").write_text(">one\nAC\n12 3\n")
    with pytest.raises(ptheta.PthetaError, match="line 3"):
        read_sequences(tmp_path / "bad.fa")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the cat\n\nsat  down \n", [["the", "cat"], [], ["sat", "down"]]),
        ("ACG\nTT\n", ["ACG", "TT"]),
        ("1 2\n3 ?\n", [[1, 2], [3, None]]),
        ("1.5\n20\n", [[1.5, 20]]),
    ],
)
def test_text_files(text, expected, tmp_path):
    (tmp_path / "data.txt").write_text(text)
    assert list(read_sequences(tmp_path / "data.txt")) == expected


def test_tagged_tokens(tmp_path):
    (tmp_path / "data.txt").write_text('NA\tNOUN\n"\tPUNCT\n\n\nrun\tVERB\n')
    model = ptheta.HMM().fit(read_sequences(tmp_path / "data.txt"), "tag")
    assert model.predict([["run", "NA", '"']])[0].tolist() == ["VERB", "NOUN", "PUNCT"]
