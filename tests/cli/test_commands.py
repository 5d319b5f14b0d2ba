import io
import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, every_model, people, table_for, visits

import ptheta
from ptheta.api.catalogue import MODELS
from ptheta.api.jobs.settings import configured_model
from ptheta.api.names import shell_name
from ptheta.cli.main import run

PTHETA = [sys.executable, "-m", "ptheta"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    people(400).to_csv(folder / "people.csv", index=False, na_rep="?")
    assert (
        run(
            [
                "fit",
                f"{folder}/people.csv",
                "-o",
                f"{folder}/model",
                "--model",
                "mixture",
                "--seed",
                "0",
            ]
        )
        == 0
    )
    return folder


@pytest.fixture
def shell(folder, capfd, monkeypatch):
    monkeypatch.chdir(folder)

    def call(line, status=0):
        capfd.readouterr()
        assert run(line.split()) == status
        return capfd.readouterr()

    return call


def frame(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_fit_needs_no_options_and_says_what_it_did(shell):
    out, err = shell("fit people.csv")
    assert (
        not out and "'email' is treated as an identifier" in err and "Saved to people.ptheta" in err
    )
    assert list(ptheta.load("people.ptheta").sample()) == list(people(1))


@every_model
def test_every_model_is_reachable(family, shell):
    ptheta.write(table_for(family, 100), "own.parquet")
    settings = " ".join(
        f"--set {name}={str(value).replace(' ', '')}"
        for name, value in QUICK.get(family.__name__, {}).items()
    )
    settings += " --target job" * family.abilities.supervised
    shell(f"fit own.parquet -o own.ptheta --model {shell_name(family.__name__)} {settings}")
    assert type(ptheta.load("own.ptheta")) is family
    assert shell("inspect own.ptheta").out.startswith(family.__name__)


@pytest.mark.parametrize("name", ["naive-bayes", "aode", "mixture"])
def test_predict_adds_pythons_classes_and_their_reasons(shell, name):
    shell(f"fit people.csv --target job --model {name} -o labels --seed 0")
    people(50, seed=1).drop(columns="job").to_csv("new.csv", index=False)
    rows, model = frame(shell("predict labels new.csv --explain").out), ptheta.load("labels")
    np.testing.assert_allclose(
        rows[["p_clerk", "p_miner", "p_none"]], model.predict_proba(people(50, 1))
    )
    assert rows["prediction"].tolist() == model.predict(people(50, 1)).tolist()
    assert {"against", "evidence_height"} <= set(rows)
    assert set(frame(shell("sample labels -n 9 --balance job").out)["job"].value_counts()) == {3}


def test_any_model_predicts_a_column_that_is_named(shell):
    clusters = frame(shell("predict model people.csv").out)["cluster"]
    assert clusters.tolist() == ptheta.load("model").predict(people(400)).tolist()
    assert "--target" in shell("predict model people.csv --explain", status=1).err
    assert "--target" in shell("fit people.csv --model aode", status=1).err
    assert "p_True" in frame(shell("predict model people.csv --target member").out)
    rows = frame(shell("predict model people.csv --target weight").out)
    assert rows["prediction"].corr(rows["weight"]) > 0.7
    out = shell("compare people.csv --target member --model aode").out
    assert "log loss" in out and "LogisticRegression" in out


def test_divergence_checks_files_and_models_for_drift(shell):
    later = people(400, seed=1)
    later.to_csv("same.csv", index=False)
    later.assign(age=later["age"] + 15).to_csv("older.csv", index=False)
    assert shell("divergence people.csv same.csv --check --seed 0").out.startswith("No difference")
    out = shell("divergence people.csv older.csv --check --seed 0", status=3).out
    assert out.splitlines()[7].split()[::2][:2] == ["age", "yes"]
    shell("fit older.csv --model independent")
    assert "Monte Carlo" in shell("divergence older.ptheta older.ptheta").out


@pytest.mark.parametrize("name", ["markov-chain", "vector-ar", "hmm", "state-space", "auto"])
def test_sequences_in_a_long_table(shell, name):
    columns = ["mood"] if name in ("markov-chain", "auto") else ["pulse", "weight"]
    table = visits(10)[["who", "day", *columns]].sample(frac=1, random_state=0)
    table.to_csv("visits.csv", index=False)
    size = "--set n_states=2 --set max_iter=20 --set tol=0" * (name in ("hmm", "state-space"))
    shell(f"fit visits.csv --sequence-by who --order-by day --model {name} {size} --seed 0")
    model, scores = ptheta.load("visits.ptheta"), frame(shell("score visits.ptheta visits.csv").out)
    assert scores["who"].tolist() == table["who"].unique().tolist()
    np.testing.assert_allclose(scores["log_prob"], model.score_samples(table))
    steps = frame(shell("score visits.ptheta visits.csv --explain").out)
    np.testing.assert_allclose(steps["log_prob"], model.score_steps(table), atol=1e-12)
    drawn = frame(shell("sample visits.ptheta -n 2 --length 3").out)
    assert list(drawn) == list(table) and drawn["day"].tolist()[:2] == ["2024-01-01", "2024-01-08"]
    assert len(frame(shell("sample visits.ptheta --prefix visits.csv --length 2").out)) == 20
    assert frame(shell("impute visits.ptheta visits.csv").out).notna().all().all()
    ahead = frame(shell("forecast visits.ptheta visits.csv --steps 2").out)
    assert list(ahead)[:4] == ["who", "day", "ahead", columns[0]] and len(ahead) == 20
    if name == "hmm":
        states = frame(shell("predict visits.ptheta visits.csv").out)["state"]
        assert (
            states.tolist() == model.predict(table).tolist()
            and "to 1" in shell("inspect visits.ptheta").out
        )
    elif name in ("vector-ar", "state-space"):
        assert len(frame(shell("predict visits.ptheta visits.csv").out)) == len(table)
    for command in "forecast", "score":
        assert "replace" in shell(f"{command} visits.ptheta visits.csv -o visits.csv", status=1).err
    assert "--given does not apply" in shell("sample visits.ptheta --given a=b", status=1).err


def test_sequences_in_text_files(shell):
    Path("genes.fasta").write_text(">a\n" + "ACGT" * 30 + "\n>b\nACNTACGT\n")
    shell("fit genes.fasta --report genes.html")
    assert shell("impute genes.ptheta genes.fasta").out.endswith(">b\nACGTACGT\n")
    assert (
        shell("sample genes.ptheta -n 1 --length 8 --no-missing --seed 0").out == ">1\nACGTACGT\n"
    )
    assert frame(shell("score genes.ptheta genes.fasta").out)["steps"].tolist() == [120, 8]
    Path("tags.txt").write_text("dogs\tN\nbark\tV\n\ncats\tN\nnap\tV\n")
    Path("words.txt").write_text("cats bark\n\nowls nap\n")
    shell("fit tags.txt --model hmm --target tag")
    tagged = frame(shell("predict tags.ptheta words.txt").out)
    assert tagged["state"].tolist() == ["N", "V"] * 2 and tagged["sequence"].tolist() == [
        1,
        1,
        3,
        3,
    ]
    shell("fit words.txt --model markov-chain")
    shell("sample words.ptheta -n 4 --length 2 -o more.txt")
    assert [len(line.split()) for line in Path("more.txt").read_text().splitlines()] == [2] * 4
    assert "--sequences" in shell("fit words.txt --model independent").err
    assert "bits/step" in shell("compare genes.fasta").out
    assert "model of table" in shell("forecast model people.csv", status=1).err


def test_a_blank_row_in_a_series_is_a_step(shell):
    Path("series.csv").write_text("a,b\n1.5,2.5\n,\n2.5,1.5\n3.5,0.25\n1.25,2.75\n,\n")
    shell("fit series.csv --model vector-ar")
    assert ptheta.load("series.ptheta").lengths_[0] == 5


@pytest.mark.parametrize("source", ["texts", "texts.txt --model lda", "texts.csv --text body"])
def test_topics(shell, source):
    texts = ["Ants and bees build nests.", "Cod, eels and herring swim."] * 6
    Path("texts").mkdir(exist_ok=True)
    for at, text in enumerate(texts):
        Path(f"texts/{at:02}.txt").write_text(text)
    Path("texts.txt").write_text("\n".join(texts))
    pd.DataFrame({"key": range(12), "body": texts}).to_csv("texts.csv", index=False)
    Path("stop.txt").write_text("and build")
    shell(f"fit {source} --set n_topics=2 --stop-words stop.txt --seed 0 -o lda --report lda.html")
    given = source.removesuffix(" --model lda")
    found = frame(shell(f"topics lda {given}").out)["topic"]
    assert found.tolist() == [found[0], 1 - found[0]] * 6
    assert set(frame(shell("topics lda -n 3").out)["words"][found[0]].split()) == {
        "ants",
        "bees",
        "nests",
    }
    assert frame(shell(f"score lda {given}").out)["log_prob"].between(-8, -3).all()
    assert len(shell("sample lda -n 2 --length 4 --given topic=1").out.split()) == 8
    assert "herring" in shell("inspect lda").out and "herring" in Path("lda.html").read_text()
    shell(f"compare {source} --stop-words stop.txt -o best")
    assert "build" not in ptheta.load("best").vocabulary_
    assert "for tables or sequences" in shell("impute lda texts.txt", status=1).err


def test_documents_are_read_as_the_model_reads_them(shell):
    tokens = [["Apple", "C++"], ["NASA", "B2B"]] * 20
    model = ptheta.LDA(2, random_state=0).fit(tokens)
    model.save("tokens.ptheta")
    Path("tokens.txt").write_text("".join(" ".join(own) + "\n" for own in tokens))
    assert "Mean coherence -0.333" in shell("evaluate tokens.txt tokens.ptheta").out
    assert "--weights" in shell("compare tokens.txt --model lda --weights w", status=1).err


def test_grammars(shell):
    Path("toy.pcfg").write_text("S -> S S [0.4] | 'x' [0.6]\n")
    Path("lines.txt").write_text("x x\ny\nx x x\n")
    shell("fit toy.pcfg")
    out, err = shell("parse toy.ptheta lines.txt")
    assert out.splitlines()[:2] == ["(S (S x) (S x))", ""] and "1 of 3" in err
    assert frame(shell("parse toy.ptheta lines.txt -k 5").out)["sentence"].tolist() == [1, 2, 3, 3]
    assert frame(shell("score toy.ptheta lines.txt").out)["log_prob"][1] == -np.inf
    assert shell("inspect toy.ptheta --grammar").out == "S -> 'x' [0.6]\nS -> S S [0.4]\n"
    shell("sample toy.ptheta -n 40 --trees --length 9 -o trees.txt")
    shell("sample toy.ptheta -n 40 --length 9 -o plain.txt")
    shell("fit trees.txt --model pcfg")
    shell("fit plain.txt --grammar toy.pcfg")
    assert (
        "S -> S S" in shell("inspect trees.ptheta").out
        and "2 rules" in shell("inspect plain.ptheta").out
    )
    Path("bad.mrg").write_text("(S x)\n(S (A x)\n")
    assert "bad.mrg, line 2" in shell("fit bad.mrg", status=1).err
    Path("headed.mrg").write_text("Copyright\n1995\n(S x)\n")
    assert "headed.mrg, line 1" in shell("fit headed.mrg", status=1).err
    assert "k must be" in shell("parse toy.ptheta lines.txt -k 0", status=1).err
    people(3).to_parquet("other.parquet")
    assert "both CSV and Parquet" in shell("fit . --text body", status=1).err


def test_sample_obeys_conditions_and_seeds(shell):
    line = "sample model -n 200 --seed 1 --given job=clerk,miner"
    line += " --given age=30..40 --given member=true --given joined=2021-01-01.."
    out = shell(line).out
    rows = frame(out)
    assert len(rows) == 200 and set(rows["job"]) == {"clerk", "miner"} and rows["member"].all()
    assert rows["age"].between(30, 40).all() and rows["joined"].min() >= "2021-01-01"
    assert shell(line).out == out


def test_sample_beside_the_rows_of_a_file(shell):
    people(5)[["age", "job"]].to_csv("given.csv", index=False)
    assert frame(shell("sample model --given-rows given.csv").out)[["age", "job"]].equals(
        pd.read_csv("given.csv")
    )


def test_score_adds_a_column_with_pythons_scores(shell):
    expected = ptheta.load("model").score_samples(people(400))
    np.testing.assert_allclose(frame(shell("score model people.csv").out)["log_prob"], expected)
    shell("score model people.csv -o scores.parquet")
    np.testing.assert_allclose(pd.read_parquet("scores.parquet")["log_prob"], expected)


def test_impute_keeps_given_cells_letter_for_letter(shell):
    rows = people(30).astype(str).mask(people(30).isna())
    rows = rows.assign(height="170.50", note="007", member="TRUE")
    rows = rows.mask(
        np.random.default_rng(0).random(rows.shape) < 0.2 * ~rows.columns.isin(["email", "note"])
    )
    rows.to_csv("gaps.csv", index=False)
    filled = frame(shell("impute model gaps.csv").out, dtype=str)
    assert filled.notna().all().all() and filled["age"].str.isdigit().all()
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows)


def test_types_and_weights(shell):
    pd.DataFrame({"code": [1, 2], "w": [30, 10]}).to_csv("weighted.csv", index=False)
    shell(
        "fit weighted.csv -o w.ptheta --model independent --type code=categorical --weights w "
        "--set smoothing=0"
    )
    model = ptheta.load("w.ptheta")
    assert model.schema_.kinds == {"code": "categorical"}
    assert np.exp(model.score_samples({"code": [2]})) == pytest.approx([0.25])


def test_an_array_goes_through_the_shell(shell):
    np.save("array.npy", np.random.default_rng(0).normal(size=(50, 2)))
    shell("fit array.npy --model gaussian-mixture")
    shell("sample array.ptheta -n 4 --given 0=1.5 -o drawn.csv")
    assert frame(shell("score array.ptheta drawn.csv").out)["0"].tolist() == [1.5] * 4


def test_models_and_the_demo(shell):
    assert all(shell_name(family.__name__) in shell("models").out for family in MODELS)
    out = shell("demo").out
    assert "Gentoo" in out and "Horst" in out
    assert "resembles the real data" in Path("penguins.html").read_text()


def test_score_explains_which_cell_is_odd(shell):
    people(3).assign(height=[170, 170, 400]).to_csv("odd.csv", index=False)
    rows = frame(shell("score model odd.csv --explain").out)
    assert rows["oddest"][2] == "height" and rows["surprise_height"][2] > 20


def test_compare_evaluate_and_the_report(shell):
    out = shell(
        "compare people.csv --model independent --model mixture --seed 0 -o best.ptheta"
    ).out
    assert out.index("Mixture") < out.index("Independent")
    people(400, seed=1).to_csv("fresh.csv", index=False)
    out = shell(
        "evaluate people.csv people.csv --holdout fresh.csv --target job --report copy.html"
    ).out
    assert out.startswith("The synthetic data copies") and "target_accuracy" in out
    assert "copies its training data" in Path("copy.html").read_text()
    assert "resembles" in shell("evaluate people.csv model --seed 0").out
    people(100).to_csv("few.csv", index=False)
    shell("fit few.csv --report few.html --seed 0")
    page = Path("few.html").read_text()
    assert "Models compared" in page and "least likely" in page and "example.org" not in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit empty.csv", "empty.csv is empty"),
        ("fit header.csv", "header.csv has no rows"),
        ("fit infinite.csv", "'x' holds infinity in row 2"),
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit people.csv -o kept.csv", "-o names the model file"),
        ("evaluate people.csv model -o kept.csv", "is an HTML page"),
        ("sample model --given-rows kept.csv -o kept.csv", "would replace kept.csv"),
        ("sample model -o model", "would replace model"),
        ("evaluate people.ptheta people.csv", "starts from data"),
        ("fit people.csv --model pcfg", "--text"),
        ("average people.csv", "takes pictures"),
        ("compare people.csv --model hmm,mixture", "sequences and table"),
        ("sample model --given height=true", "needs a finite number"),
        ("fit people.csv -o nowhere/model", "no folder nowhere"),
        ("fit people.csv --model mixtrue", "Did you mean 'mixture'"),
        ("fit people.csv --type aeg=real", "Did you mean 'age'"),
        ("fit people.csv --model mixture --set size=3", "no setting 'size'"),
        ("score model infinite.csv -o kept.csv", "no column 'job'"),
        ("score people.csv model -o kept.csv", "the model comes first"),
        ("sample model --given job=Clerk -o kept.csv", "Did you mean 'clerk'"),
        ("sample model --given job", "column=value"),
        ("sample model --given age=30.. --given age=..40", "range of 'age' once"),
        ("sample model --given pay=1,500", "one number or a list"),
        ("fit people.csv --model mixture --order-by age", "--order-by does not apply to a table"),
        ("compare people.csv --model mixture --stop-words kept.csv", "--stop-words does not apply"),
        ("sample model -n -1", "at least 0"),
        ("sample model -o rows.xlsx", "read, not written"),
    ],
)
def test_a_failure_is_one_line_and_damages_nothing(shell, folder, line, message):
    for name, text in {
        "empty": "",
        "header": "x,y\n",
        "infinite": "x\n1\ninf\n",
        "kept": "old",
    }.items():
        (folder / f"{name}.csv").write_text(text)
    out, err = shell(line, status=1)
    assert not out and err.count("\n") == 1 and message in err
    assert (folder / "kept.csv").read_text() == "old"


