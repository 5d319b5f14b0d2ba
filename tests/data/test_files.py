import csv
import datetime as dt
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import people
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ptheta
from ptheta.data import delimited
from ptheta.data.documents.files import read_corpus
from ptheta.data.parts import files

CLEAN = "name,size,day,ok\nann,1.5,2024-01-31,true\nbo,?,2024-02-01,false\ncy,1200.25,,true\n"


@pytest.fixture
def read_text(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return ptheta.read(tmp_path / "table.csv", **options)

    return read


@pytest.mark.parametrize(
    "ending", ["csv", "tsv", "csv.gz", "tsv.gz", "jsonl", "jsonl.gz", "parquet"]
)
def test_round_trips(ending, tmp_path):
    rows = people(60)
    ptheta.write(rows, tmp_path / f"rows.{ending}")
    pd.testing.assert_frame_equal(
        ptheta.read(tmp_path / f"rows.{ending}"), rows, check_dtype=False, check_exact=True
    )


def test_npy_round_trips_and_refuses_text_and_pickles(tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    ptheta.write(array, tmp_path / "a.npy")
    np.testing.assert_array_equal(ptheta.read(tmp_path / "a.npy"), array, strict=True)
    with pytest.raises(ptheta.PthetaError, match="only numbers"):
        ptheta.write(people(3), tmp_path / "a.npy")
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(ptheta.PthetaError, match="Cannot read"):
        ptheta.read(tmp_path / "objects.npy")


def test_a_workbook_reads_like_the_csv(read_text, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (
        ["A title"],
        [],
        ["name", "size", "day", "ok"],
        ["ann", 1.5, dt.date(2024, 1, 31), True],
        ["bo", "?", dt.date(2024, 2, 1), False],
        ["cy", 1200.25, None, True],
    ):
        workbook.active.append(row)
    workbook.save(tmp_path / "table.xlsx")
    pd.testing.assert_frame_equal(ptheta.read(tmp_path / "table.xlsx"), read_text(CLEAN))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("?", "N/A").replace("true", "TRUE"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
        CLEAN.replace("2024-01-31", '"Jan 31, 2024"').replace("2024-02-01", ' "Feb 1, 2024"'),
        "Survey, 2024\n\n" + CLEAN,
        "Survey,,,\n" + CLEAN,
        CLEAN.rstrip(),
        CLEAN + ",,,\n , ,,\n\n",
        CLEAN.replace(",", "|"),
        "Survey, 2024\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Ann\'s "survey"\nby me; for you\n\n' + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("2024-01-31", "31.01.24").replace("2024-02-01", "01.02.24"),
    ],
)
def test_files_as_people_save_them(read_text, text):
    expected = read_text(CLEAN)
    assert [kind.kind for kind in expected.dtypes] == ["O", "f", "M", "b"]
    pd.testing.assert_frame_equal(read_text(text), expected)


def test_what_only_looks_like_a_gap_a_number_or_a_truth_value_stays_text(read_text):
    rows = read_text(
        "land,zip,vote,tax\nNA,01234,y,None\nDE,99999,n,Low\nFR,00001,y,Low\nUS,12345,?,NA\n"
    )
    assert rows.iloc[0].tolist() == ["NA", "01234", "y", "None"] and rows.iloc[3, 2:].isna().all()


def test_a_file_without_a_header_loses_no_row(read_text):
    assert read_text("1.5,2\n3,4\n").to_numpy().tolist() == [[1.5, 2], [3, 4]]


def test_a_single_column_keeps_its_gaps(read_text):
    assert read_text("x\n1\n\n3\n")["x"].isna().tolist() == [False, True, False]


def test_another_encoding_is_named_and_can_be_given(read_text):
    for encoding in "cp1252", "utf-16":
        with pytest.raises(ptheta.PthetaError, match=r"not utf-8.*--encoding"):
            read_text("town,n\nZürich,1\n", encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n3\n5,6\n", "row 2: 1 cells under a header of 2"),
        ("a,b\n1,2\n3,4,5\n", "row 2: 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "row 1: 3 cells"),
        ('a,b\n1,"x\n2,y\n', "never closed"),
        ("a,b\n" + "1,2\n" * 50 + "1,2,3,4,5,6\n", "row 51: 6 cells"),
        ("a, m;b, m\n1,5;2,5\n2,3;3,5\n", "Both ',' and ';' could separate"),
        ("a\tb\n1.234\t2,5\n2.345\t3,5\n", "could mark decimals or thousands"),
        pytest.param("1," * 100_000 + "1", "a row of 100,001 cells", id="too wide"),
        ("a,a\n1,2\n", "two columns named 'a'"),
    ],
)
def test_broken_files_name_the_cause(read_text, text, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        read_text(text)


@pytest.mark.parametrize("ending", ["csv.gz", "parquet", "jsonl", "npy", "xlsx", "docx"])
def test_a_file_that_is_not_what_its_name_says(ending, tmp_path):
    for path in tmp_path / f"absent.{ending}", tmp_path / f"wrong.{ending}":
        (tmp_path / f"wrong.{ending}").write_text("a,b\n1,2\n")
        with pytest.raises(ptheta.PthetaError, match=path.name):
            ptheta.read(path)


def test_formulas_are_written_as_text(tmp_path):
    ptheta.write(
        pd.DataFrame({"=name": ["=1+1", "@sum", "-x", "-", "plain"], "n": -1}), tmp_path / "out.csv"
    )
    assert (
        tmp_path / "out.csv"
    ).read_text() == "'=name,n\n'=1+1,-1\n'@sum,-1\n'-x,-1\n-,-1\nplain,-1\n"


TEXTS = st.one_of(
    st.text("ab1=+-@'\",;|?.\n\r\t N/A中\xa0\x1f\ufeff<>&", min_size=1, max_size=6),
    st.sampled_from(["NA", "null", "1 ", "007", "'NA", "-1", "=1+1", "Total"]),
)


@settings(max_examples=60)
@given(st.data(), st.lists(TEXTS, min_size=1, max_size=3, unique=True), st.sampled_from("ct"))
def test_any_text_reads_back_unchanged(tmp_path_factory, data, names, letter):
    path = tmp_path_factory.getbasetemp() / f"text.{letter}sv"
    row = st.lists(st.none() | TEXTS, min_size=len(names), max_size=len(names))
    rows = [["word"] * len(names), ["word"] * len(names), *data.draw(st.lists(row, max_size=5))]
    assume("Total" not in rows[-1])
    ptheta.write(pd.DataFrame(rows, columns=names), path)
    back = ptheta.read(path)
    assert list(back) == names and back.to_numpy(object, na_value=None).tolist() == rows
    for line in csv.reader(io.StringIO(path.read_bytes().decode()), delimiter=",\t"[letter == "t"]):
        assert not any(re.match(r"[=@]|[-+].*[a-df-z(]", cell) for cell in line)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "city;pay\nKöln;1234,5\nRome;980,75\n",
            {"city": ["Köln", "Rome"], "pay": [1234.5, 980.75]},
        ),
        ("a;b\n1.234;2,5\n2.345;3,5\n", {"a": [1234, 2345], "b": [2.5, 3.5]}),
        ("a;b\n1.234;2.5\n", {"a": [1.234], "b": [2.5]}),
        ("a;b\n1,5;2,5\n2,25;3,5\n", {"a": [1.5, 2.25], "b": [2.5, 3.5]}),
        ("a;b\n\u22121;0x1F\n2;0x2\n", {"a": [-1, 2], "b": ["0x1F", "0x2"]}),
        ("a\n1,5\n2,25\n", {"a": [1.5, 2.25]}),
        ("a,\n1,2\n3,4\n", {"a": [1, 3], "Unnamed: 1": [2, 4]}),
        ("phone,n\n+4912345678,1\n", {"phone": ["+4912345678"], "n": [1]}),
    ],
)
def test_commas_points_and_headers(read_text, text, expected):
    assert read_text(text).to_dict("list") == expected


