import math
import pickle
from collections import Counter, defaultdict
from pathlib import Path

import nltk
import numpy as np
import pandas as pd
import pytest
from helpers import assert_shares
from hypothesis import given, settings
from hypothesis import strategies as st

import ptheta
from ptheta import PCFG, Tree

ENGLISH = """
S -> NP VP [0.9] | VP [0.1]
NP -> Det N [0.5] | NP PP [0.2] | 'she' [0.2] | Det 'big' N [0.1]
VP -> V NP [0.5] | V NP PP [0.2] | VP PP [0.1] | V [0.2]
PP -> 'with' NP [1.0]
Det -> 'a' [0.4] | 'the' [0.6]
N -> 'fork' [0.3] | 'fish' [0.7]
V -> 'eats' [0.8] | 'fish' [0.2]
"""


def random_rules(seed):
    """With empty rules, unary cycles, and words inside long rules."""
    rng, rules = np.random.default_rng(seed), {}
    for head in "SAB":
        bodies = {tuple(rng.choice(list("SABxy"), rng.integers(4))) for _ in range(3)} | {
            (rng.choice(list("xy")),)
        }
        chances = rng.dirichlet(
            [1 + 9 * (len(body) == 1 and body[0] in "xy") for body in sorted(bodies)]
        )
        rules |= {
            (head, tuple(map(str, body))): chance
            for body, chance in zip(sorted(bodies), chances, strict=True)
        }
    return rules


def written(rules):
    return "\n".join(
        f"{head} -> {' '.join(part if part.isupper() else repr(part) for part in body)} "
        f"[{chance:.17g}]"
        for (head, body), chance in rules.items()
    )


def every_derivation(rules, words, least=1e-9):
    """(tree, probability, rules used), by expanding the leftmost symbol."""
    waiting = [("", ("S",), 0, 1.0, ())]
    while waiting:
        text, stack, at, chance, used = waiting.pop()
        if chance < least or at + sum(part in "xy" for part in stack) > len(words):
            continue
        if not stack:
            if at == len(words):
                yield text[1:], chance, used
        elif stack[0] == ")":
            waiting.append((text + ")", stack[1:], at, chance, used))
        elif stack[0] in "xy":
            waiting += [(f"{text} {stack[0]}", stack[1:], at + 1, chance, used)] * (
                words[at] == stack[0]
            )
        else:
            waiting += [
                (
                    f"{text} ({head}",
                    (*body, ")", *stack[1:]),
                    at,
                    chance * own,
                    (*used, (head, body)),
                )
                for (head, body), own in rules.items()
                if head == stack[0]
            ]


@pytest.mark.filterwarnings("ignore:A derivation")
@pytest.mark.parametrize("seed", range(14))
def test_everything_equals_the_enumeration(seed):
    rules = random_rules(seed)
    model, counts, parsed = (
        PCFG.from_string(written(rules), max_iter=1, tol=0),
        defaultdict(float),
        [],
    )
    for words in [], ["x"], ["y", "x"], ["x", "y", "y"]:
        found = sorted(every_derivation(rules, words), key=lambda own: -own[1])
        total = sum(chance for _, chance, _ in found)
        assert math.exp(model.score([words])) == pytest.approx(total, rel=2e-3, abs=1e-7)
        if total < 1e-3:
            continue
        parsed.append(words)
        trees, chances = model.parse([words], k=6)[0], {tree: chance for tree, chance, _ in found}
        np.testing.assert_allclose(
            [math.exp(tree.log_prob) for tree in trees][: len(found)], [own[1] for own in found[:6]]
        )
        assert all(
            chances.get(str(tree), 0) == pytest.approx(math.exp(tree.log_prob), abs=1e-9)
            for tree in trees
        )
        spans = defaultdict(float)
        for tree, chance, used in found:
            for label, start, end in Tree.from_string(tree).spans() if chance > 1e-8 else ():
                spans[start, end, label] += chance / total
            for rule in used:
                counts[rule] += chance / total
        for start, end, label, share in model.span_posteriors([words])[0].itertuples(index=False):
            assert share == pytest.approx(spans[start, end, label], abs=0.01)
    if not parsed:
        return
    totals = {head: sum(counts[rule] for rule in rules if rule[0] == head) for head in "SAB"}
    for rule, chance in zip(rules, model.fit(parsed).rules_["probability"], strict=True):
        if totals[rule[0]] > 0.05:
            assert chance == pytest.approx(counts[rule] / totals[rule[0]], abs=0.01)
    assert (np.diff(model.set_params(max_iter=12).fit(parsed).log_likelihoods_) > -1e-9).all()


