"""How large each network of images is, and how it is trained, where the user has not said."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ptheta.core.arrays import Array, scratch
from ptheta.core.optional import require_torch
from ptheta.core.settings import check_count_or_auto
from ptheta.data.inference import real_schema
from ptheta.data.schema import Schema
from ptheta.data.table import Table
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.neural.gradient import GradientModel, Usual, Weights, layer_widths
from ptheta.models.neural.guide import Guide
from ptheta.models.neural.limits import MOST_DRAWS, check_up_to
from ptheta.models.pixels.layout import Layout, n_halvings
from ptheta.models.pixels.low_rank_fitting import Choices, fit_low_rank
from ptheta.models.pixels.networked import Codes, Networked
from ptheta.models.pixels.painter import Lesson

if TYPE_CHECKING:
    from ptheta.fitting.objective import Objective

# Multiplications of forward passes in a default run: three to eight minutes on two cores.
_WORK = 4e12
_CHECK_WORK = 1e10
_LEAST_STEPS = 200
_MOST_BATCH_PIXELS = 2**17
_SKETCH_IMAGES = 4000
_SKETCH_RANK = 32
_SURVEYED_VALUES = 2**24
_GLOW_DRAWS = 4


def raster(
    model: GradientModel, lesson: Lesson, kind: str, hidden: Any, n_layers: Any
) -> Networked:
    form = lesson.images.form
    width = check_count_or_auto("hidden", hidden) or (24 if kind == "gated" else 32)
    depth = check_count_or_auto("n_layers", n_layers) or (max(form.shape[:2]).bit_length() + 1)
    layout = Layout(kind, form, lesson.features.shape[1], (width,), depth)
    usual = _usual(lesson, layout, batch_size=8, rate=0.08 / width, epochs=40)
    return _trained(model, lesson, layout, usual, lambda aims, network: aims.Likelihood(network))


def glow(model: GradientModel, lesson: Lesson, hidden: Any, n_layers: Any) -> Networked:
    form = lesson.images.form
    widths = layer_widths(
        "hidden", hidden, tuple(min(24 + 24 * at, 64) for at in range(n_halvings(form)))
    )
    depth = check_count_or_auto("n_layers", n_layers) or 6
    layout = Layout("glow", form, lesson.features.shape[1], widths, depth)
    usual = _usual(lesson, layout, batch_size=16, rate=0.004, epochs=60, n_passes=1.6)
    painter = _trained(model, lesson, layout, usual, lambda aims, network: aims.Likelihood(network))
    return replace(painter, n_score_draws=_GLOW_DRAWS)


def autoencoder(model: GradientModel, lesson: Lesson, hidden: Any, n_latents: Any) -> Networked:
    layout = _coder("plain", lesson, hidden, n_latents)
    usual = _usual(lesson, layout, batch_size=32, rate=0.002, epochs=100, n_passes=3)
    painter = _trained(model, lesson, layout, usual, lambda aims, net: aims.Reconstruction(net))
    few = _some(lesson, _SURVEYED_VALUES // layout.form.size)
    codes = painter.encode(few.images.pixels, few.features) - few.features @ painter.shifts
    codes += (0.01 * codes.std(axis=0) + 1e-6) * lesson.rng.standard_normal(codes.shape)
    columns = real_schema(Table.of(codes), None).columns + lesson.attributes.schema.columns
    schema = Schema(columns, "numpy").select(range(len(columns)))
    guide = Guide.fit(schema, [*codes.T, *few.values.T], few.weights, lesson.rng)
    return replace(painter, codes=Codes(guide, lesson.attributes))


def variational(
    model: Any,
    lesson: Lesson,
    hidden: Any,
    n_latents: Any,
    beta: float,
    n_components: int,
    n_draws: int | None,
) -> Networked:
    layout = _coder("variational", lesson, hidden, n_latents, n_components)
    usual = _usual(lesson, layout, batch_size=32, rate=0.002, epochs=100, n_passes=1.5)
    painter = _trained(
        model, lesson, layout, usual, lambda aims, net: aims.Evidence(net, beta, n_draws or 1)
    )
    return replace(painter, n_score_draws=model.n_score_draws)


def adversarial(
    model: GradientModel, lesson: Lesson, hidden: Any, n_latents: Any, kind: str, penalty: float
) -> Networked:
    layout = _coder("adversarial", lesson, hidden, n_latents)
    usual = _rivalrous(lesson, layout, n_passes=2.5)
    return _trained(model, lesson, layout, usual, lambda aims, net: aims.Game(net, kind, penalty))


def variational_adversarial(
    model: Any, lesson: Lesson, n_components: int, realism: float, penalty: float
) -> Networked:
    n_draws = check_up_to("n_score_draws", model.n_score_draws, MOST_DRAWS)
    layout = _coder("variational", lesson, model.hidden, model.n_latents, n_components)
    painter = _trained(
        model,
        lesson,
        layout,
        _rivalrous(lesson, layout, n_passes=4),
        lambda aims, network: aims.EvidenceGame(network, realism, penalty, lesson.rng),
    )
    return replace(painter, n_score_draws=n_draws)


def _coder(kind: str, lesson: Lesson, hidden: Any, n_latents: Any, n_components: int = 0) -> Layout:
    form = lesson.images.form
    first = 32 if n_halvings(form) < 3 else 16
    widths = layer_widths(
        "hidden", hidden, tuple(min(first << at, 128) for at in range(n_halvings(form)))
    )
    usual = int(np.clip(form.size**0.5 / (2 if kind == "variational" else 1), 8, 128))
    size = check_count_or_auto("n_latents", n_latents) or usual
    return Layout(kind, form, lesson.features.shape[1], widths, 0, size, n_components)


def _usual(
    lesson: Lesson, layout: Layout, batch_size: int, rate: float, epochs: float, n_passes: float = 1
) -> Usual:
    """So many epochs, unless they are more work than a default run may be."""
    n_pixels, work = layout.form.height * layout.form.width, n_passes * layout.image_work
    batch_size = int(np.clip(_MOST_BATCH_PIXELS // n_pixels, 4, batch_size))
    steps = max(min(epochs * len(lesson.images), _WORK / work) / batch_size, _LEAST_STEPS)
    n_held_out = int(np.clip(_CHECK_WORK / work, 16, 500))
    # In few epochs nothing overfits, and a stall only waits for the learning rate to fall.
    patience = 5 if steps * batch_size > 10 * len(lesson.images) else 16
    return Usual(int(steps), batch_size, rate, 100, work, 0.9, patience, n_held_out)


def _rivalrous(lesson: Lesson, layout: Layout, n_passes: float) -> Usual:
    usual = _usual(lesson, layout, 32, 0.001, epochs=250, n_passes=n_passes)
    return usual._replace(epochs_remembered=3000, momentum=0.25, patience=16)


def _some(lesson: Lesson, count: int) -> Lesson:
    rows = np.sort(np.random.default_rng(0).permutation(len(lesson.images))[: max(count, 64)])
    weights = None if lesson.weights is None else lesson.weights[rows]
    return lesson._replace(
        images=lesson.images[rows],
        values=lesson.values[rows],
        features=lesson.features[rows],
        weights=weights,
    )


def _packed(lesson: Lesson) -> Array:
    """A row of bytes for each image: its features, then its pixels."""
    told = np.ascontiguousarray(lesson.features, np.float32).view(np.uint8)
    rows = scratch((len(told), told.shape[1] + lesson.images.form.size), np.uint8)
    rows[:, : told.shape[1]] = told
    for part, pixels in lesson.images.batches():
        rows[part, told.shape[1] :] = pixels.reshape(len(pixels), -1)
    return rows


def _trained(
    model: GradientModel,
    lesson: Lesson,
    layout: Layout,
    usual: Usual,
    objective: Callable[[Any, Any], "Objective"],
) -> Networked:
    """`objective` takes the module of objectives and the network."""
    require_torch(type(model).__name__)
    import torch

    from ptheta.models.neural.noise import Fresh
    from ptheta.models.pixels.networks import families, objectives

    form, rng = layout.form, lesson.rng
    model._plan(usual, len(lesson.images))
    rows = _packed(lesson)
    with torch_mode(inference=False):
        network = families.build(layout, rng)
        with torch.no_grad():
            first = rng.permutation(len(rows))[: 1 + _MOST_BATCH_PIXELS // form.size]
            x, context = network.unpacked(torch.from_numpy(rows[first]))
            network.start(x, context, Fresh(context, rng))
        history = model._train(objective(objectives, network), rows, lesson.weights, usual, rng)[0]
    few = _some(lesson, _SKETCH_IMAGES)
    rank = min(_SKETCH_RANK, len(few.images) // 8, form.size // 2)
    sketch = fit_low_rank(few, Choices(rank, None, None))
    painter = Networked(Weights.of(layout, network), history, sketch, np.empty((0, 0)))
    if layout.kind in ("gated", "recurrent"):
        return painter
    # A GAN finds each latent vector by descent, which takes as long as some steps of training.
    count = 300 if layout.kind == "adversarial" else _SURVEYED_VALUES // form.size
    few = _some(lesson, min(count, _SKETCH_IMAGES) * bool(layout.n_context))
    latents, features = painter.encode(few.images.pixels, few.features), few.features
    features = features - features.mean(axis=0)
    moments = features.T @ features + np.eye(layout.n_context)
    return replace(painter, shifts=np.linalg.solve(moments, features.T @ latents))
