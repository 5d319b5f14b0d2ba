"""Options that were given for the wrong kind of data."""

from ptheta.core.errors import SettingError


def refuse_others(kind: str, do_apply: bool, **options: object) -> None:
    """Refuse any of these options that was given, unless they apply to this kind of data."""
    for name, value in () if do_apply else options.items():
        if value is not None:
            shown = "a table" if kind == "table" else kind
            raise SettingError(f"--{name.replace('_', '-')} does not apply to {shown}.")