def test_best_parses_equal_nltks_and_samples_follow_the_scores():
    model, peer = PCFG.from_string(ENGLISH), nltk.ViterbiParser(nltk.PCFG.fromstring(ENGLISH))
    sentences = model.sample(3000, random_state=0)
    for words, tree in zip(sentences[:30], model.parse(sentences[:30]), strict=True):
        assert (
            math.exp(tree.log_prob) == pytest.approx(next(peer.parse(words)).prob())
            and tree.leaves() == words
        )
    texts = [" ".join(own) for own in sentences]
    common = [text for text, _ in Counter(texts).most_common(8)]
    assert_shares(texts, dict(zip(common, np.exp(model.score_samples(common)), strict=True)))
    assert max(map(len, model.sample(200, max_length=3))) == 3


@pytest.mark.parametrize(
    ("text", "sentence", "log_prob"),
    [
        ("S -> A A A [0.3] | 'y' [0.7]\nA -> 'x' [1.0]", "x x x", math.log(0.3)),
        ("S -> S S [0.4] | 'x' [0.6]", "x " * 20, -6.333338),
        ("S -> A [0.5] | 'x' [0.5]\nA -> S [0.4] | 'y' [0.6]", "x", math.log(0.625)),
        ("S -> A [0.5] | 'x' [0.5]\nA -> S [0.4] | 'y' [0.6]", "y", math.log(0.375)),
        ("S -> 'x' [1e-05] | 'y' [0.99999]", "x", math.log(1e-5)),
        ("# Comment\n%start B\nA -> 'x'\nB -> A \\\n A | \"it's\" # another", "x x", math.log(0.5)),
        ("S -> 'x' S [1e-30] | 'y' [1.0]", "x " * 199 + "y", 199 * math.log(1e-30)),
        ("S -> S 'x' [1e-30] | 'y' [1.0]", "y" + " x" * 199, 199 * math.log(1e-30)),
        ("S -> 'x' [ 0.5\x1f] | 'y'", "x", math.log(0.5)),
        ("S -> 'x' [1.0]", "x x", -math.inf),
        ("S -> 'x' [1.0]", "z", -math.inf),
    ],
)
def test_known_probabilities(text, sentence, log_prob):
    model = PCFG.from_string(text)
    assert model.score_samples([sentence])[0] == pytest.approx(log_prob, abs=1e-6)
    assert (model.parse(sentence) is None) == (log_prob == -math.inf)
    assert len(model.parse(sentence, k=3)) <= 3


def test_a_grammar_that_may_never_end_is_reported_and_sampled():
    with pytest.warns(UserWarning, match="may never end"):
        model = PCFG.from_string("S -> S S [0.6] | 'x' [0.4]")
    assert model.termination_probability_ == pytest.approx(2 / 3)
    assert_shares(list(map(len, model.sample(3000, random_state=0))), {1: 0.6, 2: 0.144})
    assert PCFG.from_string("S -> S S [0.5] | 'x' [0.5]").termination_probability_ == 1
    with pytest.warns(UserWarning), pytest.raises(ptheta.PthetaError, match="ever ends"):
        PCFG.from_string("S -> S 'x'").sample()


