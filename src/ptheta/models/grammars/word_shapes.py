"""The classes in which rare words stand for unseen ones."""

_ENDINGS = (
    "ing",
    "ed",
    "ly",
    "ion",
    "ity",
    "er",
    "est",
    "al",
    "ive",
    "ous",
    "able",
    "ic",
    "ss",
    "s",
    "y",
)
_PREFIX = "UNK"


def is_shape(name: str) -> bool:
    return name.startswith(f"{_PREFIX}<")


def shapes_of(word: str) -> list[str]:
    """The names of its classes, from the narrowest to the one of all words."""
    has_letters, lower = any(map(str.isalpha, word)), word.lower()
    if any(map(str.isdigit, word)):
        case = "mixed" if has_letters else "number"
    elif not has_letters:
        case = "sign"
    else:
        case = (
            "upper"
            if word.isupper() and len(word) > 1
            else "capital"
            if word[0].isupper()
            else "lower"
        )
    ending = next(
        (own for own in _ENDINGS if len(word) > len(own) + 1 and lower.endswith(own)), "plain"
    )
    return [f"{_PREFIX}<{case}><{ending}>", f"{_PREFIX}<{case}><plain>", f"{_PREFIX}<lower><plain>"]
