"""Each transcript gets the values of its own visit, from long, wide and REDCap tables."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from cookietheft.cli.inspection import build_inspection_json
from cookietheft.errors import UserError
from tests.support.factories import TESTS_DIRECTORY, WORDS, load_corpus, make_chat, make_sentence, write_files

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "corpora"
LAYOUTS = ("long", "dates", "wide", "redcap events", "redcap instances")
FILE_TEMPLATES = (
    "{person}_v{visit}",
    "{person}_{visit}",
    "{person}_Visit {visit:02}",
    "visit{visit}/{person}_cookie",
    "{person}_ses-{visit}_task1",
    "{person}/{person}_t{visit}",
)
WIDE_TEMPLATES = ("{name}_v{visit}", "{name}{visit}", "{name} (visit {visit})", "V{visit}_{name}", "{name}.T{visit}")


class Visit(NamedTuple):
    person: str
    visit: int
    date: pd.Timestamp
    diagnosis: str
    sex: str
    mmse: int | None
    age: int


def generate_visits(rng, is_first_visit_required):
    """Return the visits of 10 participants. Each has its own age, and some have no MMSE."""
    visits, person_template = [], rng.choice(["P{:02}", "{}", "AB-{:03}"])
    for index in range(1, 11):
        numbers = sorted(rng.sample([1, 2, 3], rng.randint(1, 3) if index > 1 else 3))
        numbers = range(1, len(numbers) + 1) if is_first_visit_required else numbers
        person, diagnosis, sex = person_template.format(index), ("Control", "AD")[index % 2], "FM"[index % 3 == 0]
        for number in numbers:
            date = pd.Timestamp(2018 + number, rng.randint(1, 12), rng.randint(1, 28))
            mmse = None if rng.random() < 0.1 else 31 - number - 9 * (index % 2) - rng.randint(0, 2)
            visits.append(Visit(person, number, date, diagnosis, sex, mmse, 55 + 3 * index + number))
    return visits


def build_table(layout, visits, listed_visits, rng):
    """Return a table in `layout` with every participant of `visits`, and the values of `listed_visits` only."""
    people = pd.DataFrame(visits).drop_duplicates("person")[["person", "diagnosis", "sex"]]
    rows = pd.DataFrame(listed_visits).astype({"mmse": "Int64", "age": "Int64"})
    if layout == "long":
        cells = rows["visit"].map(rng.choice(["{}", "V{}", "visit {}"]).format)
        return rows.drop(columns="date").assign(visit=cells).sample(frac=1, random_state=0)
    if layout == "dates":
        date_format = rng.choice(["%Y-%m-%d", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y"])
        return rows.drop(columns="visit").assign(date=rows["date"].dt.strftime(date_format))
    if layout == "wide":
        template, first_is_unmarked = rng.choice(WIDE_TEMPLATES), rng.random() < 0.5
        for name in ("mmse", "age"):
            for number in (1, 2, 3):
                heading = name if number == 1 and first_is_unmarked else template.format(name=name, visit=number)
                people[heading] = people["person"].map(rows[rows["visit"] == number].set_index("person")[name])
        return people
    visit_rows = rows[["person", "mmse", "age"]]
    if layout == "redcap events":
        heading, enrolment, event = rng.choice(
            [
                ("redcap_event_name", "enrolment_arm_1", "visit_{}_arm_1"),
                ("Event Name", "Screening", "Visit {} (Arm 2: Home)"),
            ]
        )
        people = people.assign(**{heading: enrolment, "mmse": 1})  # a screening score, which no visit may receive
        visit_rows = visit_rows.assign(**{heading: rows["visit"].map(event.format)})
    else:
        visit_rows = visit_rows.assign(
            redcap_repeat_instrument="tests", redcap_repeat_instance=rows["visit"].astype(str)
        )
    return pd.concat([people, visit_rows]).sort_values("person", kind="stable").rename(columns={"person": "record_id"})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_corpus_gives_each_transcript_its_own_visit_or_raises(tmp_path, layout):
    outcomes = Counter()
    for seed in range(24):
        rng, directory = random.Random(f"{layout}{seed}"), tmp_path / str(seed)
        visits = generate_visits(rng, is_first_visit_required=layout == "redcap instances")
        template = "{person}_{date:%Y-%m-%d}" if layout == "dates" else rng.choice(FILE_TEMPLATES)
        visit_by_path = {template.format(**visit._asdict()) + ".txt": visit for visit in visits}
        write_files(directory / "corpus", {path: " ".join(rng.sample(WORDS, len(WORDS))) for path in visit_by_path})
        has_missing_rows, matched_only = seed % 3 > 0, seed % 3 == 2
        missing = rng.sample(visits, 3) if has_missing_rows else []
        table = build_table(layout, visits, [visit for visit in visits if visit not in missing], rng)
        table.to_csv(directory / "table.csv", index=False)
        options = {"labels": directory / "table.csv", "speaker_id": "^([^_]+)_", "matched_only": matched_only}
        try:
            corpus_table = load_corpus(directory / "corpus", language="en", **options).table
        except UserError as error:
            assert has_missing_rows and not matched_only, (seed, error)
            assert any(path in str(error) for path, visit in visit_by_path.items() if visit in missing), (seed, error)
            outcomes["rejected"] += 1
            continue
        outcomes["accepted"] += 1
        assert {path for path, visit in visit_by_path.items() if visit not in missing} <= set(corpus_table["id"])
        for row in corpus_table.itertuples():
            visit = visit_by_path[row.id]
            expected = [np.nan, np.nan] if visit in missing else [visit.mmse or np.nan, visit.age]
            np.testing.assert_equal([row.mmse, row.age], expected, err_msg=f"seed {seed}: {row.id}")
            assert (row.label, row.sex[0].upper()) == (visit.diagnosis == "AD", visit.sex)
    assert outcomes == ({"accepted": 24} if layout == "wide" else {"accepted": 16, "rejected": 8})


def load_case(case, table, speaker_id=None, **options):
    directory = CASES_DIRECTORY / case
    return load_corpus(directory / "transcripts", labels=directory / table, speaker_id=speaker_id, **options)


def test_pitt_reads_visit_values_from_headers_and_education_from_sheet():
    corpus = load_corpus(CASES_DIRECTORY / "pitt-baseline-values/Pitt")
    row = corpus.table.set_index("id").loc["Dementia/cookie/027-1.cha"]
    assert row[["age", "mmse", "sex", "education"]].tolist() == [68, 17, "female", 15]
    sources = build_inspection_json(corpus)["sources"]
    assert list(sources["mmse"]) == ["the transcript's header"]
    assert list(sources["education"]) == ["'educ' in PItt-data.xlsx, for each participant"]
    regression_table = load_corpus(CASES_DIRECTORY / "pitt-baseline-values/Pitt", target="mmse").table
    assert regression_table.set_index("id")["label"]["Dementia/cookie/027-1.cha"] == 17


def test_pitt_diagnosis_codes_are_not_confounds():
    corpus = load_corpus(CASES_DIRECTORY / "pitt-diagnosis-codes/Pitt")
    assert not [association for association in corpus.associations if association.is_confound]
    assert corpus.table["education"].notna().all()


def test_file_without_visit_row_is_rejected_by_name():
    with pytest.raises(UserError, match="P29_v2.txt: in visits.csv, no row of the participant"):
        load_case("missing-visit-row", "visits.csv", r"^(P\d+)_")


@pytest.mark.parametrize(
    ("case", "table", "speaker_id", "expected"),
    [
        ("wide-visit-columns", "people.csv", r"^(W\d+)_", {"W13_v1.txt": 18, "W13_v2.txt": 14}),
        ("redcap-enrolment-row", "export.csv", r"^(\d+)_", {"14_visit1.txt": 22, "14_visit2.txt": 18}),
        ("redcap-repeat-instrument", "export.csv", r"^(\d+)_", {"12_visit1.txt": 28}),
        ("two-digit-years", "visits.csv", r"^([A-Z]+\d+)_", {"T21_2021-03-13.txt": 22, "T21_2022-05-28.txt": 18}),
    ],
)
def test_join_reads_mmse_of_each_visit(case, table, speaker_id, expected):
    assert load_case(case, table, speaker_id).table.set_index("id")["mmse"][list(expected)].to_dict() == expected
    regression_table = load_case(case, table, speaker_id, target="MMSE").table
    assert regression_table.set_index("id")["label"][list(expected)].to_dict() == expected


def test_demographics_table_is_joined_to_directory_labels():
    table = load_case("demographics-only-table", "demographics.csv").table.set_index("id")
    assert table.loc["AD/d69.txt", ["label", "age", "education"]].tolist() == [1, 80, 8]


def load_two_visits(tmp_path, heading_row, cells, names=("v1", "v2"), make_text=make_sentence, **options):
    """Return the table of 6 participants with two files each, whose one metadata row each ends with `cells`."""
    files = {f"P{person}_{name}.txt": make_text(f"{person}{name}") for person in range(6) for name in names}
    rows = "".join(f"P{person},{'AD' if person % 2 else 'HC'},{cells}\n" for person in range(6))
    write_files(tmp_path, {"l.csv": f"subject,dx,{heading_row}\n{rows}"})
    corpus_directory = write_files(tmp_path / "c", files)
    return load_corpus(corpus_directory, labels=tmp_path / "l.csv", speaker_id=r"^(P\d)", **options).table


@pytest.mark.parametrize("heading", ["age_bl", "Age at baseline", "entryage", "Age (baseline)", "NACCAGEB"])
def test_baseline_column_applies_only_to_first_visit(tmp_path, heading):
    np.testing.assert_equal(load_two_visits(tmp_path, heading, "70")["age"][:2].tolist(), [70, np.nan])


def test_person_level_column_neither_overrides_nor_fills_header(tmp_path):
    def make_text(seed):
        return make_chat(make_sentence(seed), age="72;" if seed.endswith("1") else "")

    np.testing.assert_equal(
        load_two_visits(tmp_path, "age", "60", make_text=make_text)["age"][:2].tolist(), [72, np.nan]
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [(("a", "b"), "'MMSE' and 'MMSE2' belong to different visits"), (("v0", "v1"), "P0_v0.txt|6 files")],
)
def test_wide_table_is_rejected_if_file_names_number_visits_otherwise(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        load_two_visits(tmp_path, "MMSE,MMSE2", "20,18", names)


def test_wide_table_supplies_custom_target(tmp_path):
    table = load_two_visits(tmp_path, "MoCA_bl,MoCA_m12", "24,21", ("bl", "m12"), target="moca")
    assert table["label"][:2].tolist() == [24, 21]


def test_item_scores_are_not_visits(tmp_path):
    assert set(load_two_visits(tmp_path, "mmse_1,mmse_2,mmse_total", "1,0,20")["mmse"]) == {20}


@pytest.mark.parametrize(
    ("heading_row", "cells", "names", "message"),
    [
        ("MMSE,MMSE.1,MMSE.2", "20,17,14", ("v1", "v2"), "number differently"),
        ("MMSE_T0,MMSE_T1,MMSE_T2", "20,17,14", ("v1", "v2"), "number differently"),
        ("MMSE,MMSE_12m", "20,17", ("v1", "v2"), "number differently"),
        ("MMSE,MMSE retest", "20,17", ("v1", "v2"), "'MMSE retest' may be another visit's value"),
        ("visit,mmse", "1,20", ("v1", "fu1"), "P0_fu1.txt.*no row of the participant"),
        ("Time,mmse", "pre,20", ("pre", "post"), "P0_post.txt.*no row of the participant"),
        ("Year,mmse", "2021,20", ("2021", "2022"), "P0_2022.txt.*no row of the participant"),
        ("visit,mmse", "month 6,20", ("v1", "v2"), "12 files.*no row of the participant"),
    ],
)
def test_value_of_another_visit_is_rejected(tmp_path, heading_row, cells, names, message):
    with pytest.raises(UserError, match=message):
        load_two_visits(tmp_path, heading_row, cells, names)


def test_where_reads_each_visit_of_wide_table(tmp_path):
    assert load_two_visits(tmp_path, "CDR,CDR_v2", "0.5,2", where="CDR<1")["id"].str.endswith("v1.txt").all()


def test_dated_enrolment_row_describes_participant(tmp_path):
    rows = "record_id,redcap_event_name,date,dx,mmse\n"
    for person in range(6):
        rows += f"{person},enrolment_arm_1,2020-01-01,{('HC', 'AD')[person % 2]},\n"
        rows += f"{person},baseline_arm_1,2021-01-01,,20\n{person},follow_up_arm_1,2022-01-01,,17\n"
    write_files(tmp_path, {"l.csv": rows})
    for names in (("2021-01-01", "2022-01-01"), ("baseline", "followup")):
        files = {f"{person}_{name}.txt": make_sentence(f"{person}{name}") for person in range(6) for name in names}
        corpus = load_corpus(write_files(tmp_path / names[0], files), labels=tmp_path / "l.csv", speaker_id=r"^(\d)")
        assert corpus.table["mmse"].tolist() == [20, 17] * 6
