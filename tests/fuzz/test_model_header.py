import copy
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from fuzzing import damaged, fuzz, is_refused_in_little_memory

import ptheta
from ptheta.core import model_file

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "format-1").rglob("*.ptheta"))
ODD_VALUES = [
    *(None, True, -1, 0, 10**9, 10**400, 1e308, "", "x", [], {}, [[]], [10**9] * 3),
    *({"array": "0"}, {"array": "absent"}, {"float": 10**400}, {"float": "nan"}),
    *({"tuple": [10**9, 10**9]}, {"set": [[]]}, {"pairs": [[1]]}),
    *({"record": "os.system", "fields": {}}, {"record": "schema", "fields": []}),
]


@pytest.fixture
def load_signed(tmp_path):
    """Load a header and arrays under a checksum that is right for them."""

    def load(text, arrays):
        metadata = {"ptheta_format": "1", "header": text}
        metadata["sha256"] = model_file._checksum(text, arrays)
        safetensors.numpy.save_file(arrays, tmp_path / "model", metadata)
        return ptheta.load(tmp_path / "model")

    return load


def slots(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree[:3]):
        yield tree, key
        if isinstance(child, dict | list):
            yield from slots(child)


def test_damaged_bytes(tmp_path):
    def load(text):
        (tmp_path / "model").write_bytes(text.encode("latin-1", "replace"))
        ptheta.load(tmp_path / "model")

    mixture = next(path for path in FIXTURES if path.stem == "GaussianMixture")
    fuzz(load, [mixture.read_bytes().decode("latin-1")], 300)


def test_damaged_headers_with_a_right_checksum(load_signed):
    def damage(example, rng):
        text, arrays = example
        if rng.random() < 0.3:
            return damaged(text, rng), arrays
        if rng.random() < 0.2 and arrays:
            shape = rng.choice([(), (0,), (0, 10**9, 10**9), (3, 1)])
            return text, arrays | {rng.choice(sorted(arrays)): np.zeros(shape, np.uint8)}
        places = list(slots(header := json.loads(text)))
        (tree, key), (source, taken) = rng.choice(places), rng.choice(places)
        tree[key] = copy.deepcopy(rng.choice([source[taken], *rng.sample(ODD_VALUES, 3)]))
        return json.dumps(header), arrays

    files = map(model_file.read_model_file, FIXTURES)
    examples = [(json.dumps(header), arrays) for header, arrays in files]
    fuzz(lambda example: load_signed(*example), examples, 300, damage)


@pytest.mark.parametrize("depth", [400, 100_000])
def test_endless_nesting(load_signed, depth):
    nested = '{"tuple":[' * depth + "]}" * depth
    text = f'{{"model":"Mixture","arguments":{{}},"fitted":{{"schema_":{nested}}}}}'
    assert is_refused_in_little_memory(lambda own: load_signed(own, {}), text)


def test_a_shape_larger_than_the_file(tmp_path):
    header = b'{"0":{"dtype":"F64","shape":[1000000,1000000],"data_offsets":[0,8000000000000]}}'
    (tmp_path / "model").write_bytes(len(header).to_bytes(8, "little") + header)
    assert is_refused_in_little_memory(ptheta.load, tmp_path / "model")


def test_a_header_past_the_limit_is_not_parsed(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.write((model_file.MOST_HEADER_BYTES + 1).to_bytes(8, "little"))
        file.truncate(2 * model_file.MOST_HEADER_BYTES)
    with pytest.raises(ptheta.PthetaError, match="has a header of 67,108,865 bytes"):
        ptheta.load(tmp_path / "model")


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    model = ptheta.load(FIXTURES[0])
    model.save(tmp_path / "model")
    size = int.from_bytes((tmp_path / "model").read_bytes()[:8], "little")
    monkeypatch.setattr(model_file, "MOST_HEADER_BYTES", size - 1)
    with pytest.raises(ptheta.PthetaError, match="Cannot save"):
        model.save(tmp_path / "other")
    assert not (tmp_path / "other").exists()
