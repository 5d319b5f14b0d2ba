"""What the words of a text are."""

import re
import unicodedata

SHORTEST_WORD = 2

_CHINESE = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]+")
_WONT = re.compile("won(?<!\\wwon)['\u2019]t")


class _Letters(dict[int, int]):
    """For `str.translate`: all but letters, their marks and newlines become spaces."""

    def __missing__(self, code: int) -> int:
        is_kept = unicodedata.category(chr(code))[0] in "LM" or chr(code) == "\n"
        return self.setdefault(code, code if is_kept else ord(" "))


_LETTERS = _Letters()


def lowered(text: str) -> str:
    # Python would keep the dot of a Turkish capital I as a mark of its own.
    return unicodedata.normalize("NFKC", text).replace("İ", "i").lower()


def _segmented(run: re.Match[str]) -> str:
    import rjieba

    return f" {' '.join(rjieba.cut(run[0]))} "


def spaced(text: str) -> str:
    """Its words in lower case, with only spaces between them. Lines stay as they are."""
    text = _WONT.sub("will not", lowered(text)).translate(_LETTERS)
    return text if text.isascii() else _CHINESE.sub(_segmented, text)