def test_depth_is_no_limit():
    tree = max(
        PCFG.from_string("S -> 'x' S [0.9998] | [0.0002]").sample(5, trees=True, random_state=0),
        key=lambda own: len(own.leaves()),
    )
    assert (
        len(tree.leaves()) > 3000
        and Tree.from_string(str(tree)) == pickle.loads(pickle.dumps(tree)) == tree
    )
    assert PCFG().fit([tree]).rules_["probability"].max() > 0.999
    with pytest.raises(
        ptheta.PthetaError, match=r"Sentence 2 has [\d,]+ words, and max_length is 200"
    ):
        PCFG.from_string(ENGLISH).parse([["she"], tree.leaves()])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A 'x' [1.0]", "a rule is"),
        ("A -> 'x [1.0]", "no closing"),
        ("A -> 'x' [0.5]", "sum to 0.5"),
        ("A -> 'x' [-1]", "not a probability"),
        ("A -> 'x' [0.5] 'y' [0.5]", "not expected"),
        ("A -> x [1.0]", "x has no rules"),
    ],
)
def test_a_malformed_grammar_is_refused_with_its_line(line, message):
    with pytest.raises(ptheta.PthetaError, match=f"line 3: .*{message}"):
        PCFG.from_string(f"S -> A\n\n{line}")


@pytest.mark.parametrize("line", ["(S (A x)", "(S x))", "(S (A x) ())", "x (S x)"])
def test_a_malformed_tree_is_refused_with_its_line(line):
    with pytest.raises(ptheta.PthetaError, match="line 2"):
        PCFG().fit(["(S x)", line, "(S y)"])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*"SA()|'\"[]\n\\#%", " ", "->", "S -> ", "'x'", "[1]", "[0.5]"]),
        max_size=14,
    ).map("".join)
)
@pytest.mark.filterwarnings("ignore:A derivation")
def test_any_text_gives_a_model_or_a_clear_error(text):
    for build in PCFG.from_string, lambda own: PCFG().fit([Tree.from_string(own)]):
        try:
            model = build(text)
        except ptheta.PthetaError:
            continue
        assert not np.isnan(model.score_samples([["x"], []])).any()


def test_a_small_treebank_gives_nltks_grammar_and_writes_its_notation():
    trees = [
        '(S (NP-SBJ (PRP$ her) (N "dog\'s")) (V barks) (. .))',
        "(S (NP-SBJ (N it)) (V barks))",
        "(S (V barks))",
    ]
    model, peer = (
        PCFG().fit(trees),
        nltk.induce_pcfg(
            nltk.Nonterminal("S"),
            [rule for own in trees for rule in nltk.Tree.fromstring(own).productions()],
        ),
    )
    assert sorted(model.rules_["probability"]) == pytest.approx(
        sorted(rule.prob() for rule in peer.productions())
    )
    assert len(nltk.PCFG.fromstring(model.to_string()).productions()) == len(peer.productions())
    for own in (
        model,
        PCFG.from_string(model.to_string()),
        PCFG().fit(list(map(nltk.Tree.fromstring, trees))),
    ):
        assert list(map(str, own.parse(trees))) == trees
    penn = PCFG(function_tags=False).fit("( (S (NP-SBJ-1 (-NONE- *))\n (VP (V go))) )")
    assert str(penn.parse("go")) == "(ROOT (S (VP (V go))))"


@pytest.mark.parametrize(
    "settings", [{}, {"parents": 2, "siblings": 0}, {"parents": 0, "siblings": None}]
)
def test_annotation_is_hidden_and_smoothing_parses_anything(settings, tmp_path):
    trees = PCFG.from_string(ENGLISH).sample(400, trees=True, max_length=25, random_state=0)
    rare = [f"(S (NP (Det a) (N {word}ion)) (VP (V {word}ed)))" for word in ("ab", "cd", "ef")]
    PCFG(**settings).fit([*map(str, trees), *rare]).save(tmp_path / "model")
    model = ptheta.load(tmp_path / "model")
    assert str(model.parse("the nation walked")) == "(S (NP (Det the) (N nation)) (VP (V walked)))"
    found = model.parse("she eats a fish with the big fork", k=3)
    assert len(set(found)) == 3 and {label for tree in found for label, _, _ in tree.spans()} <= {
        "S",
        "NP",
        "VP",
        "PP",
        "Det",
        "N",
        "V",
    }
    assert model.parse("the the eats, she").leaves() == ["the", "the", "eats", ",", "she"]
    assert model.score(["she walked"]) < model.score(["she eats"]) - 5
    assert np.isfinite(model.score_samples(model.sample(20, max_length=30))).all()


