"""Opening a saved model."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from ptheta.api.names import MODEL_HOMES, model_named
from ptheta.core.arrays import Array
from ptheta.core.atomic import PathLike
from ptheta.core.errors import ModelFileError, first_line
from ptheta.core.model_file import read_model_file
from ptheta.models.contract import Saved


def load(path: PathLike) -> Any:
    """Open a model that `save` wrote. No code from the file is run."""
    header, arrays = read_model_file(path)
    if "checkpoint" in header:
        raise ModelFileError(
            f"{path} is a checkpoint, not a model. Run the same fit again to resume from it."
        )
    try:
        return _restored(header, arrays)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} holds something that this release does not know ({first_line(error)}). "
            "Upgrade ptheta."
        ) from error


def _restored(header: dict[str, Any], arrays: dict[str, Array]) -> Any:
    """A stored class is known once it is imported. Most files hold those of one family alone."""
    if header["model"] in MODEL_HOMES:
        model_named(header["model"])
        with suppress(KeyError):
            return Saved.of_file(header, arrays).restored()
    import_module("ptheta.api.catalogue")
    return Saved.of_file(header, arrays).restored()