def test_points_that_may_mark_thousands_are_refused(read_text):
    with pytest.raises(ptheta.PthetaError, match=r"'7\.730' could mark decimals or thousands"):
        read_text("g;pay\na;7.730\nb;848\n")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_zones_durations_numeric_names_and_a_named_index_survive(ending, tmp_path):
    moments = pd.date_range("2024-03-30 10:00", periods=3, tz="Europe/Berlin")
    rows = pd.DataFrame(
        {"2": moments, "1": pd.to_timedelta([90, None, 2], unit="min")},
        pd.Index([7, 8, 9], name="5"),
    )
    ptheta.write(rows, tmp_path / f"rows.{ending}")
    back = ptheta.read(tmp_path / f"rows.{ending}")
    assert back["5"].tolist() == [7, 8, 9] and back["2"].tolist() == moments.tolist()
    assert back["1"].tolist() == rows["1"].tolist()


SALES = "town,n,price\n" + "".join(f"t{i % 3},{10 + i % 7},{1 + i % 4}.5\n" for i in range(40))


@pytest.fixture(params=["whole", "in parts", "workbook"])
def read_any_way(request, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PART_BYTES", 100)

    def read(text):
        if request.param == "workbook":
            workbook = openpyxl.Workbook()
            for row in csv.reader(io.StringIO(text)):
                workbook.active.append(row)
            workbook.save(tmp_path / "table.xlsx")
            return ptheta.read(tmp_path / "table.xlsx")
        (path := tmp_path / "table.csv").write_text(text)
        return ptheta.read(path) if request.param == "whole" else ptheta.scan(path).collect()

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SALES + "Total,515,\n", "last row .* holds totals: 'Total', '515'"),
        (SALES + "Gesamt,515,120.0\n,,\n", "holds totals"),
        (SALES + ",515,3.0\n", "holds totals"),
        (SALES.replace("\n", "\n,pieces,EUR\n", 1), "row 1: 'pieces', 'EUR' .* row of units"),
        (SALES.replace("\n", "\n,,EUR\n", 1), "row of units"),
        ("Place,Sales,\n" + SALES, "second row of names"),
        ("Who,,What\na,b,c\n" + "x,y,z\nu,v,w\n" * 9, "second row of names"),
    ],
)
def test_rows_that_are_not_data_are_refused(read_any_way, text, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        read_any_way(text)


@pytest.mark.parametrize(
    "text",
    [
        SALES + "t0,514,119.0\n",
        SALES.replace("t1", "Total") + "Total,3,1.5\n",
        "a,b\n" + "".join(f"x,{2**i}\n" for i in (0, *range(20))),
        ",a,b\n" + "".join(f"r{i},x,y\n" for i in range(20)),
    ],
)
def test_rows_that_only_resemble_them_are_read(read_any_way, text):
    assert len(read_any_way(text)) == text.count("\n") - 1


def test_threads_read_the_same_and_name_the_same_row(read_text, monkeypatch):
    expected = read_text(SALES)
    monkeypatch.setattr(delimited, "_BYTES_FOR_THREADS", 0)
    for text in SALES, SALES.replace("\n", "\n  \n", 1):
        pd.testing.assert_frame_equal(read_text(text), expected)
    with pytest.raises(ptheta.PthetaError, match="row 41: 2 cells"):
        read_text(SALES + "1,2\n")


@pytest.mark.filterwarnings("error")
def test_a_workbooks_notes_and_hidden_sheets_are_passed_over(tmp_path, caplog):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    for name in "old", "new":
        sheet = workbook.create_sheet(name)
        sheet.append(["a", "b"])
        sheet.append([name, 1])
    workbook["old"].sheet_state = "hidden"
    workbook.save(tmp_path / "table.xlsx")
    assert ptheta.read(tmp_path / "table.xlsx")["a"].tolist() == ["new"]
    assert "Only 'new' is read" in caplog.text


def test_another_order_and_case_of_columns_scores_and_fills_alike(read_text):
    rows = read_text(SALES + "t1,,2.5\n,11,\n")
    model = ptheta.Mixture(2, random_state=0).fit(rows)
    other = rows.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}")
    other = read_text(other.to_csv(index=False, sep=";", decimal=",", na_rep="N/A"))
    np.testing.assert_array_equal(model.score_samples(other), model.score_samples(rows))
    assert model.impute(other).iloc[:, ::-1].values.tolist() == model.impute(rows).values.tolist()


def test_blank_lines_are_not_documents(tmp_path):
    (tmp_path / "lines.txt").write_text("cats sleep\r\n \r\ndogs bark\r\n\r\n")
    assert list(read_corpus(tmp_path / "lines.txt").ids) == [0, 2]


def test_writing_into_the_folder_that_is_being_read_is_refused(tmp_path):
    (folder := tmp_path / "sales").mkdir()
    (folder / "a.csv").write_text(SALES)
    with pytest.raises(ptheta.PthetaError, match="would become data"):
        ptheta.write(ptheta.scan(folder), folder / "b.csv")
    ptheta.write(ptheta.scan(folder / "a.csv"), folder / "b.csv")
    assert (folder / "b.csv").read_text() == SALES
