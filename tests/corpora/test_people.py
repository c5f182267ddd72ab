"""Tests of participant identification: with any file or column names, a cohort is read correctly or rejected."""

import random

import pandas as pd
import pytest

from cookietheft.corpora.validation.leakage import find_leaking_words
from cookietheft.errors import UserError
from tests.support.cohorts import (
    REPEAT_VISIT_TEMPLATES,
    SINGLE_VISIT_TEMPLATES,
    make_cohort,
    write_class_directories,
)
from tests.support.factories import load_corpus, make_sentence, make_xlsx, write_files


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("template", REPEAT_VISIT_TEMPLATES)
def test_load_corpus_rejects_file_names_with_repeat_visits(tmp_path, template, restart):
    with pytest.raises(UserError, match="repeat visits"):
        load_corpus(write_class_directories(tmp_path, make_cohort(template, [2] * 14, restart=restart)))


@pytest.mark.parametrize("template", REPEAT_VISIT_TEMPLATES)
def test_load_corpus_rejects_single_repeat_visit(tmp_path, template):
    with pytest.raises(UserError, match="repeat visits"):
        load_corpus(write_class_directories(tmp_path, make_cohort(template, [1] * 5 + [2] + [1] * 10)))


@pytest.mark.parametrize("template", SINGLE_VISIT_TEMPLATES)
def test_load_corpus_accepts_single_visit_file_names(tmp_path, template):
    for seed, participant_count in enumerate([10, 18, 18] + [60, 60] * ("name" not in template)):
        files = make_cohort(template, [1] * participant_count, seed, restart=seed == 2 and "site" not in template)
        assert (
            load_corpus(write_class_directories(tmp_path / str(seed), files)).table["speaker"].nunique()
            == participant_count
        )


@pytest.mark.parametrize("pattern", ["folder", r"^(P\d+)$", r"/(P\d+)/"])
def test_speaker_id_can_match_directory(tmp_path, pattern):
    corpus = load_corpus(write_class_directories(tmp_path, make_cohort("P{p:02}/{d}", [2] * 12)), speaker_id=pattern)
    assert corpus.table.groupby("speaker")["label"].agg(["size", "nunique"]).to_numpy().tolist() == [[2, 1]] * 12


def test_ids_restart_separates_participants_across_classes(tmp_path):
    numbered = write_class_directories(tmp_path / "same", make_cohort("{p}_{v}", [2] * 12, restart=True))
    assert load_corpus(numbered, speaker_id=r"^(\d+)_").table["speaker"].nunique() == 12
    dated = write_class_directories(tmp_path / "dated", make_cohort("{p}_{d}", [2] * 12, restart=True))
    with pytest.raises(UserError, match="--ids-restart"):
        load_corpus(dated, speaker_id=r"^(\d+)_")
    participant_counts = [
        load_corpus(dated, speaker_id=r"^(\d+)_", ids_restart=ids_restart).table["speaker"].nunique()
        for ids_restart in (True, False)
    ]
    assert participant_counts == [12, 6]


