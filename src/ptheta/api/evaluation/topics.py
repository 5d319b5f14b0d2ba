"""A topic model's figures, and a view of its topics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ptheta.api.evaluation.result import Page
from ptheta.api.leaderboard import Leaderboard
from ptheta.data.documents.corpus import Corpus
from ptheta.report.records import Topic, TopicReport

_WORDS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class TopicEvaluation(Page):
    """`perplexity` is of the held-out documents, if any. `coherence` is the mean NPMI."""

    report: TopicReport
    perplexity: float
    coherence: float

    def __repr__(self) -> str:
        return self.report.summary


def evaluate_topics(real: Any, maker: Any, holdout: Any, show_data: bool) -> TopicEvaluation:
    board = maker if isinstance(maker, Leaderboard) else None
    model = board.best if board else maker
    model._require_fitted()
    corpus = model.words_.corpus(real, model.tokenizer)
    perplexity, coherences = (
        model.perplexity(corpus if holdout is None else holdout),
        model.coherence(corpus),
    )
    topics = [
        Topic(
            number,
            model.topic_shares_[number],
            coherences[number],
            list(zip(model.words_.array[words], model.components_[number, words], strict=True)),
            [_described(corpus, int(at), model, show_data) for at in documents],
        )
        for number, (words, documents) in enumerate(
            zip(model.topics_.top_words(_WORDS_SHOWN), model.typical_documents(corpus), strict=True)
        )
    ]
    source = (
        "the training documents, which flatter it" if holdout is None else "the held-out documents"
    )
    summary = (
        f"Perplexity {perplexity:,.0f} on {source}. "
        f"Mean coherence {coherences.mean():.3f} in {len(corpus):,} documents."
    )
    report = TopicReport(
        model.headline(), summary, topics, board.as_text().to_dict("records") if board else ()
    )
    return TopicEvaluation(report, perplexity, float(coherences.mean()))


def _described(corpus: Corpus, at: int, model: Any, show_data: bool) -> str:
    """Its number; or its name and its commonest words."""
    if not show_data:
        return f"document {at + 1}"
    counts = model.words_.counts(corpus[[at]])
    words = model.words_.array[
        counts.indices[np.argsort(-counts.data, kind="stable")[:_WORDS_SHOWN]]
    ]
    return f"{corpus.ids[at]} ({' '.join(words)})"
