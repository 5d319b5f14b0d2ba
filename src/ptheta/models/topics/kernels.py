"""The updates of latent Dirichlet allocation, in single precision with lanes along topics.

Rows of topics are padded to whole vectors, in which the prior `alpha` and all counts are 0.
"""

from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, accumulate, at_least, fill_singles, lane_sum, load, store

# One entry in so many also counts towards the likelihood and the priors.
MEASURED = 8
GOLDEN = 0.6180339887
# With 0 the learned priors fall to nothing, and with 1 they come out too large.
_CHANCE_OF_NONE = 0.75
_LEAST_PARTICLES = 64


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
    shares: Floats,
    by_document: Floats,
    by_word: Floats,
    totals: Floats,
    work: Floats,
    measures: Floats,
) -> None:
    """One collapsed variational update of each entry (CVB0; Asuncion et al. 2009).

    The entries of document `first + i` lie from bounds[i]. `totals` holds each topic's count and
    prior. `work` is (4, topics): the last row gets the pull on alpha. `measures` gets the weight
    measured, its left-out log likelihood, the push on alpha, and the pull on eta.
    """
    width, alpha_sum = shares.shape[1], alpha.sum()
    for row in range(len(bounds) - 1):
        document, weight = first + row, weights[first + row]
        for group in range(0, width, WIDTH):
            store(work, (0, group), 1.0 / load(totals, (group,)))
            store(work, (1, group), fill_singles(0.0))
        for entry in range(bounds[row], bounds[row + 1]):
            word, count, total = np.uint64(words[entry]), counts[entry], fill_singles(0.0)
            own = min(count, np.float32(1.0))
            for group in range(0, width, WIDTH):
                old = load(shares, (entry, group)) * own
                in_word = at_least(load(by_word, (word, group)) - old, 0.0) + eta
                in_document = at_least(load(by_document, (document, group)) - old, 0.0) + load(
                    alpha, (group,)
                )
                odds = in_word * in_document * load(work, (0, group))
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
                new = load(work, (2, group)) * scale
                change = (new - load(shares, (entry, group))) * count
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
    work: Floats,
    out: Floats,
) -> None:
    """log p of each document by a particle filter over its tokens' topics.

    `particles` is (2, most, topics) and `work` (most,). The uniforms are taken in turn from the
    start for each document, so a score depends on nothing else.
    """
    _, most, width = particles.shape
    alpha_sum = np.float64(alpha.sum())
    for row in range(len(out)):
        out[row], now, drawn = 0.0, 0, 0
        # A short document can afford more.
        n = min(max(8 * most // (bounds[row + 1] - bounds[row] + 1), _LEAST_PARTICLES), most)
        for particle in range(n):
            for group in range(0, width, WIDTH):
                store(particles, (0, particle, group), load(alpha, (group,)))
        for at in range(bounds[row], bounds[row + 1]):
            own, mass = topics[tokens[at]], 0.0
            for particle in range(n):
                total = fill_singles(0.0)
                for group in range(0, width, WIDTH):
                    total += load(own, (group,)) * load(particles, (now, particle, group))
                work[particle] = lane_sum(total)
                mass += work[particle]
            out[row] += np.log(mass / n / (alpha_sum + at - bounds[row]))
            # One comb over all pairs of a particle and a topic both resamples and extends them.
            source, topic, below = 0, 0, 0.0
            reached, drawn = np.float64(own[0] * particles[now, 0, 0]), (drawn + 1) % len(uniforms)
            for particle in range(n):
                # Uneven teeth, or equal particles would all take the same topic.
                target = (particle + (uniforms[drawn] + particle * GOLDEN) % 1) * mass / n
                while below + work[source] < target and source < n - 1:
                    below, source, topic = below + work[source], source + 1, 0
                    reached = below + own[0] * particles[now, source, 0]
                while reached < target and topic < width - 1 and alpha[topic + 1] > 0:
                    topic += 1
                    reached += own[topic] * particles[now, source, topic]
                for group in range(0, width, WIDTH):
                    store(
                        particles, (1 - now, particle, group), load(particles, (now, source, group))
                    )
                particles[1 - now, particle, topic] += 1
            now = 1 - now
