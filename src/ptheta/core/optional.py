"""PyTorch and Dask are extras, imported only when they are needed."""

from importlib.util import find_spec

from ptheta.core.errors import MissingExtraError

INSTALL_NEURAL = 'pip install "ptheta[neural]"'


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(user: str) -> None:
    if not has_torch():
        raise MissingExtraError(f"{user} needs PyTorch. Install it with: {INSTALL_NEURAL}")


def require_dask() -> None:
    if not (find_spec("dask") and find_spec("distributed")):
        raise MissingExtraError('This needs Dask. Install it with: pip install "ptheta[dask]"')
