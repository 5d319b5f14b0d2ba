"""Parse trees, and Penn's brackets. Nothing here recurses, so a tree may be of any depth."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ptheta.core.errors import DataError

BRACKETS = {"(": "-LRB-", ")": "-RRB-"}

_PARTS = re.compile(r"[()]|[^\s()]+")


@dataclass(eq=False, repr=False)
class Tree:
    """`children` are trees and words. A parse also has its `log_prob`. It prints in brackets.

    >>> tree = Tree.from_string("(S (NP dogs) (VP bark))")
    >>> tree.leaves(), tree.spans()
    (['dogs', 'bark'], [('NP', 0, 1), ('VP', 1, 2), ('S', 0, 2)])
    """

    label: str
    children: list["Tree | str"] = field(default_factory=list)
    log_prob: float | None = None

    @classmethod
    def from_string(cls, text: str) -> "Tree":
        trees = parse_trees(str(text), "The tree")
        if len(trees) != 1:
            raise DataError(f"Expected one tree, not {len(trees)}.")
        return trees[0]

    def walk(self) -> Iterator[tuple["Tree | str", bool]]:
        """Each word, and each tree twice: with True as it opens and False as it closes."""
        waiting: list[tuple[Tree | str, bool]] = [(self, True)]
        while waiting:
            node, opens = waiting.pop()
            yield node, opens
            if opens and isinstance(node, Tree):
                waiting.append((node, False))
                waiting += [(child, True) for child in reversed(node.children)]

    def leaves(self) -> list[str]:
        return [node for node, _ in self.walk() if isinstance(node, str)]

    def spans(self) -> list[tuple[str, int, int]]:
        """(label, first word, end) of every node, children before their parents."""
        spans, starts, position = [], [], 0
        for node, opens in self.walk():
            if isinstance(node, str):
                position += 1
            elif opens:
                starts.append(position)
            else:
                spans.append((node.label, starts.pop(), position))
        return spans

    def __repr__(self) -> str:
        return "".join(
            f" {_written(node)}"
            if isinstance(node, str)
            else f" ({_written(node.label)}"
            if opens
            else ")"
            for node, opens in self.walk()
        )[1:]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        steps = [
            node if isinstance(node, str) else (node.label,) if opens else ()
            for node, opens in self.walk()
        ]
        return _rebuilt, (steps, self.log_prob)


def _rebuilt(steps: list[Any], log_prob: float | None) -> Tree:
    open_nodes = [Tree("")]
    for step in steps:
        if step == ():
            last = open_nodes.pop()
        else:
            open_nodes[-1].children.append(node := step if isinstance(step, str) else Tree(step[0]))
            open_nodes += [node] if isinstance(node, Tree) else []
    last.log_prob = log_prob
    return last


def _written(text: str) -> str:
    return text.replace("(", BRACKETS["("]).replace(")", BRACKETS[")"])


def parse_trees(text: str, source: str) -> list[Tree]:
    """A tree may run over lines. One with no label of its own, as Penn's have, is called ROOT."""
    trees: list[Tree] = []
    open_nodes: list[Tree] = []
    first_line, awaits_label = 0, False
    for number, line in enumerate(text.split("\n"), 1):
        if open_nodes and line.startswith(f"({open_nodes[0].label} "):
            raise DataError(
                f"{source}, line {first_line}: the tree is not closed before the next, on line "
                f"{number}. If that is a part of it, indent it."
            )
        for part in _PARTS.findall(line):
            if not open_nodes and part != "(":
                problem = (
                    "a ) with no ( before it" if part == ")" else f"{part!r} is outside any bracket"
                )
                raise DataError(f"{source}, line {number}: {problem}.")
            if awaits_label and (part == ")" or (part == "(" and len(open_nodes) > 1)):
                raise DataError(
                    f"{source}, line {number}: a bracket has no label. Or is the tree from line "
                    f"{first_line} not closed?"
                )
            if part == "(":
                first_line = first_line if open_nodes else number
                (open_nodes[-1].children if open_nodes else trees).append(node := Tree("ROOT"))
                open_nodes.append(node)
            elif part == ")":
                open_nodes.pop()
            elif awaits_label:
                open_nodes[-1].label = part
            else:
                open_nodes[-1].children.append(part)
            awaits_label = part == "("
    if open_nodes:
        raise DataError(
            f"{source}, line {first_line}: the tree lacks {len(open_nodes)} closing bracket(s)."
        )
    return trees
