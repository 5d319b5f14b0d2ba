"""Entropy and divergences: sums where outcomes can be listed, closed forms, or Monte Carlo."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ptheta.api.information.amounts import Amount, nats_in
from ptheta.api.information.counts import Shares, aligned
from ptheta.api.information.laws import BankLaw, Law, law_of, match_columns
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed, check_count, generator
from ptheta.distributions import Bernoulli, Categorical, Poisson, Uniform
from ptheta.measures import information

SAMPLES = 20_000


def self_information(p: Any, outcomes: Any = None, *, base: float | None = None) -> Any:
    """-log p: the surprise of one probability, of each outcome, or of the `outcomes` given.

    An array of numbers below 1 is probabilities as they stand. For a model, `outcomes` are rows.
    """
    unit = nats_in(base)
    if hasattr(p, "score_samples"):
        if outcomes is None:
            raise SettingError("Give the rows whose self-information you want.")
        return -p.score_samples(outcomes) / unit
    if pd.api.types.is_number(p):
        if not 0 <= p <= 1:
            raise DataError(f"A probability cannot be negative or above 1, as {p} is.")
        return Amount(-math.log(p) / unit if p else math.inf)
    shares = Shares.of(p)
    are_given = shares.outcomes is None and np.max(p) < 1
    with np.errstate(divide="ignore"):
        surprises = 0.0 - np.log(np.asarray(p, float) if are_given else shares.values) / unit
    if outcomes is None:
        return surprises if shares.outcomes is None else pd.Series(surprises, shares.outcomes)
    is_one = pd.api.types.is_hashable(outcomes) and outcomes in shares.index
    wanted = [outcomes] if is_one or not pd.api.types.is_list_like(outcomes) else list(outcomes)
    places = shares.index.to_flat_index().get_indexer(pd.Index(wanted, tupleize_cols=False))
    if (places < 0).any():
        raise DataError(f"{wanted[places.argmin()]!r} is not one of the outcomes.")
    return Amount(surprises.flat[places[0]]) if is_one else surprises.ravel()[places]


def entropy(
    p: Any, *, base: float | None = None, n_samples: int = SAMPLES, random_state: Seed = None
) -> Amount:
    """H(p), the mean self-information. For real columns it is differential, in their own units."""
    law = law_of(p)
    if law is None:
        return Amount(information.entropy(Shares.of(p).values)).in_base(base)
    if (closed := _closed_entropy(law)) is not None:
        return Amount(closed, method="closed form").in_base(base)
    return _mean(law, lambda points: -law.log_prob(points), [law], n_samples, random_state).in_base(
        base
    )


def cross_entropy(
    p: Any,
    q: Any,
    *,
    base: float | None = None,
    n_samples: int = SAMPLES,
    random_state: Seed = None,
) -> Amount:
    """H(p, q) = H(p) + KL(p || q): the mean self-information under q of outcomes from p."""
    first, second = _pair(p, q)
    if isinstance(first, Shares) or isinstance(second, Shares):
        return Amount(information.cross_entropy(*_listed(first, second, True))).in_base(base)
    if (closed := _closed_kl(first, second)) is not None:
        return Amount(entropy(p) + closed, method="closed form").in_base(base)

    def surprise(points: pd.DataFrame) -> Floats:
        return _log_ratio(first, second, points) - first.log_prob(points)

    return _mean(first, surprise, [first, second], n_samples, random_state).in_base(base)


def kl_divergence(
    p: Any,
    q: Any,
    *,
    base: float | None = None,
    n_samples: int = SAMPLES,
    random_state: Seed = None,
) -> Amount:
    """KL(p || q): the extra information that outcomes from p take if they are coded for q."""
    first, second = _pair(p, q)
    if isinstance(first, Shares) or isinstance(second, Shares):
        amount = Amount(information.kl_divergence(*_listed(first, second, True)))
    elif (closed := _closed_kl(first, second)) is not None:
        amount = Amount(closed, method="closed form")
    else:
        amount = _mean(
            first,
            lambda at: _log_ratio(first, second, at),
            [first, second],
            n_samples,
            random_state,
        )
    return amount.within(0.0).in_base(base)


def js_divergence(
    p: Any,
    q: Any,
    *,
    base: float | None = None,
    n_samples: int = SAMPLES,
    random_state: Seed = None,
) -> Amount:
    """The Jensen-Shannon divergence: the mean KL of p and q from their average, at most 1 bit."""
    first, second = _pair(p, q)
    if isinstance(first, Shares) or isinstance(second, Shares):
        amount = Amount(information.js_divergence(*_listed(first, second, False)))
    else:
        rng = generator(random_state)

        def half(one: Law, other: Law) -> Amount:
            def terms(points: pd.DataFrame) -> Floats:
                return information.js_terms(_log_ratio(one, other, points))

            return _mean(one, terms, [one, other], n_samples, rng)

        amount = half(first, second).averaged_with(half(second, first))
    return amount.within(0.0, math.log(2)).in_base(base)


def _pair(p: Any, q: Any) -> tuple[Law | Shares, Law | Shares]:
    first, second = (law_of(given) or Shares.of(given) for given in (p, q))
    if isinstance(first, Law) and isinstance(second, Law):
        match_columns(first, second)
        lists = [
            [law.outcomes_of(j) is not None for j in range(len(law.names))]
            for law in (first, second)
        ]
        if (
            lists[0] != lists[1]
            and BankLaw in (type(first), type(second))
            and not all(law.widths() for law in (first, second))
        ):
            raise DataError("The supports do not match: one is discrete and the other continuous.")
    return first, second


def _listed(p: Law | Shares, q: Law | Shares, needs_all: bool) -> tuple[Floats, Floats]:
    """Where at least one is probabilities or counts."""
    if isinstance(p, Shares) and isinstance(q, Shares):
        return aligned(p, q, needs_all)
    law, shares = (p, q) if isinstance(p, Law) else (q, p)
    assert isinstance(law, Law) and isinstance(shares, Shares)
    listing = law.shares()
    if shares.outcomes is None and listing and listing.values.size == shares.values.size:
        mass = listing.values
    elif (
        shares.outcomes is None and listing and not isinstance(getattr(law, "bank", None), Poisson)
    ):
        raise DataError(
            f"The supports do not match: there are {shares.values.size} probabilities, and the "
            f"model has {listing.values.size} outcomes. Give a mapping from outcomes."
        )
    elif all(
        name in law.widths() or law.outcomes_of(j) is not None for j, name in enumerate(law.names)
    ):
        mass = np.exp(law.log_recorded(law.points_at(shares.index), law))
    else:
        raise DataError(
            "The supports do not match: counts are discrete, and the model has real columns. Its "
            "cross-entropy on rows is -model.score(rows)."
        )
    rest = max(1 - mass.sum(), 0.0)
    pair = np.r_[shares.values.ravel(), 0.0], np.r_[mass, rest * (rest > 1e-12)]
    if law is p and needs_all and pair[1][-1]:
        raise DataError("The supports do not match: q does not list every outcome of the model p.")
    return pair[::-1] if law is p else pair


def _log_ratio(p: Law, q: Law, points: pd.DataFrame) -> Floats:
    return p.log_recorded(points, q) - q.log_recorded(points, p)


def _mean(
    law: Law,
    terms: Callable[[pd.DataFrame], Floats],
    scorers: list[Law],
    n_samples: int,
    random_state: Seed,
) -> Amount:
    """Of `terms` under the law."""
    count, caveats = check_count("n_samples", n_samples, 2), [own.caveat for own in scorers]
    note = "".join(f", of {caveat}" for caveat in dict.fromkeys(caveats) if caveat)
    if shares := law.shares():
        possible = shares.values > 0
        found = terms(law.points_at(shares.index[possible]))
        return Amount(
            float(shares.values[possible] @ found), method=f"sum{note}" if note else "exact"
        )
    return Amount.mean_of(terms(law.draw(count, generator(random_state))), f"Monte Carlo{note}")


def _columns_apart(law: Law) -> list[Any]:
    """Each column of a discrete distribution in which they are independent."""
    bank = law.bank if isinstance(law, BankLaw) else None
    if not isinstance(bank, Bernoulli | Categorical | Poisson) or bank.n_columns == 1:
        return []
    if isinstance(bank, Categorical):
        return [Categorical(bank.table(j), bank.levels_of(j).tolist()) for j in law.names]
    return [bank.marginal([j]) for j in law.names]


def _closed_entropy(law: Law) -> float | None:
    if normal := law.normal():
        return information.normal_entropy(normal.matrix(0))
    if isinstance(law, BankLaw) and isinstance(law.bank, Uniform):
        return float(np.log(law.bank.high - law.bank.low).sum())
    return sum(map(entropy, columns)) if (columns := _columns_apart(law)) else None


def _closed_kl(p: Law, q: Law) -> float | None:
    if (first := p.normal()) and (second := q.normal()):
        return information.normal_kl(
            first.means[0] - second.means[0], first.matrix(0), second.matrix(0)
        )
    if (ours := _columns_apart(p)) and (theirs := _columns_apart(q)):
        return sum(map(kl_divergence, ours, theirs))
    one, other = (law.bank if isinstance(law, BankLaw) else None for law in (p, q))
    if isinstance(one, Uniform) and isinstance(other, Uniform):
        is_inside = (other.low <= one.low).all() and (one.high <= other.high).all()
        ratios = (other.high - other.low) / (one.high - one.low)
        return float(np.log(ratios).sum()) if is_inside else math.inf
    if isinstance(one, Poisson) and isinstance(other, Poisson):
        return information.poisson_kl(one.rates, other.rates)
    return None
