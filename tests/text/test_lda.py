# ruff: noqa: RUF001
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln, logsumexp
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import ptheta
from ptheta import LDA, Corpus
from ptheta.data.documents import counting


@cache
def planted(k=6, n=900, n_words=300):
    rng = np.random.default_rng(0)
    topics, shares = rng.dirichlet(np.full(n_words, 0.03), k), rng.dirichlet(np.full(k, 0.2), n)
    return scipy.sparse.csr_array(rng.multinomial(80, shares @ topics)), topics, shares


@cache
def fitted():
    return LDA(6, random_state=0).fit(planted()[0])


def matched(model, topics):
    """The model's topic for each true one, and the largest total variation between such a pair."""
    distances = np.abs(topics[:, None] - model.components_).sum(axis=2) / 2
    rows, order = linear_sum_assignment(distances)
    return order, distances[rows, order].max()


def test_planted_topics_their_priors_and_shares_are_recovered():
    (counts, topics, shares), model = planted(), fitted()
    order, distance = matched(model, topics)
    assert distance < 0.05 and np.abs(model.transform(counts)[:, order] - shares).mean() < 0.03
    np.testing.assert_allclose(model.components_.sum(axis=1), 1)
    assert model.alpha_.mean() == pytest.approx(0.2, rel=0.3) and 0.015 < model.eta_ < 0.09
    assert (shares[model.typical_documents(counts)[order], np.arange(6)[:, None]] > 0.9).all()
    assert LDA(random_state=0).fit(counts).n_topics_ == 6


@pytest.mark.parametrize("seed", range(4))
def test_no_start_leaves_two_topics_in_one(seed):
    counts, topics, _ = planted(20, 3000, 1500)
    assert matched(LDA(20, random_state=seed).fit(counts), topics)[1] < 0.15


def test_the_stochastic_form_and_batches_come_close():
    counts, topics, _ = planted()
    streamed = LDA(6, random_state=0)
    for rows in np.split(np.arange(900), 9):
        streamed.partial_fit(counts[rows])
    for model in streamed, LDA(6, method="stochastic", random_state=0).fit(counts):
        assert matched(model, topics)[1] < 0.07 and model.perplexity(
            counts
        ) < 1.02 * fitted().perplexity(counts)
    growing = (
        LDA(2, random_state=0)
        .partial_fit([["ant"] * 9, ["bee"] * 9])
        .partial_fit([["bee", "wasp"] * 9])
    )
    assert set(growing.top_words(2)[growing.transform([["bee"]]).argmax()]) == {"bee", "wasp"}


def test_scores_are_near_the_sum_over_all_topics_of_all_words():
    model = LDA(3, alpha=[0.5, 0.2, 1.0], eta=0.5, random_state=0).fit(
        [["a", "b"] * 4, ["b", "c"] * 4, ["d"] * 5]
    )
    alpha, documents = model.alpha_, [[0], [0, 3], [0, 0, 1, 2, 2, 3], [3] * 6]
    for words, score in zip(
        documents, model.score_samples([model.vocabulary_[own] for own in documents]), strict=True
    ):
        paths = np.array(list(product(range(3), repeat=len(words))))
        sizes = (paths[..., None] == np.arange(3)).sum(axis=1)
        priors = (
            (gammaln(sizes + alpha) - gammaln(alpha)).sum(axis=1)
            + gammaln(alpha.sum())
            - gammaln(alpha.sum() + len(words))
        )
        assert score == pytest.approx(
            logsumexp(priors + np.log(model.components_)[paths, words].sum(axis=1)), abs=0.02
        )
    pairs = pd.Series(map(tuple, model.sample(20_000, length=2, random_state=0))).value_counts(
        normalize=True
    )
    np.testing.assert_allclose(
        np.exp(model.score_samples(list(map(list, pairs.index)))), pairs, atol=0.01
    )
    assert model.score([["a", "zebra"]]) < model.score([["a", "d"]]) and model.score([[]]) == 0


