"""Tests of numeric columns: decimal marks, missing-value codes, value labels and formulas."""

import math
import random

import openpyxl
import pandas as pd
import pyreadstat
import pytest

import cookietheft
from cookietheft.errors import UserError
from tests.support.factories import make_sentence, write_files
from tests.support.studies import Study, run_command

SCORES = [str(score) for score in range(18, 30)]


def make_speech_table(cells, name="moca"):
    rows = [(("HC", "AD")[row % 2], cell, make_sentence(row)) for row, cell in enumerate(cells)]
    return pd.DataFrame(rows, columns=["label", name, "text"])


def read_column_values(tmp_path, cells, name="moca", separator=",", role="target", **options):
    make_speech_table(cells, name).to_csv(tmp_path / "t.csv", index=False, sep=separator)
    table = cookietheft.read_corpus(tmp_path / "t.csv", **{role: name}, **options)
    return table["label" if role == "target" else f"covariate {name}"].dropna().tolist()


parametrize_role = pytest.mark.parametrize("role", ["target", "covariates"])


@parametrize_role
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,025", "975.5", "1,200"], [1025, 975.5, 1200]),
        (["1,025", "0,975", "1,2"], [1.025, 0.975, 1.2]),
        (["1.025", "975,5", "1.200,5"], [1025, 975.5, 1200.5]),
        (["1.025", "2.310", "3"], [1.025, 2.31, 3]),
        (["1 025", "975", "1'200"], [1025, 975, 1200]),
        (["−1,5", "2.5", "1e1"], [-1.5, 2.5, 10]),
        (["7", "ND", "n/a", "N.D.", "not done", "--", "9"], [7, 9]),
    ],
)
def test_parse_column_infers_decimal_mark(tmp_path, role, cells, expected):
    assert read_column_values(tmp_path, cells, "score", role=role) == expected


@parametrize_role
@pytest.mark.parametrize(
    ("cells", "separator"), [(["1,025", "975"], ","), (["1.025", "975"], ","), (["1.025", "2.310"], ";")]
)
def test_parse_column_rejects_ambiguous_decimal_mark(tmp_path, role, cells, separator):
    with pytest.raises(UserError, match="pass --decimal point if"):
        read_column_values(tmp_path, cells, "score", separator, role)
    decimal_mark = "point" if "," in cells[0] else "comma"
    assert read_column_values(tmp_path, cells, "score", separator, role, decimal=decimal_mark)[0] == 1025


@pytest.mark.parametrize("seed", range(20))
def test_parse_column_round_trips_any_locale(tmp_path, seed):
    rng = random.Random(seed)
    values = [round(rng.uniform(500, 5000), 2) for _ in range(12)]
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    assert read_column_values(tmp_path, [f"{value:,.2f}".translate(marks) for value in values], "score") == values


@parametrize_role
@pytest.mark.parametrize("name", ["moca", "score"])
@pytest.mark.parametrize("code", ["999", "88", "-99", "-4"])
def test_outlier_requires_is_missing_or_is_real(tmp_path, role, name, code):
    cells = SCORES + [code] * 5
    with pytest.raises(UserError, match=f"--is-missing '{name}={code}'"):
        read_column_values(tmp_path, cells, name, role=role)
    assert read_column_values(tmp_path, cells, name, role=role, is_missing=code) == list(range(18, 30))
    assert read_column_values(tmp_path, cells, name, role=role, is_real=f"{name}={code}")[-1] == int(code)


def test_outlier_check_enforces_moca_range_and_accepts_skewed_scores(tmp_path):
    with pytest.raises(UserError, match="moca=32"):
        read_column_values(tmp_path, [*SCORES, "32"])
    assert len(read_column_values(tmp_path, [*map(str, range(40, 140, 10)), "300", "210"], "trails")) == 12


def test_is_missing_without_column_keeps_plausible_age(tmp_path):
    make_speech_table([*SCORES, "88"]).assign(age=88, mmse=[99] + [20] * 12).to_csv(tmp_path / "t.csv", index=False)
    assert cookietheft.read_corpus(tmp_path / "t.csv", target="moca", is_missing="88")["age"].tolist() == [88] * 12
    assert len(cookietheft.read_corpus(tmp_path / "t.csv", target="mmse", is_missing="99")) == 12


