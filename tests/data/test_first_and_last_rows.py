"""Which rows of a file are data, and which rare cells a model keeps."""

import numpy as np
import pandas as pd
import pytest

import ptheta


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return ptheta.read(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("first", "other"),
    [
        ("5.1,,1.4", "4.9,3.0,1.5"),
        ("5.1,NA,1.4", "4.9,3.0,1.5"),
        ("0,3", "4,1"),
        ("2001,2500", "2002,2400"),
        ("5.1,3.5,setosa", "4.9,3.0,setosa"),
        ("Ann Lee,ann@example.org,34", "Bo Li,bo@example.org,51"),
    ],
)
def test_a_first_row_of_data_is_kept(tmp_path, first, other):
    assert len(read(tmp_path, f"{first}\n" + f"{other}\n" * 9)) == 10


@pytest.mark.parametrize("names", ["place,2001,2002", ",0.5,1.0", "1990,2000,2020", "0,1,2"])
def test_numbers_may_be_names(tmp_path, names):
    start = "7" if names[0].isdigit() else "Oslo"
    assert len(read(tmp_path, f"{names}\n" + f"{start},4,5\n" * 9)) == 9


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [f"otu{at}" for at in range(60)], "taxon": "B;F;C;L"},
        {"id": [f"otu{at}" for at in range(60)], "path": "a|b|c|d|e"},
        {"x": [1, 1, 1, 1, 1, 5]},
        {"a": ["<0.1", *"23456"], "b": ["<0.1", *"23456"], "site": "north"},
        {"firm": ["Eni", "Shell", "Total"], "land": ["IT", "GB", "FR"], "rank": [3, 1, 2]},
    ],
)
def test_clean_files_are_read_whole(tmp_path, columns):
    frame = pd.DataFrame(columns)
    found = read(tmp_path, frame.to_csv(index=False))
    assert list(found) == list(frame) and len(found) == len(frame)


def test_names_that_look_like_cells_are_written_as_names(tmp_path):
    frame = pd.DataFrame({'a"': ['a"', "b", "b"], "5.5": [1.5, 2.5, 3.5]})
    ptheta.write(frame, tmp_path / "table.csv")
    assert ptheta.read(tmp_path / "table.csv").to_dict("list") == frame.to_dict("list")


def test_totals_beside_other_text_are_refused(tmp_path):
    rows = "".join(f"shop {at},north,{at}\n" for at in range(60))
    with pytest.raises(ptheta.PthetaError, match="holds totals"):
        read(tmp_path, f"shop,area,sales\n{rows}Total,All,1770\n")


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("reach", "+33 6 12 34 56 78"),
        ("reach", "07700 900123"),
        ("reach", "+4915112345678"),
        ("reach", " 555-123-4567"),
        ("phone", "5551234567"),
        ("notes", "Ann Lee tested positive on Monday"),
        ("patient_name", "Ann Lee"),
    ],
)
def test_a_rare_personal_cell_among_few_levels_is_forgotten(tmp_path, name, secret):
    ptheta.Independent().fit({name: ["none", "later"] * 150 + [secret]}).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert secret.strip().encode() not in content and b"later" in content


def test_half_precision_samples_are_finite():
    rows = np.exp(np.random.default_rng(0).normal(8, 1.2, (300, 1))).clip(0, 65000)
    model = ptheta.Independent().fit(rows.astype(np.float16))
    assert np.isfinite(model.sample(10_000, random_state=0)).all()


def test_a_spread_too_small_to_square_is_refused():
    with pytest.raises(ptheta.PthetaError, match="varies by less than"):
        ptheta.GaussianMixture(2).fit(np.random.default_rng(0).normal(size=(50, 2)) * 1e-165)
