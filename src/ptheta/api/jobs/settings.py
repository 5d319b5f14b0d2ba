"""Models and column types, as the shell writes them."""

import ast
from collections.abc import Iterable
from typing import Any

from ptheta.api.names import model_named
from ptheta.core.errors import SettingError, suggest
from ptheta.data.storage import Name
from ptheta.models.contract import Model
from ptheta.models.table_model import TableModel


def parse_types(texts: Iterable[str]) -> dict[Name, str] | None:
    pairs = [text.rpartition("=") for text in texts]
    for name, mark, kind in pairs:
        if not mark:
            raise SettingError(
                f"Write --type {name + kind!r} as column=type, such as zip=categorical."
            )
    return {name: kind.strip().lower() for name, _, kind in pairs} or None


def configured_model(
    name: str, settings: Iterable[str], target: Name = None, **common: Any
) -> Model:
    """A model by name, with arguments written as `name=value`; a classifier if given a target."""
    family = model_named(name)
    model = family(**{key: value for key, value in common.items() if key in family().get_params()})
    if target is None and model.abilities.supervised:
        raise SettingError(f"{type(model).__name__} is a classifier. Name its label with --target.")
    if target is not None and not (isinstance(model, TableModel) or family.__name__ == "HMM"):
        raise SettingError(
            f"{type(model).__name__} has no states or classes, so it takes no --target."
        )
    outer = model
    if target is not None and isinstance(model, TableModel):
        from ptheta.api.catalogue import for_target

        outer = for_target(model, target)
    model = outer if model.abilities.supervised else model
    for key, mark, text in (setting.partition("=") for setting in settings):
        key = key.strip().replace("-", "_")
        owner = outer if key == "priors" else model
        if not mark:
            raise SettingError(f"Write --set {key!r} as name=value, such as n_components=8.")
        if key not in owner.get_params():
            raise SettingError(
                f"{type(model).__name__} has no setting {key!r}. {suggest(key, model.get_params())}"
            )
        owner.set_params(**{key: _setting(key, text)})
    return outer


def _setting(key: str, text: str) -> Any:
    """A Python literal, a truth value in any case, a list of column names, or else the text."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, TypeError, SyntaxError):
        return [name.strip() for name in text.strip("[]").split(",")] if key == "context" else text