@pytest.mark.pipeline
def test_add_accepts_is_missing_in_study(tmp_path):
    make_speech_table([*SCORES, "999"]).to_csv(tmp_path / "t.csv", index=False)
    study = Study.create(tmp_path / "s", None, "--corpus", tmp_path / "t.csv", "--methods", "tfidf")
    assert "--is-missing 'moca=999'" in study("cookietheft", "add", "--covariates", "moca", expect_success=False)
    study("cookietheft", "add", "--covariates", "moca", "--is-missing", "moca=999")
    study("cookietheft", "run", "parse")
    assert pd.read_parquet(study.root / "data/transcripts/t.parquet")["covariate moca"].max() == 29
    assert "invalid value 'x': expected a number" in run_command(
        "cookietheft", "check", "--corpus", tmp_path / "t.csv", "--is-real", "x", expect_success=False
    )


def test_target_prefers_table_to_header(tmp_path):
    write_files(tmp_path, {f"c/p{n}.txt": f"Score: 5\n\n{make_sentence(n)}." for n in range(4)})
    write_files(tmp_path, {"l.csv": "file,score\np0,10\np1,11\np2,\np3,ND\n"})
    table = cookietheft.read_corpus(tmp_path / "c", labels=tmp_path / "l.csv", target="score")
    assert table["label"].tolist() == [10, 11, 5]


@pytest.mark.parametrize("name", ["moca", "mmse"])
def test_target_uses_stored_value_of_labelled_score(tmp_path, name):
    labels = {name: {30: "Highest score", 99: "Not done"}, "site": {1: "Leeds", 2: "York"}}
    rows = make_speech_table([28.0, 29.0, 30.0, 99.0], name).assign(site=[1, 1, 2, 2])
    pyreadstat.write_sav(rows, tmp_path / "t.sav", variable_value_labels=labels)
    table = cookietheft.read_corpus(tmp_path / "t.sav", target=name, covariates="site")
    assert table["label"].tolist() == [28, 29, 30] and table["covariate site"].tolist() == ["leeds", "leeds", "york"]


def test_uncomputed_formula_is_rejected_only_in_used_column(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [list(make_speech_table([])), *make_speech_table([20, "=10+11", 22]).to_numpy().tolist()]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="'moca' has a formula with no stored result in row 3"):
        cookietheft.read_corpus(tmp_path / "t.xlsx", target="moca")
    assert math.isnan(cookietheft.read_corpus(tmp_path / "t.xlsx")["mmse"][0])


def test_leakage_check_detects_word_when_median_is_maximum(tmp_path):
    rows = make_speech_table([30] * 25 + list(range(10, 25)))
    rows["text"] += [" impaired" * (score < 30) for score in rows["moca"]]
    rows.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="'impaired' alone separates"):
        cookietheft.read_corpus(tmp_path / "t.csv", target="moca")


def test_decimal_mark_is_not_inferred_from_one_inconsistent_cell(tmp_path):
    cells = ["1,025", "975", "1,100", "880", "870,5"]
    with pytest.raises(UserError, match="--decimal"):
        read_column_values(tmp_path, cells, "volume")
    assert read_column_values(tmp_path, cells, "volume", decimal="point") == [1025, 975, 1100, 880, 870.5]


def test_decimal_option_does_not_affect_numeric_xlsx_cells(tmp_path):
    make_speech_table(values := [1.025, 1.175, 2, 3], "volume").to_excel(tmp_path / "t.xlsx", index=False)
    assert cookietheft.read_corpus(tmp_path / "t.xlsx", target="volume", decimal="comma")["label"].tolist() == values


@pytest.mark.parametrize("codes", [[88, 95, 96, 97, 98, 99], [-1, -4, -9]])
def test_outlier_check_detects_multiple_missing_codes(tmp_path, codes):
    with pytest.raises(UserError, match="--is-missing"):
        read_column_values(tmp_path, [*range(22), *codes], "naming")


def test_value_with_missing_label_is_missing(tmp_path):
    labels = {"moca": {0: "Not tested", 8: "Refused"}}
    pyreadstat.write_sav(make_speech_table([20.0, 0.0, 8.0, 22.0]), tmp_path / "t.sav", variable_value_labels=labels)
    assert cookietheft.read_corpus(tmp_path / "t.sav", target="moca")["label"].tolist() == [20, 22]