def test_perplexity_is_of_half_the_words_given_the_rest():
    model, row = fitted(), planted()[0][[0]].toarray()
    tokens = np.repeat(np.arange(300), row[0])
    shares = model.transform(np.bincount(tokens[1::2], minlength=300)[None])
    expected = np.exp(-np.log(shares @ model.components_[:, tokens[::2]]).mean())
    assert model.perplexity(row) == pytest.approx(expected, rel=1e-5)
    assert model.perplexity(np.repeat(row, 100, axis=0)) == pytest.approx(
        model.perplexity(row), rel=1e-12
    )


def test_an_empty_document_gets_the_prior():
    model = LDA(2, random_state=0)
    shares = model.fit_transform([["ant"], [], ["bee"]])
    assert shares.shape == (3, 2) and shares[1] == pytest.approx(model.alpha_ / model.alpha_.sum())
    assert LDA(random_state=0).fit([["ant"], [], ["bee"]]).transform([]).shape[0] == 0


def test_two_hundred_topics_and_one_word():
    model = LDA(200, random_state=0).fit([["ant", "bee"], ["cod"]])
    first, second = model.transform([["ant"], ["ant"]])
    assert (
        (first == second).all()
        and first.sum() == pytest.approx(1)
        and (first == model.transform([["ant"]])).all()
    )


def test_coherence_is_npmi_and_finite_for_a_word_that_the_texts_lack():
    model = LDA(1).fit([["a", "a", "a", "b", "b", "c"]])
    texts = [["a", "b"], ["a"], ["b"], ["a", "b"], []]
    pair = np.log(0.4 / 0.36) / -np.log(0.4)
    assert model.coherence(texts, 2) == pytest.approx([pair]) and model.coherence(
        texts
    ) == pytest.approx([(pair - 2) / 3])


def test_seeds_threads_weights_and_files(tmp_path):
    counts = planted(20, 2500)[0]
    one, two = (
        LDA(20, max_iter=5, tol=0, random_state=0, n_jobs=jobs).fit(counts) for jobs in (1, 2)
    )
    np.testing.assert_array_equal(one.components_, two.components_)
    weighted = LDA(1, eta=1e-6).fit([["a"], ["b"], ["c"]], sample_weight=[3, 1, 0])
    np.testing.assert_allclose(weighted.components_[0, :2], [0.75, 0.25], atol=1e-5)
    fitted().save(tmp_path / "model")
    for model in ptheta.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted())):
        np.testing.assert_array_equal(model.transform(counts[:9]), fitted().transform(counts[:9]))
        assert (model.sample(5) != model.sample(5)).nnz
    first = ptheta.load(Path(__file__).parent.parent / "fixtures/format-1/LDA.ptheta")
    assert first.top_words(1)[first.transform(["The ANT and a bee!"]).argmax()] == ["ant"]


TEXTS = [
    "The ant's nest, the ANT and a bee.",
    "Cod and eel; cod, cod.",
    "蚂蚁喜欢蜂蜜，我们喜欢蚂蚁。",
    "",
    None,
] * 3


def test_texts_become_words():
    for data in TEXTS, iter(TEXTS), pd.Series(TEXTS), pl.DataFrame({"body": TEXTS}):
        corpus = Corpus(data)
        assert corpus.vocabulary.tolist() == [
            "ant",
            "bee",
            "cod",
            "eel",
            "nest",
            "喜欢",
            "蚂蚁",
            "蜂蜜",
        ]
        assert corpus.counts.sum(axis=1).tolist() == [4, 4, 5, 0, 0] * 3
    assert Corpus(["Ｃafé naïve हिन्दी 42"], stop_words=["NAÏVE"]).vocabulary.tolist() == [
        "café",
        "हिन्दी",
    ]
    many = Corpus([f"common {'ab' * (2 + i % 50)} {'cd' * (2 + i)}" for i in range(100)])
    assert len(LDA(2).fit(many).vocabulary_) == 50


