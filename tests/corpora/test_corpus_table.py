"""Tests of writing and reloading the corpus table, of `--where`, and of joining an export to the label table."""

import json
import random

import pandas as pd
import pytest

import cookietheft
from benchmarks.accuracy import guards
from cookietheft.corpora.metadata.metadata_export import build_corpus_table, write_corpus_table
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from tests.support.cohorts import REPEAT_VISIT_TEMPLATES, make_cohort, write_class_directories
from tests.support.factories import load_corpus, make_sentence, make_xlsx, write_files
from tests.support.studies import Study, run_command


def write_clinic_corpus(root, date_format="{2}/{1}/{0}"):
    """Write a corpus of 24 participants at two sites with two visits each, and return the options that load it.

    Only the participants with MCI have a value in `Converted`.
    """
    rows, files = [], {}
    for person in range(24):
        diagnosis, site = ("HC", "MCI")[person % 2], ("London", "York")[person // 12]
        for visit in (1, 2):
            day = 2020 + visit, "08", person + 5
            name = f"{site}/PA-{person:03}_{day[0]}-08-{day[2]:02}_wallet.txt"
            files[f"speech/{name}"] = make_sentence(name)
            converted = ("no", "yes")[person % 4 == 1] if diagnosis == "MCI" else ("", "n/a")[person % 4 == 0]
            rows.append(
                [
                    f"PA-{person:03}",
                    visit,
                    date_format.format(*day[:2], f"{day[2]:02}"),
                    site,
                    diagnosis,
                    60 + person,
                    converted,
                ]
            )
    sheet = pd.DataFrame(rows, columns=["Participant ID", "Visit", "Date", "Site", "Diagnosis", "Age", "Converted"])
    write_files(root, files | {"sheet.csv": sheet.to_csv(index=False)})
    return {"path": root / "speech", "labels": root / "sheet.csv", "cases": "MCI"}


@pytest.mark.parametrize("date_format", ["{2}/{1}/{0}", "{0}-{1}-{2} 00:00:00", "{1}/{2}/{0}"])
def test_join_matches_visit_rows_without_options(tmp_path, date_format):
    table = load_corpus(**write_clinic_corpus(tmp_path, date_format)).table.set_index("id")
    assert (len(table), table["speaker"].nunique()) == (48, 24)
    row = table.loc["York/PA-013_2022-08-18_wallet.txt"]
    assert row[["speaker", "visit", "site", "label", "age"]].tolist() == ["PA-013", "2", "York", 1, 73]


@pytest.mark.parametrize(
    ("where", "expected_participants", "row_count"),
    [
        (["visit=1"], range(24), 24),
        (["site=london", "age>=65"], range(5, 12), 14),
        ("Site=London,York,Age<64", range(4), 8),
        (["site!=London", "date>2021-12-31"], range(12, 24), 12),
    ],
)
def test_where_keeps_matching_rows_and_counts_exclusions(tmp_path, where, expected_participants, row_count):
    corpus = load_corpus(**write_clinic_corpus(tmp_path), where=where)
    assert sorted(set(corpus.table["speaker"])) == [f"PA-{person:03}" for person in expected_participants]
    assert (len(corpus.table), len(corpus.exclusions)) == (row_count, 48 - row_count)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("person=PA-001", "identifies people"),
        ("Participant ID!=PA-001", "identifies people"),
        ("file=a.txt", "identifies people"),
        ("Date=05/08/2021", "identifies people"),
        ("site=Lodnon", "no row has site=Lodnon.*London, York"),
        ("ward=3", "no column ward"),
        ("age", "invalid --where 'age': expected COLUMN OPERATOR VALUE"),
        ("site>3", "not a plausible number"),
    ],
)
def test_where_rejects_invalid_condition(tmp_path, where, message):
    with pytest.raises(UserError, match=message):
        load_corpus(**write_clinic_corpus(tmp_path), where=[where])


@pytest.mark.parametrize("where", [["diagnosis=MCI", "visit=1"], ["visit=1"]])
def test_read_corpus_labels_converters_from_partial_column(tmp_path, where):
    options = write_clinic_corpus(tmp_path)
    table = cookietheft.read_corpus(options["path"], labels=options["labels"], label_column="Converted", where=where)
    assert dict(zip(table["speaker"], table["label"])) == {f"PA-{n:03}": n % 4 == 1 for n in range(1, 24, 2)}
    assert set(table["Diagnosis"]) == {"MCI"}


def test_partial_join_reports_one_error_and_suggests_matched_only(tmp_path):
    options = write_clinic_corpus(tmp_path)
    pd.read_csv(options["labels"]).query("Site == 'York'").to_csv(tmp_path / "york.csv", index=False)
    for override in ({"labels": tmp_path / "york.csv"}, {"path": options["path"] / "York"}):
        with pytest.raises(UserError, match="(?s)has 1 problem.*24 (files|rows).*--matched-only.*--write-table"):
            load_corpus(**options | override)
        assert set(load_corpus(**options | override, matched_only=True).table["site"]) == {"York"}


