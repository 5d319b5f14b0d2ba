"""Drawing from a mixture given cells or conditions."""

import numpy as np
from scipy.special import logsumexp

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import ConditionError
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Boxes, Cells, Encoding, Points
from ptheta.data.schema import Values
from ptheta.distributions.bank import component_matrix, draw_indices
from ptheta.distributions.categorical import draw_from_tables
from ptheta.distributions.product import Product
from ptheta.distributions.truncated import draw_within
from ptheta.fitting.rejection import accepted
from ptheta.models.mixtures.density import MixtureDensity


def complete(density: MixtureDensity, cells: Cells, rng: np.random.Generator) -> Points:
    """For each row of cells, a row drawn given them."""
    bank = density.bank
    shares, log_prob = density.posterior(bank.log_cells(cells)[0], len(cells.offset))
    require_possible(log_prob)
    return complete_from(bank, draw_indices(shares.T, rng), cells, rng)


def complete_from(
    bank: Product, components: Ints, cells: Cells, rng: np.random.Generator
) -> Points:
    """The same, where each row's component is known."""
    numbers = (
        draw_within(bank.numbers, components, cells.lower, cells.upper, rng)[0]
        if bank.numbers
        else cells.lower
    )
    levels = (
        np.where(cells.levels < 0, bank.levels.draw(components, rng), cells.levels)
        if bank.levels
        else cells.levels
    )
    return Points(
        levels, numbers, bank.counts.draw(components, rng) if bank.counts else cells.counts
    )


def require_possible(log_prob: Floats) -> None:
    if (log_prob == -np.inf).any():
        raise ConditionError(
            "These values cannot occur together: the model gives them probability 0."
        )


def draw_allowed(
    density: MixtureDensity, encoding: Encoding, allowed: Allowed, n: int, rng: np.random.Generator
) -> Values:
    """n rows that meet the conditions."""
    bank, boxes = density.bank, encoding.boxes(allowed)
    count_tables = {slot: _count_table(bank, slot, ranges) for slot, ranges in boxes.counts.items()}
    joint = _log_joint(density, boxes) + sum(
        logsumexp(table, axis=1)[:, None] for _, table in count_tables.values()
    )
    require_possible(joint.max(keepdims=True))
    components, chosen, numbers = _propose(bank, boxes.cells, joint, n, rng)
    levels, counts = boxes.cells.levels[chosen], boxes.cells.counts[chosen]
    for slot in range(levels.shape[1]):
        assert bank.levels
        free = np.flatnonzero(levels[:, slot] < 0)
        levels[free, slot] = bank.levels.draw_column(
            slot, components[free], rng, boxes.levels.get(slot)
        )
    if bank.counts:
        counts[:] = bank.counts.draw(components, rng)
    for slot, (support, table) in count_tables.items():
        odds = np.exp(table - np.maximum(table.max(axis=1, keepdims=True), -1e300))
        counts[:, slot] = support[draw_from_tables(odds, components, rng)]
    values = encoding.decode(Points(levels, numbers, counts))
    for column, limits in boxes.limits.items():
        # Undoes the rounding error of the warp, so that a given value comes back as it was given.
        values[column] = np.clip(values[column], limits[chosen, 0], limits[chosen, 1])
    return values


def _count_table(bank: Product, slot: int, ranges: Floats) -> tuple[Floats, Floats]:
    assert bank.counts
    support = np.concatenate([bank.counts.likely_counts(slot, low, high) for low, high in ranges])
    return support, bank.counts.log_table(slot, support)


def _log_joint(density: MixtureDensity, boxes: Boxes) -> Floats:
    """log P(component, alternative, the conditions on levels): (K, alternatives)."""
    cells, levels = boxes.cells, density.bank.levels
    joint = (
        density.bank.log_cells(cells)[0][:, : len(cells.offset)]
        + density.log_weights[:, None]
        + cells.offset
    )
    for slot, mask in boxes.levels.items():
        assert levels
        with np.errstate(divide="ignore"):
            joint[:, cells.levels[:, slot] < 0] += np.log(levels.table(slot) @ mask)[:, None]
    return joint


def _propose(
    bank: Product, cells: Cells, joint: Floats, n: int, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """Components, alternatives and numbers. Rejection corrects the approximations in both `joint`
    and the draws, which appear where several correlated numbers have intervals."""
    odds = np.exp(joint - joint.max()).reshape(1, -1)

    def pick(count: int) -> tuple[Array, Array]:
        return np.divmod(draw_from_tables(odds, np.zeros(count, np.intp), rng), joint.shape[1])

    if not bank.numbers or not (np.isfinite(cells.lower).any() or np.isfinite(cells.upper).any()):
        components, chosen = pick(n)
        return (
            components,
            chosen,
            bank.numbers.draw(components, rng) if bank.numbers else np.empty((n, 0)),
        )
    normal, assumed = bank.numbers, component_matrix(*joint.shape)
    normal.add_log_box(cells.lower, cells.upper, assumed)

    def propose(count: int) -> tuple[list[Array], Floats]:
        components, chosen = pick(count)
        numbers, log_weights = draw_within(
            normal, components, cells.lower[chosen], cells.upper[chosen], rng
        )
        return [components, chosen, numbers], log_weights - assumed[components, chosen]

    components, chosen, numbers = accepted(propose, n, rng)
    return components, chosen, numbers
