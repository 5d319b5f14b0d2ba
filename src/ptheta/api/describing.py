"""What each model can do, as plain records for the shell and the docs."""

from ptheta.api.catalogue import MODELS
from ptheta.api.names import shell_name
from ptheta.models.contract import Abilities

Record = dict[str, str]


def _gaps_in_scores(abilities: Abilities) -> str:
    if abilities.likelihood is None or abilities.columns in ("words", "pixels"):
        return ""
    return "marginalised" if abilities.marginalises_gaps else "approximated"


def _with_images(abilities: Abilities) -> str:
    return "" if abilities.images is None else ", ".join(("sample", *abilities.images))


def model_records() -> list[Record]:
    return [
        {
            "model": shell_name(model.__name__),
            "data": model.abilities.data,
            "columns": model.abilities.columns,
            "likelihood": model.abilities.likelihood or "none",
            "conditions": model.abilities.conditions or "none",
            "images": _with_images(model.abilities),
            "gaps in scores": _gaps_in_scores(model.abilities),
            "needs": "PyTorch" if model.abilities.neural else "",
            "what it is": model.abilities.summary,
        }
        for model in MODELS
    ]