def test_a_wrong_option_is_one_line(shell):
    err = shell("sample model --row 3", status=2).err
    assert err.count("\n") == 1 and "ptheta sample --help" in err


@pytest.mark.parametrize(
    "command", [["sample", "model", "-n", "5000"], ["fit", "people.csv", "--model", "independent"]]
)
def test_a_write_that_runs_out_of_room_keeps_the_old_file(folder, tmp_path, command):
    target = tmp_path / ("out.csv" if command[0] == "sample" else "out.ptheta")
    target.write_text("old")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    subprocess.run(
        [*PTHETA, *command, "-o", target.with_stem("warm")],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    done = subprocess.run(
        [*PTHETA, *command, "-o", target],
        cwd=folder,
        preexec_fn=little_room,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith(
        f"ptheta: Cannot write {target}"
    )
    assert target.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_closed_pipe_is_quiet(folder):
    process = subprocess.Popen(
        [*PTHETA, "sample", "model", "-n", "50000"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stdout.readline().startswith(b"email,job")
    process.stdout.close()
    assert all(line.startswith(b"Compiling") for line in process.stderr)
    assert process.wait() == 0


def test_a_terminal_shows_progress(folder):
    ours, theirs = pty.openpty()
    command = [*PTHETA, "fit", "people.csv", "-o", "bars", "--model", "mixture"]
    process = subprocess.Popen(
        command, cwd=folder, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    shown = b""
    while b"Saved" not in shown and b"Error" not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0 and b"Trying sizes" in shown


def test_the_model_settles_what_a_short_file_leaves_open(shell):
    lands, versions = ["NA", "US", "DE", "FR"] * 9, ["3.1", "3.10", "3.9"] * 12
    days = [f"{1 + day % 28:02}/03/2023" for day in range(36)]
    pd.DataFrame({"land": lands, "version": versions, "day": days}).to_csv("long.csv", index=False)
    shell("fit long.csv --model independent --type version=categorical")
    Path("short.csv").write_text("land,version,day,note\nNA,3.10,04/03/2023,N/A\n")
    assert (
        shell(
            "sample long.ptheta --given land=NA --given version=3.10 --given day=04/03/2023"
        ).out.count("NA,3.10,04/03/2023")
        == 10
    )
    assert shell("impute long.ptheta short.csv").out == Path("short.csv").read_text()
    scored = shell("score long.ptheta short.csv").out.splitlines()[1]
    assert scored.startswith("NA,3.10,04/03/2023,N/A,") and -8 < float(scored.split(",")[-1]) < -5


def test_settings_take_the_shells_spellings():
    assert configured_model("gan", ["context=sex, age"]).context == ["sex", "age"]
    assert configured_model("boltzmann-machine", ["lateral=true"]).lateral is True