def test_read_table_skips_qualtrics_header_rows(tmp_path):
    rows = [["file", "group"], ["Which recording?", "Which group?"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}']]
    rows += [[f"p{n}", ("HC", "AD")[n % 2]] for n in range(10)]
    write_files(tmp_path, {f"c/p{n}.md": make_sentence(n) for n in range(10)} | {"l.xlsx": make_xlsx(rows)})
    corpus = load_corpus(tmp_path / "c", labels=tmp_path / "l.xlsx")
    assert (len(corpus.table), corpus.exclusions) == (10, [])


@pytest.mark.parametrize("template", random.Random(0).sample(REPEAT_VISIT_TEMPLATES, 8))
def test_corrected_corpus_table_resolves_repeat_visit_error(tmp_path, template):
    files = make_cohort(template, [2] * 14)
    speech = write_class_directories(tmp_path / "speech", files)
    with pytest.raises(UserError, match="--write-table"):
        load_corpus(speech)
    table = build_corpus_table(CorpusSpec(path=speech))
    assert not table["person"].any() and table["label"].all() and table["problem"].str.contains("repeat visits").all()
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(UserError, match="has no person in the table"):
        load_corpus(speech, labels=tmp_path / "table.csv")
    true_ids = {f"{label}/{name}.txt": f"Id-{person:03}" for name, label, person in files}
    # The table takes precedence even if it makes every file a different participant.
    for person_ids in (true_ids, dict(zip(true_ids, map("X{}".format, range(28))))):
        table.assign(person=table["file"].map(person_ids)).to_csv(tmp_path / "table.csv", index=False)
        reloaded = load_corpus(speech, labels=tmp_path / "table.csv").table
        assert dict(zip(reloaded["id"], reloaded["speaker"])) == person_ids


def test_corpus_table_round_trips_and_corrections_take_precedence(tmp_path):
    options = write_clinic_corpus(tmp_path)
    speech_table = pd.DataFrame(
        {"id": [f"-{n}" for n in range(12)], "dx": ["HC", "AD"] * 6, "text": map(make_sentence, range(12))}
    )
    speech_table.to_csv(tmp_path / "rows.csv", index=False)
    directory = write_class_directories(tmp_path / "directories", make_cohort("{p}", [1] * 12, restart=True))
    for number, spec in enumerate(
        [options, {"path": tmp_path / "rows.csv", "label_column": "dx"}, {"path": directory}]
    ):
        write_corpus_table(table_path := tmp_path / f"{number}.csv", CorpusSpec(**spec), ())
        columns = ["id", "person", "label", "age", "site", "participant"]
        pd.testing.assert_frame_equal(
            load_corpus(**spec | {"labels": table_path}).table[columns], load_corpus(**spec).table[columns]
        )
    table = pd.read_csv(table_path, dtype=str)
    table.loc[0, "label"] = "HC"
    table[:-1].to_csv(table_path, index=False)
    corpus = load_corpus(directory, labels=table_path)
    assert (corpus.table["label"].sum(), corpus.exclusions) == (5, [("HC/6.txt", "not in the table", "")])
    assert corpus.notes == ["AD/1.txt: the label is HC in the table, but AD in the folder; the table takes precedence"]
    with pytest.raises(UserError, match="not an unmodified output"):
        write_corpus_table(table_path, CorpusSpec(path=directory), ())


def test_write_table_lists_every_file_when_join_fails(tmp_path):
    write_files(tmp_path, {f"c/{n}a.txt": make_sentence(n) for n in range(6)} | {"l.csv": "id,group\nx,AD\ny,HC\n"})
    output = run_command(
        "cookietheft",
        "check",
        "--corpus",
        "c",
        "--labels",
        "l.csv",
        "--write-table",
        "t.csv",
        cwd=tmp_path,
        expect_success=False,
    )
    table = pd.read_csv(tmp_path / "t.csv")
    assert "Wrote t.csv" in output and len(table) == 6 and table["label"].isna().all()
    assert table["problem"].str.contains("no row of l.csv matches a transcript").all()
    assert (tmp_path / "t.csv").stat().st_mode & 0o077 == 0
    run_command("git", "init", cwd=tmp_path)
    assert "git does not ignore" in run_command(
        "cookietheft", "check", "--corpus", "c", "--write-table", "u.csv", cwd=tmp_path, expect_success=False
    )


def test_check_counts_non_speech_once(tmp_path):
    text = "Date: today\n\nA boy [laughs] falls [long pause] down. {} [cough]"
    write_files(
        tmp_path,
        {f"{('HC', 'AD')[n % 2]}/{n}.txt": text.format(make_sentence(n) + " [laughs]" * (n < 2)) for n in range(10)},
    )
    assert json.loads(run_command("cookietheft", "check", "--corpus", tmp_path, "--json"))["not_speech"] == {
        "header": {"count": 10, "files": 10, "commonest": {"Date:": 10}},
        "note": {"count": 22, "files": 10, "commonest": {"[laughs]": 12, "[cough]": 10}},
    }


def test_repeat_visit_check_accepts_valid_corpora_and_rejects_repeat_visits():
    false_positives, detection_rate = guards.evaluate_repeat_visit_check(60)
    assert (len(false_positives) <= 1, detection_rate) == (True, 1), false_positives


@pytest.mark.pipeline
def test_filtered_study_reports_flow_and_export_joins_to_sheet(tmp_path):
    options = write_clinic_corpus(tmp_path)
    arguments = "--corpus", options["path"], "--labels", options["labels"], "--cases", "MCI", "--methods", "tfidf"
    study = Study.create(tmp_path / "study", None, *arguments, "--where", "age>=62", "--where", "site=London,York")
    study("cookietheft", "run")
    study("cookietheft", "export")
    assert "left out: not age>=62" in (study.root / "metrics/tables/speech-flow.csv").read_text()
    exported, sheet = pd.read_csv(study.root / "data/export/speech.csv"), pd.read_csv(options["labels"])
    joined = exported.merge(sheet, left_on=["person", "visit"], right_on=["Participant ID", "Visit"], validate="1:1")
    assert (
        len(joined) == 44 and (joined["age"] == joined["Age_y"]).all() and (joined["Date_x"] == joined["Date_y"]).all()
    )
