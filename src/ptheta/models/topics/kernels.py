"""The updates of latent Dirichlet allocation, in single precision with lanes along topics.

Rows of topics are padded to whole vectors, in which the prior `alpha` and all counts are 0.
"""

from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, accumulate, at_least, fill_singles, lane_sum, load, store
from ptheta.models.topics.memory import prefetch

# One entry in so many also counts towards the likelihood and the priors.
MEASURED = 8
# With 0 the learned priors fall to nothing, and with 1 they come out too large.
_CHANCE_OF_NONE = 0.75
_LEAST_PARTICLES = 64
# How many entries early a word's row, and an entry's own, are asked for.
_WORDS_AHEAD = 2
_SHARES_AHEAD = 6


@kernel
def add_shares(
    bounds: Ints,
    first: int,
    words: Ints,
    counts: Floats,
    weights: Floats,
    shares: Floats,
    by_document: Floats,
    by_word: Floats,
) -> None:
    """Add each entry's count, split by its shares, to its document and its word."""
    for row in range(len(bounds) - 1):
        for entry in range(bounds[row], bounds[row + 1]):
            for group in range(0, shares.shape[1], WIDTH):
                part = load(shares, (entry, group)) * counts[entry]
                accumulate(by_document, (first + row, group), part)
                accumulate(by_word, (words[entry], group), part * weights[first + row])


@helper
def _owed_to_prior(mean: Any, prior: Any) -> Any:
    """About E[prior / (prior + n)], for a whole number n with this mean.

    The mean itself in place of n would forget that n is often 0, and drive the priors to 0.
    """
    none = at_least(1.0 - mean, 0.0) * _CHANCE_OF_NONE
    some = 1.0 - none
    return none + some * some * prior / (mean + prior * some + 1e-20)


@kernel
def sweep(
    bounds: Ints,
    first: int,
    words: Ints,
    counts: Floats,
    weights: Floats,
    lengths: Floats,
    alpha: Floats,
    eta: np.float32,
    stride: np.float32,
    doubt: np.float32,
    shares: Floats,
    by_document: Floats,
    by_word: Floats,
    totals: Floats,
    work: Floats,
    measures: Floats,
) -> None:
    """One collapsed variational update of each entry (CVB0; Asuncion et al. 2009).

    A share `doubt` of a document's other copies of a word is left out of the word's counts too,
    since they would vouch for each other and heap rare words into topics of their own. The shares
    move `stride` times as far as the update says.

    The entries of document `first + i` lie from bounds[i]. `totals` holds each topic's count and
    prior. `work` is (4, topics): the last row gets the pull on alpha. `measures` gets the weight
    measured, its left-out log likelihood, the push on alpha, and the pull on eta.
    """
    width, alpha_sum, last = shares.shape[1], alpha.sum(), len(words) - 1
    kept = np.float32(1.0) - stride
    for row in range(len(bounds) - 1):
        document, weight = first + row, weights[first + row]
        for group in range(0, width, WIDTH):
            store(work, (0, group), 1.0 / load(totals, (group,)))
            store(work, (1, group), fill_singles(0.0))
        for entry in range(bounds[row], bounds[row + 1]):
            word, count, total = np.uint64(words[entry]), counts[entry], fill_singles(0.0)
            own, coming = min(count, np.float32(1.0)), words[min(entry + _WORDS_AHEAD, last)]
            copies = (own + doubt * (count - own)) * min(weight, np.float32(1.0))
            for group in range(0, width, WIDTH):
                prefetch(by_word, coming, group)
                old = load(shares, (entry, group))
                in_word = at_least(load(by_word, (word, group)) - old * copies, 0.0) + eta
                in_document = at_least(load(by_document, (document, group)) - old * own, 0.0)
                odds = in_word * (in_document + load(alpha, (group,))) * load(work, (0, group))
                store(work, (2, group), odds)
                total += odds
            chance = lane_sum(total)
            scale = np.float32(1.0) / chance
            if entry % MEASURED == 0:
                rest, pull = lengths[document] - own + alpha_sum, fill_singles(0.0)
                for group in range(0, width, WIDTH):
                    old = load(shares, (entry, group)) * own
                    in_word = at_least(load(by_word, (word, group)) - old, 0.0)
                    in_document = at_least(load(by_document, (document, group)) - old, 0.0)
                    new = load(work, (2, group)) * (weight * count * scale)
                    owed = _owed_to_prior(in_document, load(alpha, (group,)))
                    accumulate(work, (3, group), new * owed)
                    pull += new * _owed_to_prior(in_word, eta)
                measures[0] += weight * count
                measures[1] += weight * count * np.log(chance / rest)
                measures[2] += weight * count / rest
                measures[3] += lane_sum(pull)
            for group in range(0, width, WIDTH):
                prefetch(shares, entry + _SHARES_AHEAD, group)
                old = load(shares, (entry, group))
                new = at_least(load(work, (2, group)) * (scale * stride) + old * kept, 0.0)
                change = (new - old) * count
                store(shares, (entry, group), new)
                accumulate(by_word, (word, group), change * weight)
                accumulate(work, (1, group), change)
        # The document's counts change only now, so that its entries need not wait for each other.
        for group in range(0, width, WIDTH):
            accumulate(by_document, (document, group), load(work, (1, group)))
            accumulate(totals, (group,), load(work, (1, group)) * weight)


