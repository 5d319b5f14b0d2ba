"""A grammar read off trees: annotated, Markovised and smoothed (Klein and Manning 2003)."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ptheta.core.arrays import Floats
from ptheta.core.settings import check_count, check_switch
from ptheta.data.documents.trees import Tree
from ptheta.models.grammars.grammar import Grammar, Rule, Word
from ptheta.models.grammars.word_shapes import shapes_of

_FUNCTIONS = (
    "ADV|BNF|CLF|CLR|DIR|DTV|ETC|EXT|HLN|IMP|LGS|LOC|"
    "MNR|NOM|PRD|PRP|PUT|SBJ|SEZ|TMP|TPC|TTL|UNF|VOC"
)
_FUNCTION_TAGS = re.compile(rf"(?<=.)([-=]({_FUNCTIONS}|\d+))+$")
_TRACE = "-NONE-"
_TREES_TO_REFINE = 200
_RARE_WORD = 2
_WORD_SHARED = 20
_GLUE, _PIECE = "GLUE<>", "PIECE<>"
_GLUE_SHARE = 1e-9


@lru_cache(4096)
def _without_functions(label: str) -> str:
    return _FUNCTION_TAGS.sub("", label)


def _is_tag(node: Tree) -> bool:
    return len(node.children) == 1 and isinstance(node.children[0], str)


@dataclass(frozen=True)
class Reading:
    """`parents` and `siblings` are how many of each a rule depends on; None is all siblings."""

    parents: int
    siblings: int | None
    smooths: bool
    keeps_functions: bool

    @classmethod
    def of(cls, model: Any, n_trees: float) -> "Reading":
        refines = bool(n_trees >= _TREES_TO_REFINE)

        def chosen(name: str, usual: Any) -> Any:
            return usual if getattr(model, name) == "auto" else getattr(model, name)

        siblings = chosen("siblings", 1 if refines else None)
        return cls(
            check_count("parents", chosen("parents", int(refines)), 0),
            None if siblings is None else check_count("siblings", siblings, 0),
            check_switch("smoothing", chosen("smoothing", refines)),
            check_switch("function_tags", chosen("function_tags", not refines)),
        )

    def grammar(self, trees: list[Tree], weights: Floats) -> Grammar:
        counts: dict[Rule, float] = defaultdict(float)
        shown: dict[str, str] = {}
        roots = {self._label(tree) for tree in trees}
        start = next(iter(roots)) if len(roots) == 1 and not self.smooths else "START<>"
        for tree, weight in zip(trees, weights.tolist(), strict=True):
            root = self._count(tree, weight, counts, shown)
            if root != start:
                counts[start, (root,)] += weight
        shown.setdefault(start, "")
        if self.smooths:
            _share_words(counts, shown)
            _add_glue(counts, shown, start, Counter(map(self._label, trees)).most_common(1)[0][0])
        totals: dict[str, float] = defaultdict(float)
        for (head, _), count in counts.items():
            totals[head] += count
        return Grammar.of(
            start, {rule: count / totals[rule[0]] for rule, count in counts.items()}, shown
        )

    def _label(self, node: Tree) -> str:
        return node.label if self.keeps_functions else _without_functions(node.label)

    def _count(
        self, tree: Tree, weight: float, counts: dict[Rule, float], shown: dict[str, str]
    ) -> str:
        """Gives the name of the root's symbol."""
        labels: list[str] = []
        bodies: list[list[str | Word]] = [[]]
        for node, opens in tree.walk():
            if isinstance(node, str):
                bodies[-1] += [] if labels[-1] == _TRACE else [Word(node)]
            elif opens:
                labels.append(self._label(node))
                bodies.append([])
            else:
                label, body = labels.pop(), bodies.pop()
                # A trace, and whatever held only traces, covers no word.
                if node.children and not body and labels:
                    continue
                name = self._name(node, label, labels, body, shown) if self.parents else label
                shown[name] = label
                self._count_rule(name, body, weight, counts, shown)
                bodies[-1].append(name)
        return str(bodies[0][0])

    def _name(
        self,
        node: Tree,
        label: str,
        ancestors: list[str],
        body: list[str | Word],
        shown: dict[str, str],
    ) -> str:
        if not ancestors or ((is_tag := _is_tag(node)) and not self.smooths):
            return label
        if is_tag:
            return f"{label}^<{ancestors[-1]}>"
        name = label + "".join(f"^<{own}>" for own in ancestors[: -self.parents - 1 : -1])
        return name + self._marks(node, label, body, shown) if self.smooths else name

    def _marks(self, node: Tree, label: str, body: list[str | Word], shown: dict[str, str]) -> str:
        """What a phrase holds that those around it care about."""
        inner = [shown[part] for part in body if isinstance(part, str)]
        marks = "^U" * (len(body) == 1)
        if label == "VP":
            verb = next((own for own in inner if own.startswith(("VB", "TO", "MD"))), "")
            marks += f"^{'VBF' if verb in ('VBZ', 'VBD', 'VBP', 'MD') else verb}"
        if all(isinstance(own, str) or _is_tag(own) for own in node.children):
            marks += "^B"
        return marks

    def _count_rule(
        self,
        head: str,
        body: list[str | Word],
        weight: float,
        counts: dict[Rule, float],
        shown: dict[str, str],
    ) -> None:
        """A long rule is made from the right, each part given only the few after it."""
        name, end = head, len(body)
        while self.siblings is not None and end > 2:
            end -= 1
            after = (
                part.text if isinstance(part, Word) else shown[part]
                for part in body[end : end + self.siblings]
            )
            rest = f"{head}/{''.join(f'<{own}>' for own in after)}"
            counts[name, (rest, body[end])] += weight
            name, shown[rest] = rest, ""
        counts[name, tuple(body[:end])] += weight


def _share_words(counts: dict[Rule, float], shown: dict[str, str]) -> None:
    """Let a tag take its words under other parents, and any rare word of a like shape."""
    lexical = {
        (head, body[0].text): count
        for (head, body), count in counts.items()
        if len(body) == 1 and isinstance(body[0], Word)
    }
    seen: dict[str, float] = defaultdict(float)
    for (_, word), count in lexical.items():
        seen[word] += count
    rare = max(_RARE_WORD, min(seen.values(), default=0))
    for (head, word), count in lexical.items():
        shared, shape = f"{shown[head]}/any", shapes_of(word)[0]
        shown[shared] = shown[shape] = ""
        # Witten and Bell: each distinct word is one chance that the next is new here.
        counts[head, (shared,)] += 1.0
        counts[shared, (Word(word),)] += count
        if seen[word] <= rare:
            counts[shared, (shape,)] += count
            del counts[head, (Word(word),)]
            counts[head, (shared,)] += count
        if seen[word] <= max(rare, _WORD_SHARED):
            counts[shape, (Word(word),)] += count


def _add_glue(counts: dict[Rule, float], shown: dict[str, str], start: str, root: str) -> None:
    """A last resort, by which any run of phrases is a sentence."""
    sizes: dict[str, float] = defaultdict(float)
    for (head, _), count in counts.items():
        sizes[head] += count
    for head, size in sizes.items():
        if shown[head] not in ("", root):
            counts[_PIECE, (head,)] = size
    if any(head == _PIECE for head, _ in counts):
        glued = f"{root}/glued"
        counts[start, (glued,)] = _GLUE_SHARE * sizes[start]
        counts[glued, (_GLUE,)] = counts[_GLUE, (_PIECE,)] = counts[_GLUE, (_GLUE, _PIECE)] = 1.0
        shown |= {glued: root, _GLUE: "", _PIECE: ""}