def test_it_works_with_scikit_learn_and_samples_in_kind():
    texts = [own or "" for own in TEXTS]
    assert make_pipeline(CountVectorizer(), LDA(2)).fit_transform(texts).shape == (15, 2)
    for data in texts, Corpus(texts):
        assert GridSearchCV(LDA(random_state=0), {"n_topics": [1, 3]}, cv=3).fit(
            data
        ).best_params_ == {"n_topics": 3}
    model = LDA(3, eta=1e-6, alpha=0.01, random_state=0).fit(texts)
    fish = int(model.transform(["eel"]).argmax())
    assert set(" ".join(model.sample(9, length=5, given={"topic": fish})).split()) == {"cod", "eel"}
    assert clone(model).fit(np.eye(3)).sample(4, length=7).sum(axis=1).tolist() == [7] * 4


def test_a_users_tokenizer_is_asked_for_after_loading(tmp_path):
    model = LDA(2, tokenizer=lambda text: text.split("|")).fit(["New York|x", "Los Angeles|x"])
    model.save(tmp_path / "model")
    with pytest.raises(ptheta.PthetaError, match="own tokenizer"):
        ptheta.load(tmp_path / "model").transform(["New York"])
    np.testing.assert_array_equal(
        ptheta.load(tmp_path / "model").transform([["New York"]]), model.transform(["New York"])
    )


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (["the and", ""], {}, "no words to learn"),
        ([], {}, "no words to learn"),
        (["a cat", ["a", "cat"]], {}, "Document 2"),
        (np.array([[1, 0], [0, -1]]), {}, "Document 2 holds -1"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), {}, "Name the column"),
        (["cat"], {"alpha": 0}, "above 0"),
        (["cat"], {"n_topics": 3, "alpha": [1, 1]}, "each of the 3"),
    ],
)
def test_bad_input_is_refused(data, arguments, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        LDA(**arguments).fit(data)


def test_compare_and_the_report(tmp_path):
    corpus = Corpus(planted()[0][:200], vocabulary=[f"<b>{at}" for at in range(300)])
    board = ptheta.compare(corpus, [LDA(1), LDA(6)], random_state=0)
    assert board.best.n_topics_ == 6 and "bits/word" in repr(board)
    evaluation = ptheta.evaluate(corpus, board)
    evaluation.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<b>topic") == 6 and "&lt;b&gt;" in page and evaluation.coherence > 0.2


def test_later_texts_are_read_as_the_first_were():
    listed = LDA(2, random_state=0).fit([["Apple", "C++"], ["NASA", "B2B"]] * 20)
    np.testing.assert_array_equal(
        listed.transform(["C++ Apple"]), listed.transform([["Apple", "C++"]])
    )
    with pytest.raises(ptheta.PthetaError, match="own tokenizer"):
        LDA(2, tokenizer=str.split).fit(["A b", "C d"]).transform(Corpus(["A b"]))
    model = LDA(2).fit(["ant bee", "cod eel", "fox gnu"] * 40)
    added = set(model.partial_fit(["secret wasp", "wasp bee"]).vocabulary_[6:])
    assert added == {"wasp"}


def test_chinese_beside_accents_and_in_traditional_script():
    assert Corpus(["我們的國家和café做的naïve, won't"]).vocabulary.tolist() == [
        "café",
        "naïve",
        "國家",
    ]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([[1, 0, 2], [0, 3, 1]], {}),
        ([[(0, 2), (1, 1)]], {}),
        (["ant"], {"tokenizer": str.lower}),
        (["ant"], {"stop_words": 3}),
        (Corpus(["ant"]), {"min_df": 5}),
    ],
)
def test_a_corpus_does_not_guess(data, options):
    with pytest.raises(ptheta.PthetaError):
        Corpus(data, **options)


def test_a_folder_names_the_files_left_out(tmp_path):
    for name in "a.TXT", "b.md", "LICENSE", ".hidden.txt":
        (tmp_path / name).write_text("ant")
    with pytest.warns(UserWarning, match="2 of the 3 .* 'LICENSE'"):
        assert ptheta.read_corpus(tmp_path).ids == ["a.TXT", "b.md"]


