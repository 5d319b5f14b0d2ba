"""The bytes of a model file: safetensors, with a versioned JSON header and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ptheta.core.arrays import Array
from ptheta.core.atomic import PathLike, replacing
from ptheta.core.errors import FileError, ModelFileError, PthetaError, first_line

FORMAT = 1
# safetensors itself reads up to 100 MB, which can take gigabytes to parse.
MOST_HEADER_BYTES = 2**26


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}:{array.dtype.str}:{list(array.shape)}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def write_model_file(path: PathLike, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    text = json.dumps(header, allow_nan=False, separators=(",", ":"))
    metadata = {"ptheta_format": str(FORMAT), "header": text, "sha256": _checksum(text, arrays)}
    # The text is escaped once more, and past its own limit safetensors raises its own error.
    fits = len(text) + text.count('"') + text.count("\\") <= MOST_HEADER_BYTES
    content = safetensors.numpy.save(arrays, metadata) if fits else None
    if content is None or _header_bytes(content) > MOST_HEADER_BYTES:
        raise ModelFileError(
            f"Cannot save {path}: the model's names, levels and words take more than "
            f"{MOST_HEADER_BYTES >> 20} MB. Fit it with fewer of them."
        )
    with replacing(path) as draft:
        draft.write_bytes(content)


def _header_bytes(start: bytes) -> int:
    return int.from_bytes(start[:8], "little")


def read_model_file(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays, verified."""
    if not Path(path).is_file():
        raise FileError(f"Cannot read {path}: there is no such file.")
    try:
        with Path(path).open("rb") as start:
            n_bytes = _header_bytes(start.read(8))
        # A size past the file's end is no size, and safetensors says so.
        if MOST_HEADER_BYTES < n_bytes <= Path(path).stat().st_size:
            raise ModelFileError(
                f"{path} has a header of {n_bytes:,} bytes, and a ptheta model has at most "
                f"{MOST_HEADER_BYTES:,}. Give a file that `save` or `ptheta fit` wrote."
            )
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata.get("ptheta_format"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        text = metadata.get("header", "")
        if metadata.get("sha256") != _checksum(text, arrays):
            raise ModelFileError(f"{path} is damaged: its checksum is wrong. Copy or fit it again.")
        return {**json.loads(text)}, arrays
    except PthetaError:
        raise
    except (SafetensorError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} is not a ptheta model, or it is truncated or damaged. "
            "Give a whole file that `save` or `ptheta fit` wrote."
        ) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {first_line(error)}.") from error


def _check_format(path: PathLike, version: str | None) -> None:
    if version is None:
        raise ModelFileError(f"{path} is a safetensors file, but not a ptheta model.")
    if version != str(FORMAT):
        raise ModelFileError(
            f"{path} has format {version[:20]}, and this release reads format {FORMAT}. "
            "Upgrade ptheta."
        )