def test_inside_outside_learns_probabilities_and_whole_grammars():
    truth = PCFG.from_string(ENGLISH)
    sentences, weights = truth.sample(300, max_length=9, random_state=0), np.arange(300) % 3
    bare = "\n".join(truth.rules_["rule"])
    model = PCFG(bare).fit(sentences, sample_weight=weights)
    repeated = PCFG(bare, n_jobs=1).fit(
        [own for own, weight in zip(sentences, weights, strict=True) for _ in range(weight)]
    )
    np.testing.assert_allclose(
        model.rules_["probability"], repeated.rules_["probability"], atol=1e-9
    )
    assert model.score(sentences) > truth.score(sentences)
    nested = [["a"] * n + ["b"] * n for n in (1, 1, 1, 1, 2, 2, 3, 4)]
    learned = PCFG(n_symbols=6, random_state=0).fit(nested)
    assert learned.score(["a a a a a b b b b b"]) > learned.score(["a a a a a a b b b b"]) + 3
    assert learned.parse("a new").leaves() == ["a", "new"]
    with pytest.raises(ptheta.PthetaError, match="sentence 2: it has no word 'fishes'"):
        PCFG(bare).fit(["she eats", "she fishes"])


def test_format_1_still_opens():
    model = ptheta.load(Path(__file__).parent.parent / "fixtures/format-1/PCFG.ptheta")
    assert model.score(["she eats"]) == pytest.approx(math.log(0.9 * 0.2 * 0.2 * 0.8))


BARKING = "(S (NP (D the) (N dog)) (VP (V barks)))"


def test_a_written_treebank_grammar_is_the_same_model():
    model, texts = PCFG().fit([BARKING] * 300), ["the cat barks", "(See above)"]
    again = PCFG.from_string(model.to_string())
    assert str(model.parse(texts[0])) == BARKING.replace("dog", "cat")
    assert model.parse(texts[1]).leaves() == ["(", "See", "above", ")"]
    assert again.parse(texts[0]) == model.parse(texts[0])
    np.testing.assert_allclose(again.score_samples(texts), model.score_samples(texts))
    assert len(nltk.PCFG.fromstring(model.to_string()).productions()) == len(model.rules_)


@pytest.mark.parametrize(
    ("lines", "number"), [(["# id = 1", BARKING], 1), ([BARKING, BARKING[:-1], BARKING + ")"], 2)]
)
def test_a_faulty_treebank_is_never_learned(lines, number):
    with pytest.raises(ptheta.PthetaError, match=f"line {number}:"):
        PCFG().fit(lines)


def test_a_bare_list_of_words_is_not_guessed_at():
    model, words = PCFG.from_string(ENGLISH), ["she", "eats"]
    for method in model.parse, model.span_posteriors:
        with pytest.raises(ptheta.PthetaError, match=r"Give \[tokens\]"):
            method(words)
    assert model.parse([words])[0].leaves() == words
    assert [bool(tree) for tree in model.parse(pd.Series(words))] == [False, True]
    with pytest.raises(ptheta.PthetaError, match="not a table"):
        PCFG().fit(pd.DataFrame({"sentence": ["she eats"]}))


def test_what_is_too_large_is_refused_at_once():
    with pytest.raises(ptheta.PthetaError, match="at most 5,000,000 rules"):
        PCFG(n_symbols=64).fit([[str(at)] for at in range(80_000)])
    with pytest.raises(ptheta.PthetaError, match="k can be at most"):
        PCFG.from_string(ENGLISH).parse("she eats", k=10**9)
    with pytest.raises(ptheta.PthetaError, match="would not fit"):
        PCFG.from_string(ENGLISH).sample(10**12)
    with pytest.raises(ptheta.PthetaError, match="at most 64 symbols"):
        PCFG(n_symbols=65).fit(["a b"])
    with pytest.raises(ptheta.PthetaError, match="GB with this grammar"):
        PCFG.from_string(ENGLISH, max_length=10**6).parse([["she"] * 50_000])
