from itertools import product

import numpy as np
import pytest
from helpers import people
from hypothesis import given, settings
from hypothesis import strategies as st

import ptheta
from ptheta.distributions import Normal, Poisson
from ptheta.information import HuffmanCode

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def test_the_known_lengths():
    code = HuffmanCode([1 / 8, 1 / 8, 1 / 4, 1 / 2])
    assert list(code.lengths.values()) == [3, 3, 2, 1] and code.mean_length == code.entropy == 1.75
    assert code.table()["code"].tolist() == ["0", "10", "110", "111"]


@seeded
@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=40))
def test_the_mean_length_is_within_a_bit_of_the_entropy(counts):
    code = HuffmanCode(counts)
    assert code.entropy - 1e-12 <= code.mean_length < code.entropy + 1
    words = sorted(code.codes.values())
    assert not any(map(str.startswith, words[1:], words))
    if len(counts) <= 5:
        lengths = np.array(list(product(range(1, 5), repeat=len(counts))))
        best = (lengths[(0.5**lengths).sum(axis=1) <= 1] @ counts).min() / sum(counts)
        assert code.mean_length == pytest.approx(best)


@seeded
@given(st.one_of(st.text(min_size=1), st.binary(min_size=1), st.lists(st.text(), min_size=1)))
def test_any_message_round_trips_and_no_part_of_its_stream_does(message):
    code, reordered = HuffmanCode(message), HuffmanCode(message[::-1])
    stream = code.encode(message)
    assert (
        reordered.decode(stream) == message and code.decode(code.encode(message[:0])) == message[:0]
    )
    assert len(stream) == 5 + -(-round(code.mean_length * len(message)) // 8)
    for length in range(len(stream)):
        with pytest.raises(ptheta.PthetaError, match="truncated"):
            code.decode(stream[:length])


@pytest.mark.parametrize("message", [[], ["x"], ["x"] * 9])
def test_a_code_for_one_symbol(message):
    code = HuffmanCode({"x": 3, "never": 0})
    assert code.decode(code.encode(message)) == message


def test_a_very_deep_code():
    code = HuffmanCode(0.5 ** np.arange(1, 1000))
    assert code.decode(code.encode([998, 0, 500])) == [998, 0, 500]


def test_codes_of_models():
    rows = people(300)[["job", "rating"]]
    code = HuffmanCode(ptheta.Independent().fit(rows))
    assert code.decode(code.encode(rows)) == list(rows.itertuples(index=False, name=None))
    counts = Poisson(3).sample(500, random_state=0)
    assert HuffmanCode(Poisson(3)).decode(HuffmanCode(Poisson(3)).encode(counts)) == counts.tolist()
    with pytest.raises(ptheta.PthetaError, match="needs a list"):
        HuffmanCode(Normal(0, 1))


def test_an_unknown_symbol_and_another_code_are_named():
    with pytest.raises(ptheta.PthetaError, match="Symbol 2 of the message, 'z'"):
        HuffmanCode("ab").encode("azb")
    with pytest.raises(ptheta.PthetaError, match="another code"):
        HuffmanCode("ac").decode(HuffmanCode("ab").encode("ab"))
