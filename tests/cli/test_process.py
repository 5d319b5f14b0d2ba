"""The shell as a process: what it imports, where it writes, and who is listening."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import people, visits
from pictures import lamps

import ptheta
from ptheta.cli.main import app, run

pytestmark = pytest.mark.xdist_group("process")

FITS = [
    "fit people.csv --model mixture --set n_components=2 --seed 0",
    "fit people.csv --model naive-bayes --target job -o labels",
    "fit visits.csv --model markov-chain --sequence-by who",
    "fit texts.txt --model lda --set n_topics=2",
    "fit toy.pcfg",
    "fit lamps.npz --model pixel-gaussian",
]
WRITERS = [
    "sample people.ptheta",
    "sample visits.ptheta",
    "sample toy.ptheta",
    "score people.ptheta people.csv",
    "score lamps.ptheta lamps.npz",
    "impute people.ptheta people.csv",
    "predict labels people.csv",
    "forecast visits.ptheta visits.csv",
    "topics texts.ptheta",
    "parse toy.ptheta texts.txt",
    "inspect people.ptheta",
    "inspect toy.ptheta --grammar",
    "compare people.csv --model independent -o best.ptheta",
    "evaluate people.csv people.ptheta -o report.html",
    "divergence people.csv people.csv",
    "models",
]
IMAGE_WRITERS = [
    "average lamps.npz",
    "edit lamps.ptheta lamps.npz --given lit=true",
    "interpolate lamps.ptheta mean.png mean.png",
]

# File modes do not bind root, so the interpreter itself refuses.
READ_ONLY = """
import os, sys
allowed = tuple(sys.argv[1].split(os.pathsep))
def refuse(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event == "os.mkdir") and not isinstance(arguments[0], int):
        if not os.path.abspath(arguments[0]).startswith(allowed):
            raise PermissionError(13, "Read-only file system")
sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("process"))
        people(60)[["job", "age", "height", "pay"]].to_csv("people.csv", index=False)
        visits(3)[["who", "mood"]].to_csv("visits.csv", index=False)
        Path("texts.txt").write_text("ants bees\ncod eels\n" * 6)
        Path("toy.pcfg").write_text("S -> S S [0.3] | 'ants' [0.4] | 'bees' [0.3]\n")
        lamps(30).save("lamps.npz")
        lamps(1).save("mean.png")
        assert not any(run(line.split()) for line in FITS)
    return folder


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def into_closed_pipe(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def call(line, stream="stdout"):
        reading, writing = os.pipe()
        os.close(reading)
        # Closing it flushes it, as Python does at exit.
        with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
            patch.setattr(sys, stream, pipe)
            return run(line.split())

    return call


def test_every_command_is_listed_here():
    names = {command.callback.__name__ for command in app.registered_commands}
    listed = {line.split()[0] for line in FITS + WRITERS + IMAGE_WRITERS}
    assert names - listed == {"demo", "style"}


@pytest.mark.parametrize("line", WRITERS)
def test_a_closed_pipe_is_no_failure_and_loses_no_file(into_closed_pipe, capfd, line):
    assert into_closed_pipe(line) == 0
    assert "ptheta:" not in capfd.readouterr().err
    assert " -o " not in line or Path(line.split()[-1]).exists()


def test_a_closed_pipe_hides_no_drift_and_stops_no_fit(into_closed_pipe):
    rows = people(60).drop(columns="pay")
    rows.to_csv("before.csv", index=False)
    rows.assign(height=rows["height"] + 50).to_csv("after.csv", index=False)
    assert into_closed_pipe("divergence before.csv after.csv --check") == 3
    assert into_closed_pipe("fit before.csv --model independent", "stderr") == 0
    assert isinstance(ptheta.load("before.ptheta"), ptheta.Independent)


def test_no_classical_command_imports_torch(folder):
    code = """
import sys
from ptheta.cli.main import run
for number, line in enumerate(sys.argv[1:]):
    assert run(line.split()) == 0 and "torch" not in sys.modules, line
    assert number > 1 or "ptheta.api.catalogue" not in sys.modules, line
"""
    python(code, WRITERS[0], *FITS, *WRITERS, *IMAGE_WRITERS, cwd=folder)


def test_importing_and_help_load_nothing_heavy():
    python(
        "import sys; from ptheta.cli.main import run; run(['--help']); run(['fit', '--help']); "
        "assert not {'numpy', 'torch'} & set(sys.modules)"
    )


def test_a_read_only_install_compiles_once_into_the_users_cache(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n" + "x,p\ny,q\nx,q\n" * 5)
    cache = tmp_path / "cache"
    settings = os.environ | {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    code = READ_ONLY + "from ptheta.cli.main import run; sys.exit(run(sys.argv[2:]))"
    fit = code, str(tmp_path), "fit", "rows.csv", "--model", "independent"
    first, second = (python(*fit, cwd=tmp_path, env=settings).stderr for _ in range(2))
    assert first.count("Compiling") == 1 and "Later runs skip this" in first
    assert "Compiling" not in second and "Saved" in second and any(cache.rglob("*.nbi"))


def test_with_nowhere_to_write_python_compiles_and_says_so(tmp_path):
    (tmp_path / "own.py").write_text(
        "from ptheta.core.jit import kernel\n@kernel\ndef twice(x): return 2 * x\n"
    )
    done = python(READ_ONLY + "import own; print(own.twice(4))", os.devnull, cwd=tmp_path)
    assert done.stdout == "8\n" and "NUMBA_CACHE_DIR" in done.stderr