def test_scores_over_several_vectors_of_topics_are_near_the_exact_sum():
    counts = planted(20, 2500)[0]
    model = LDA(20, max_iter=30, tol=0, random_state=0).fit(counts[:400])
    alpha, chances = model.alpha_, model.components_
    pairs = np.random.default_rng(0).choice(counts[:400].sum(axis=0).argsort()[-99:], (60, 2))
    together = (np.outer(alpha, alpha) + np.diag(alpha)) / alpha.sum() / (alpha.sum() + 1)
    exact = np.log([chances[:, a] @ together @ chances[:, b] for a, b in pairs])
    found = model.score_samples(np.eye(300)[pairs].sum(axis=1))
    assert np.abs(found - exact).mean() < 0.02


def test_a_vectorizers_mapping_names_the_right_columns():
    vectorizer = CountVectorizer()
    counts = vectorizer.fit_transform(["zebra zebra zebra ant", "zebra bee"])
    assert LDA(1).fit(Corpus(counts, vocabulary=vectorizer.vocabulary_)).top_words(1) == [["zebra"]]


@pytest.mark.parametrize("length", [5, 40, 10**6])
def test_counts_equal_a_vectorizers_in_blocks_of_any_length(length, monkeypatch):
    monkeypatch.setattr(counting, "_BLOCK_LENGTH", length)
    rng = np.random.default_rng(0)
    pieces = [*"abcB ,.-\n\téЯ", "  ", "ab", "ba"]
    texts = ["", *("".join(rng.choice(pieces, rng.integers(30))) for _ in range(40)), " "]
    peer = CountVectorizer()
    expected = peer.fit_transform(texts).toarray()
    for given in texts, [None, *map(peer.build_analyzer(), texts[1:])]:
        corpus = Corpus(given, stop_words=None)
        assert corpus.vocabulary.tolist() == peer.get_feature_names_out().tolist()
        assert corpus.counts.has_canonical_format and (corpus.counts.toarray() == expected).all()


def test_stop_words_are_spelt_as_the_texts_are():
    assert Corpus(["İzmir cafe\u0301 ΟΔΟΣ"], stop_words=["cafe\u0301", "İZMİR"]).shape == (1, 1)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: LDA(2001).fit([["ant"]]), "at most 2,000 topics"),
        (lambda: LDA(2000).fit(scipy.sparse.eye_array(2, 130_000)), "Raise min_df"),
        (lambda: LDA(2).fit(scipy.sparse.eye_array(2, 10**9)), "at most 16,777,216 columns"),
        (lambda: LDA(2000, method="batch").fit(np.ones((1500, 1500), bool)), "would take 17 GB"),
        (lambda: fitted().score_samples(np.full((1, 300), 10**9)), "can be scored"),
        (lambda: LDA(2).fit(np.array([[1e30, 1]])), "not a count"),
        (lambda: Corpus(np.eye(3), min_df=2), "Give vocabulary"),
        (lambda: Corpus(["caf\udce9"]), "not valid Unicode"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_it_takes_memory(work, message):
    fitted()
    tracemalloc.start()
    try:
        with pytest.raises(ptheta.PthetaError, match=message):
            work()
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_threads_share_a_model():
    model, counts = pickle.loads(pickle.dumps(fitted())), planted()[0][:40]
    with ThreadPoolExecutor(4) as pool:
        for method in "transform", "score_samples":
            for found in pool.map(getattr(model, method), [counts] * 4):
                np.testing.assert_array_equal(found, getattr(fitted(), method)(counts))


@pytest.mark.parametrize("seed", range(3))
def test_a_few_long_documents_each_get_their_topic(seed):
    topics = planted()[1][:3]
    counts = np.random.default_rng(seed).multinomial(3000, topics)
    assert matched(LDA(3, random_state=seed).fit(counts), topics)[1] < 0.1
