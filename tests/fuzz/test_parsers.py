import pandas as pd
import pytest
from fuzzing import fuzz, is_refused_in_little_memory
from helpers import people

import ptheta
from ptheta.data.conditions import parse_conditions, resolve
from ptheta.data.documents.trees import Tree, parse_trees
from ptheta.data.images.attributes import by_file, frame_of
from ptheta.data.inference import infer_schema
from ptheta.data.sequences.files import read_sequences
from ptheta.data.table import Table
from ptheta.models.grammars.notation import format_grammar, parse_grammar

GRAMMARS = [
    "S -> NP VP [0.9] | 'yes' [0.1]\nNP -> 'dogs' | \"it's\" | NP NP [.2]\nVP -> 'bark' [1e0]\n",
    "%start A\n# note\nA -> A 'a_x24_' [0.4] | \\\n B\nB -> | 'b'\n#: B takes unknown words\n",
]
TREES = ["(S (NP dogs) (VP bark))\n( (S (NP-SBJ (-NONE- *))\n  (VP (V go) (. .))))\n"]
CONDITIONS = [
    *("age=30..40", "height=1.5..", "age=30, 41", "member=true", "planet=Earth", "rating=..3"),
    "joined=2020-01-01..2030-01-01",
]
TABLES = [
    'name,size,day\nann,1.5,2024-01-31\n"b, ""o""",?,2024-02-01\ncy,1200.25,\ndi,4,2024-03-01\n',
    "Title\r\n\r\na;b;t\r\n1,5;1.234;10:30\r\n2;$5;11:00\r\n3;7;\r\n4;8;\r\n;;\r\n",
    "a\tb\tc\n1\t31/01/2024\t1 days 00:00:00\n2\t01/02/2024\t\n3\t\t\n4\t\t\n5\t\t\n6\t\t\n",
    "x\n1\n\n3\n",
]


@pytest.fixture
def saved(tmp_path):
    def save(text, name):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def conditioned():
    rows = people(200).assign(planet="Earth")
    schema = infer_schema(Table(rows), None, None)[0]
    return lambda text: resolve(parse_conditions([text], schema), schema)


def test_grammars():
    def read(text):
        grammar, opened = parse_grammar(text)
        again = parse_grammar(format_grammar(grammar, opened))[0]
        assert sorted(again.words) == sorted(grammar.words)

    fuzz(read, GRAMMARS, 400)


def test_trees():
    def read(text):
        for tree in parse_trees(text, "The text"):
            assert Tree.from_string(str(tree)) == tree

    fuzz(read, TREES, 400)


def test_conditions(conditioned):
    fuzz(conditioned, CONDITIONS, 200)


def test_long_conditions_are_refused_at_once(conditioned):
    for text in "=" * 100_000, "age=" + "1,000.1" * 5000 + "x", "age=" + "9" * 100_000:
        assert is_refused_in_little_memory(conditioned, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "3\nSmile Hat\n1.jpg  1 -1\n2.jpg -1 -1\n3.jpg  1  1\n"),
        ("list.csv", "file,smile,age\n1.jpg,1,30\n2.jpg,-1,\n3.jpg,1,41\n"),
    ],
)
def test_attribute_files(saved, name, text):
    def read(text):
        assert len(by_file(frame_of(saved(text, name)), ["1.jpg", "2.jpg", "3.jpg"], "faces")) == 3

    fuzz(read, [text], 60)


@pytest.mark.parametrize(
    ("name", "examples"),
    [
        ("dna.fasta", [">a note\nACGT\nacgn\n; comment\n>b\nGG-A\n"]),
        (
            "tokens.txt",
            ["a b c\nb ? a\n", "1 2.5\n3 NA\n", "1\n\n2\n", "the\tD\ncat\tN\n\ngo\tV\n"],
        ),
    ],
)
def test_sequence_files(saved, name, examples):
    fuzz(lambda text: read_sequences(saved(text, name)), examples, 100)


def test_tables_read_alike_whole_and_in_parts(saved):
    def read(text):
        rows = ptheta.read(path := saved(text, "table.csv"))
        pd.testing.assert_frame_equal(ptheta.scan(path).collect(), rows)

    fuzz(read, TABLES, 80)


def test_json_lines(saved):
    def read(text):
        return ptheta.read(saved(text, "rows.jsonl"))

    fuzz(read, ['{"a": 1, "b": "2024-01-31"}\n{"a": 2.5, "c": true, "b": null}\n'], 100)
    assert is_refused_in_little_memory(read, '{"a":' * 100_000)
