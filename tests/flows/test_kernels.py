"""The kernels of a fitted flow, against the PyTorch layers that were trained."""

import numpy as np
import pytest
import torch

from ptheta import flows
from ptheta.models.flows.compiled import CompiledChain, stack_of
from ptheta.models.flows.kernels import choose_levels
from ptheta.models.flows.masked import MaskedNetwork


def shaken(module, rng, deviation):
    for parameter in module.requires_grad_(False).parameters():
        parameter += torch.from_numpy(rng.normal(0, deviation, parameter.shape))
    return module


@pytest.mark.parametrize("elementwise", [flows.Affine(), flows.Spline()], ids=["affine", "spline"])
@pytest.mark.parametrize(
    ("size", "n_context", "hidden", "n_layers"),
    [(7, 0, (17, 3), 3), (4, 3, (9,), 2), (1, 0, (4, 4), 1), (1, 2, (1, 2, 5), 2)],
)
def test_a_compiled_chain_is_its_layers(elementwise, size, n_context, hidden, n_layers):
    rng, layers = np.random.default_rng(0), []
    for _ in range(n_layers):
        layers += [flows.Reverse(), flows.Autoregressive(size, n_context, hidden, elementwise, rng)]
    chain = shaken(flows.Chain(layers[1:]), rng, 0.1)
    compiled, chain = CompiledChain(chain), chain.double()
    x, context = (torch.tensor(2 * rng.normal(size=(150, own))) for own in (size, n_context))
    (z, logs), expected = compiled(x, context), chain(x, context)
    np.testing.assert_allclose(z, expected[0], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(logs, expected[1], atol=2e-4)
    errors = (compiled.inverse(expected[0], context) - x).abs()
    assert errors.median() < 1e-5 and errors.max() < 0.02
    assert torch.equal(compiled(x[70:71], context[70:71])[0], z[70:71])


@pytest.mark.parametrize("n_context", [0, 2])
def test_each_level_is_where_its_cdf_reaches_its_share(n_context):
    rng, sizes = np.random.default_rng(0), [1, 1, 3, 11, 4]
    network = shaken(MaskedNetwork(sizes, sizes, n_context, (9, 6), rng), rng, 1.0)
    shares, context = rng.random((150, 5)), rng.standard_normal((150, n_context), np.float32)
    codes = choose_levels(stack_of([network]), shares, context)
    hot = [np.eye(max(size, 2))[own][:, -size:] for size, own in zip(sizes, codes.T, strict=True)]
    logits = network.double()(torch.tensor(np.hstack(hot).T), torch.tensor(context.T).double())
    for own, share, code in zip(logits.split(sizes), shares.T, codes.T, strict=True):
        own = torch.cat([0 * own, own]) if len(own) == 1 else own
        np.testing.assert_array_equal((own.softmax(0).cumsum(0).numpy() < share).sum(0), code)
