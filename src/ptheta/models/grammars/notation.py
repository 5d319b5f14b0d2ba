"""NLTK's notation for grammars: `S -> NP VP [0.9] | 'yes' [0.1]`."""

import re
from collections import defaultdict

import numpy as np

from ptheta.core.errors import DataError, suggest
from ptheta.models.grammars.grammar import Grammar, Rule, Word

_PART = re.compile(
    r"""\s*(?:(?P<arrow>->|→)|(?P<bar>\|)|\[(?P<chance>[^\]]*)\]|(?P<word>"[^"]*"|'[^']*')"""
    r"|(?P<symbol>[\w/](?:(?!->)[\w/^<>$-])*)|(?P<comment>#.*)|(?P<other>\S))"
)
_NUMBER = re.compile(r"(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_ESCAPE = re.compile(r"_x([0-9a-f]{2,5})_")
# Comments to NLTK, which hold what its notation cannot.
_SHOWN = re.compile(r"^#: (\S+) is shown as \[(\S*)\]", re.MULTILINE)
_OPEN = re.compile(r"^#: (\S+) takes unknown words", re.MULTILINE)
# NLTK's own allowance for probabilities that were rounded.
_SLACK = 0.01


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


def _escaped(text: str, pattern: str) -> str:
    return re.sub(pattern, lambda found: f"_x{ord(found[0]):02x}_", text)


class _LineError(Exception):
    pass


def _rules_in(line: str) -> list[tuple[Rule, float | None]]:
    parts = [
        (found.lastgroup, found[found.lastgroup or 0])
        for found in _PART.finditer(line)
        if not found["comment"]
    ]
    if not parts:
        return []
    if [kind for kind, _ in parts[:2]] != ["symbol", "arrow"]:
        raise _LineError("a rule is a symbol, then ->, then what it becomes")
    rules: list[tuple[Rule, float | None]] = []
    body: list[str | Word] = []
    chance = None
    for kind, text in [*parts[2:], ("bar", "")]:
        if kind == "bar":
            rules.append(((_unescaped(parts[0][1]), tuple(body)), chance))
            body, chance = [], None
        elif chance is not None or kind in ("other", "arrow"):
            hint = "has no closing one" if text in "'\"[" else "is not expected there"
            raise _LineError(f"{text} {hint}. Quote words, and put | between a symbol's rules")
        elif kind == "chance":
            if not _NUMBER.fullmatch(text := text.strip()) or float(text) > 1:
                raise _LineError(f"[{text}] is not a probability from 0 to 1")
            chance = float(text)
        else:
            body.append(Word(_unescaped(text[1:-1])) if kind == "word" else _unescaped(text))
    return rules


def parse_grammar(text: str, source: str = "The grammar") -> tuple[Grammar, list[int]]:
    """The grammar, and the symbols that are open to unknown words.

    Rules with no probability share equally what their symbol's others leave.
    """
    listed: list[tuple[Rule, float | None, int]] = []
    start, start_line, pending = None, 0, ""
    for number, line in enumerate([*text.removeprefix("\ufeff").splitlines(), ""], 1):
        line = pending + line.strip()
        if line.endswith("\\") and not line.startswith("#"):
            pending = line[:-1] + " "
            continue
        pending = ""
        try:
            if found := re.fullmatch(r"%\s*start\s+(\S+)", line):
                start, start_line = _unescaped(found[1]), number
            else:
                listed += [(rule, chance, number) for rule, chance in _rules_in(line)]
        except _LineError as error:
            raise DataError(f"{source}, line {number}: {error}.") from None
    if not listed:
        raise DataError(
            f"{source} has no rules. Write one on each line, as S -> 'a' S [0.4] | [0.6]."
        )
    by_head = defaultdict(list)
    for (head, _), chance, number in listed:
        by_head[head].append((chance, number))
    rules: dict[Rule, float] = defaultdict(float)
    spares = {head: _spare(head, own, source) for head, own in by_head.items()}
    for rule, chance, _ in listed:
        rules[rule] += spares[rule[0]] if chance is None else chance
    uses = [(part, number) for (_, body), _, number in listed for part in body]
    for part, number in [*uses, *[(start, start_line)] * bool(start)]:
        if isinstance(part, str) and part not in by_head:
            raise DataError(
                f"{source}, line {number}: {part} has no rules. If it is a word, quote it. "
                f"{suggest(part, by_head)}"
            )
    shown = {_unescaped(name): _unescaped(label) for name, label in _SHOWN.findall(text)}
    grammar = Grammar.of(start or listed[0][0][0], rules, shown)
    opened = set(map(_unescaped, _OPEN.findall(text)))
    return grammar, [at for at, name in enumerate(grammar.symbols) if name in opened]


def _spare(head: str, chances: list[tuple[float | None, int]], source: str) -> float:
    total, n_open = sum(own or 0.0 for own, _ in chances), sum(own is None for own, _ in chances)
    if total > 1 + _SLACK + 1e-9 or (total < 1 - _SLACK - 1e-9 and not n_open):
        raise DataError(
            f"{source}, line {chances[0][1]}: the probabilities of {head} sum to {total:.6g}, not "
            "1."
        )
    return max(1 - total, 0.0) / max(n_open, 1)


def _written_symbol(name: str) -> str:
    return _escaped(name, r"^[^\w/]|[^\w/^<>-]|(?<=-)>|_(?=x[0-9a-f]{2,5}_)")


def written_rules(grammar: Grammar) -> list[str]:
    """Without their probabilities. Characters that NLTK cannot read are spelt as _x24_."""
    symbols = list(map(_written_symbol, grammar.symbols))
    words = [
        _escaped(word, r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]|_(?=x[0-9a-f]{2,5}_)")
        for word in grammar.words
    ]
    words = [f'"{_escaped(word, chr(34))}"' if "'" in word else f"'{word}'" for word in words]
    return [
        " ".join(
            [symbols[head], "->", *(words[~part] if part < 0 else symbols[part] for part in body)]
        )
        for head, body in zip(grammar.heads, grammar.rights, strict=True)
    ]


def format_grammar(grammar: Grammar, open_symbols: list[int]) -> str:
    """The start symbol's rules come first, and then each symbol's, likeliest first."""
    rules, chances = written_rules(grammar), grammar.probabilities
    lines = [
        f"{rules[at]} [{np.format_float_positional(chances[at], trim='0')}]"
        for at in np.lexsort((-chances, grammar.heads))
    ]
    lines += [
        f"#: {_written_symbol(name)} is shown as [{_written_symbol(label)}]"
        for name, label in zip(grammar.symbols, grammar.shown, strict=True)
        if name != label
    ]
    lines += [
        f"#: {_written_symbol(grammar.symbols[at])} takes unknown words" for at in open_symbols
    ]
    return "".join(f"{line}\n" for line in lines)