@kernel
def fold_in(
    bounds: Ints,
    words: Ints,
    counts: Array,
    topics: Floats,
    alpha: Floats,
    most_rounds: int,
    tol: float,
    weights: Floats,
    work: Floats,
    by_document: Floats,
    by_word: Floats,
    scores: Floats,
) -> None:
    """Write each document's topic counts plus alpha, given topics (words, topics), and its fit.

    Unless it is empty, `by_word` gets the words' weighted counts.
    """
    width = len(alpha)
    for row in range(len(bounds) - 1):
        own, length = by_document[row], 0.0
        for entry in range(bounds[row], bounds[row + 1]):
            length += counts[entry]
        for topic in range(width):
            own[topic] = alpha[topic] + (alpha[topic] > 0) * length / width
        for _ in range(most_rounds):
            for group in range(0, width, WIDTH):
                store(work, (group,), fill_singles(0.0))
            for entry in range(bounds[row], bounds[row + 1]):
                word, total = np.uint64(words[entry]), fill_singles(0.0)
                for group in range(0, width, WIDTH):
                    total += load(topics, (word, group)) * load(own, (group,))
                scale = np.float32(counts[entry]) / lane_sum(total)
                for group in range(0, width, WIDTH):
                    accumulate(work, (group,), load(topics, (word, group)) * scale)
            moved = 0.0
            for topic in range(width):
                new = alpha[topic] + own[topic] * work[topic]
                moved += abs(new - own[topic])
                own[topic] = new
            if moved <= tol * length:
                break
        mass, scores[row] = own.sum(), 0.0
        for entry in range(bounds[row], bounds[row + 1] if len(by_word) else 0):
            word, total = np.uint64(words[entry]), fill_singles(0.0)
            for group in range(0, width, WIDTH):
                total += load(topics, (word, group)) * load(own, (group,))
            chance, count = lane_sum(total), weights[row] * counts[entry]
            scores[row] += count * np.log(chance / mass)
            for group in range(0, width, WIDTH):
                accumulate(
                    by_word,
                    (word, group),
                    load(topics, (word, group)) * load(own, (group,)) * (count / chance),
                )


@kernel
def log_chances(
    bounds: Ints, words: Ints, counts: Floats, topics: Floats, shares: Floats, out: Floats
) -> None:
    """The log probability of each document's words, given its shares of the topics."""
    for row in range(len(out)):
        out[row] = 0.0
        for entry in range(bounds[row], bounds[row + 1]):
            total = fill_singles(0.0)
            for group in range(0, topics.shape[1], WIDTH):
                total += load(topics, (words[entry], group)) * load(shares, (row, group))
            out[row] += counts[entry] * np.log(np.float64(lane_sum(total)))


@kernel
def particle_scores(
    bounds: Ints,
    tokens: Ints,
    topics: Floats,
    alpha: Floats,
    uniforms: Floats,
    particles: Floats,
    out: Floats,
) -> None:
    """log p of each document by a particle filter over its tokens' topics.

    `particles` is (2, most + 1, topics), and its last rows hold the sums of the others. The
    uniforms are taken in turn from the start for each document, so a score depends on nothing else.
    """
    most, width = particles.shape[1] - 1, len(alpha)
    alpha_sum, last = np.float64(alpha.sum()), width - 1
    while not alpha[last]:
        last -= 1
    for row in range(len(out)):
        out[row], length = 0.0, bounds[row + 1] - bounds[row]
        # A short document can afford more.
        n = min(max(8 * most // (length + 1), _LEAST_PARTICLES), most)
        for group in range(0, width, WIDTH):
            store(particles, (0, most, group), load(alpha, (group,)) * n)
            for particle in range(n):
                store(particles, (0, particle, group), load(alpha, (group,)))
        for at in range(length):
            own, old, new = (
                topics[tokens[bounds[row] + at]],
                particles[at % 2],
                particles[1 - at % 2],
            )
            total = fill_singles(0.0)
            for group in range(0, width, WIDTH):
                total += load(own, (group,)) * load(old, (most, group))
                store(new, (most, group), fill_singles(0.0))
            gap = np.float64(lane_sum(total)) / n
            out[row] += np.log(gap / (alpha_sum + at))
            # One comb over all pairs of a topic and a particle both resamples and extends them.
            target, below, made = uniforms[at % len(uniforms)] * gap, 0.0, 0
            for topic in range(last + 1):
                source, reached = 0, below + own[topic] * old[0, topic]
                below, first = below + own[topic] * old[most, topic], made
                while made < n and (target < below or topic == last):
                    while reached < target and source < n - 1:
                        source += 1
                        reached += own[topic] * old[np.uint64(source), np.uint64(topic)]
                    for group in range(0, width, WIDTH):
                        copied = load(old, (source, group))
                        store(new, (made, group), copied)
                        accumulate(new, (most, group), copied)
                    new[made, topic] += 1
                    made, target = made + 1, target + gap
                new[most, topic] += made - first