def make_random_table(rng):
    """Return the rows of a table with a random layout, and the expected participant, label and age by text."""
    visit_counts = rng.choice([[1] * 14, [2] * 14, [rng.randint(1, 3) for _ in range(14)], [1] * 12 + [2, 2]])
    person_heading = rng.choice(["PTID", "RID", "participant", "Patient ID", "id", "Sujet", "record_id"])
    person_template, label_heading = rng.choice(["{}", "S{:03}", "0{}_S_11"]), rng.choice(["label", "DX_bl", "Group"])
    coding = rng.choice([("HC", "AD"), ("0", "1"), ("control", "Dementia"), ("1", "2")])
    has_merged_cells, extra_columns = (
        rng.random() < 0.2,
        rng.sample(["No.", "visit", "female", "site", "moca", "file"], 3),
    )
    rows, expected = [], {}
    for person, count in enumerate(visit_counts):
        for visit in range(count):
            text, label = make_sentence(rng.random()), person % 2
            extra_cells = {
                "No.": len(rows) + 1,
                "visit": visit + 1,
                "female": person % 3 % 2,
                "site": "XY"[person // 7],
            }
            extra_cells |= {"moca": 28 - 8 * label - rng.randint(0, 4), "file": f"rec{rng.getrandbits(40)}"}
            row = {
                person_heading: "" if has_merged_cells and visit else person_template.format(person + 11),
                "age": 60 + person,
            }
            rows.append(
                row | {label_heading: coding[label], "text": text} | {name: extra_cells[name] for name in extra_columns}
            )
            expected[f"{text} ."] = person, label, 60 + person
    columns = rng.sample(list(rows[0]), len(rows[0]))
    return [columns, *([row[name] for name in columns] for row in rows)], expected


def test_random_table_is_read_correctly_or_rejected(tmp_path):
    accepted_count = 0
    for seed in range(300):
        rng = random.Random(seed)
        rows, expected = make_random_table(rng)
        separator = rng.choice(",;\t")
        text = "Our study\n\n" * (seed % 3 == 0) + "".join(separator.join(map(str, row)) + "\n" for row in rows)
        name, content = ("a.xlsx", make_xlsx(rows)) if seed % 10 == 0 else ("a.csv", text)
        try:
            table = load_corpus(write_files(tmp_path, {name: content}) / name).table
        except UserError:
            continue
        accepted_count += 1
        participants, labels, ages = zip(*map(expected.get, table["participant"]))
        assert (len(table), table["label"].tolist(), table["age"].tolist()) == (len(expected), [*labels], [*ages]), seed
        assert pd.factorize(table["speaker"])[0].tolist() == pd.factorize(pd.Series(participants))[0].tolist(), seed
    assert accepted_count > 80


def test_random_file_names_are_read_correctly_or_rejected(tmp_path):
    accepted_count = 0
    for seed in range(80):
        rng = random.Random(seed)
        visit_counts = [rng.choice(rng.choice([[1], [1, 2, 3]])) for _ in range(16)] if seed % 2 else [1] * 16
        files = make_cohort(rng.choice(REPEAT_VISIT_TEMPLATES), visit_counts, seed)
        rows = "file,label\n" + "".join(f"{name}.wav,{label}\n" for name, label, _ in files)
        root = write_files(
            tmp_path / str(seed), {f"c/{name}.txt": make_sentence(name) for name, _, _ in files} | {"l.csv": rows}
        )
        try:
            table = load_corpus(root / "c", labels=root / "l.csv").table
        except UserError:
            continue
        accepted_count += 1
        assert table["speaker"].nunique() == 16, seed
        assert dict(zip(table["id"], table["label"])) == {f"{name}.txt": label == "AD" for name, label, _ in files}
    assert accepted_count >= 35


def test_person_column_can_be_header_line(tmp_path):
    files = {f"{'AD' if n % 2 else 'HC'}/{n}.txt": f"Prontuário: K{n % 12}\n\n{make_sentence(n)}" for n in range(24)}
    with pytest.raises(UserError, match="--person-column 'Prontuário'"):
        load_corpus(write_files(tmp_path, files))
    assert load_corpus(tmp_path, person_column="Prontuário").table["speaker"].nunique() == 12


@pytest.mark.parametrize(("leak", "description"), [(" probable", "the word 'probable'"), (" ... so", "the pause mark")])
def test_load_corpus_rejects_leaking_word(tmp_path, leak, description):
    texts = {
        f"{'AD' if n % 2 else 'HC'}/{n}.txt": make_sentence(n) + (leak if n % 2 and n > 1 else " so") for n in range(40)
    }
    with pytest.raises(UserError, match=f"{description}.* 19 of 20 cases and 0 of 20") as error_info:
        load_corpus(write_files(tmp_path, texts))
    assert len(load_corpus(tmp_path, is_speech=str(error_info.value).split("--is-speech ")[1].strip("'")).table) == 40


def test_leakage_checks_accept_real_corpora(public_data, tmp_path):
    tasks = [("Cinderella", "ADs", "Controls"), ("Cinderella", "MCIs", "Controls"), ("Cinderella", "ADs", "MCIs")]
    for story, cases, controls in tasks:
        assert len(load_corpus(public_data / "dnlt-bp" / story, cases=cases, controls=controls).table) == 40
    for picture in ("room", "restaurant"):
        options = {"label_column": "level", "cases": "1,2,3,4", "controls": "5,6,7,8,9"}
        table = load_corpus(public_data / f"nict-jle/{picture}.csv", **options).table
        assert table["speaker"].nunique() > 340
        for seed in range(20):
            assert not find_leaking_words(table.groupby("label").sample(20, random_state=seed))
