"""Loading corpora in real-world layouts, using mock corpora with synthetic content."""

import json
import shutil
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cookietheft.corpora.validation.duplicates import compute_overlap_mask
from cookietheft.errors import UserError
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.params import CVConfig
from cookietheft.runtime import files
from cookietheft.runtime.files import list_files
from cookietheft.transcripts.read import read_transcript_files
from tests.support.factories import load_corpus, make_chat, make_sentence, make_table, make_xlsx, write_files
from tests.support.studies import run_command


@pytest.fixture(params=["directory", "zip"])
def corpus_writer(request, tmp_path):
    """A function that writes files as a directory or a zip archive, and returns its path."""

    def write_corpus(files):
        directory = write_files(tmp_path / "corpus", files | {"__MACOSX/._001-0.cha": b"\0\5"})
        return directory if request.param == "directory" else shutil.make_archive(directory, "zip", directory)

    return write_corpus


def test_pitt_layout_reads_labels_speakers_and_metadata(corpus_writer):
    groups = {
        "Control/cookie/001-0": "Control",
        "Control/cookie/002-0": "Conrol",
        "Dementia/cookie/001-2": "ProbableAD",
        "Dementia/cookie/003-0": "PossibleAD",
        "Dementia/cookie/004-0": "Probable",
        "Dementia/cookie/005-0": "MCI",
        "Dementia/cookie/006-0": "",
        "Dementia/fluency/003-0": "PossibleAD",
    }
    files = {
        f"Pitt/{name}.cha": make_chat(make_sentence(name), group, "Pitt", education_field="18")
        for name, group in groups.items()
    }
    files["Pitt/PItt-data.xlsx"] = make_xlsx(
        [["Pitt"], [], ["id", "entryage", "educ"], [1, 60, 16], [99, 70, 8]], "data"
    )
    corpus = load_corpus(corpus_writer(files))
    assert corpus.table["speaker"].tolist() == ["001", "002", "001", "003", "004"]
    assert corpus.table["label"].tolist() == [0, 0, 1, 1, 1]
    assert set(corpus.table["mmse"]) == {18}
    assert corpus.table["education"].fillna(0).tolist() == [16, 0, 16, 0, 0]
    assert corpus.count_exclusions()[0] == {"another diagnosis": 1, "another task": 1, "no label in the release": 1}


@pytest.mark.parametrize("labels", [None, "2020Labels.txt", "answers.txt"])
def test_adress_layout_reads_metadata_and_official_split(corpus_writer, labels):
    directories = ["train/transcription/cc"] * 5 + ["train/transcription/CD"] * 5 + ["test/transcription"] * 4
    files = {
        f"{directory}/S{i:03}.cha": make_chat(make_sentence(i), "", "Pitt", education_field="", age="")
        for i, directory in enumerate(directories)
    }
    for group, start in (("cc", 0), ("cd", 5)):
        rows = "".join(f"S{i:03} ; 6{i} ; male ; {'NA' if i == 0 else 20}\n" for i in range(start, start + 5))
        files[f"train/{group}_meta_data.txt"] = "ID   ; age; gender ;mmse\n" + rows
    files["test/test_results.txt"] = "ID   ;Prediction\nS010 ;\n"
    if labels:
        files[labels] = "ID;age;gender;Label;mmse\n" + "".join(f"S0{i} ;70;1;{i % 2};25\n" for i in range(10, 14))
    corpus = load_corpus(corpus_writer(files))
    assert corpus.table.set_index("speaker").loc["S007", ["label", "age", "sex", "mmse"]].tolist() == [
        1,
        67,
        "male",
        20,
    ]
    if not labels:
        assert corpus.count_exclusions()[0] == {"no label in the release": 4}
        return
    [fold] = iter_folds(make_folds(corpus.table, CVConfig(split="official")))
    assert corpus.table.iloc[fold.test].set_index("speaker")["label"].to_dict() == {
        f"S0{i}": i % 2 for i in range(10, 14)
    }


@pytest.mark.parametrize("template", ["@G:\t{0}\n*PAR:\t{1} .\n", "@Bg:\t{0}\n*PAR:\t{1} .\n@Eg:\t{0}\n"])
def test_read_corpus_selects_task_by_gem(tmp_path, template):
    def make_multi_task_chat(gem, group):
        tasks = template.format(gem, "the jar") + template.format("Cat", "the tree")
        return make_chat("", group).split("*INV")[0] + tasks

    write_files(
        tmp_path,
        {
            "a.cha": make_multi_task_chat("Cookie", "MCI"),
            "b.cha": make_multi_task_chat("Cookies", "Control"),
            "c.cha": make_multi_task_chat("Rockwell", "MCI"),
        },
    )
    corpus = load_corpus(tmp_path, cases="MCI")
    assert (corpus.table["participant"].tolist(), corpus.exclusions) == (
        ["the jar ."] * 2,
        [("c.cha", "another task", "")],
    )
    assert load_corpus(tmp_path, cases="MCI", task="cat").table["participant"].tolist() == ["the tree ."] * 3
    with pytest.raises(UserError, match="one of: Cat, Cookie"):
        load_corpus(tmp_path, cases="MCI", task="dog")


def test_iflytek_layout_reads_transcripts_and_labels(corpus_writer):
    turns = [("<A>", "请说"), ("sil", "<DEAF>"), ("<B>", "&嗯（男孩）/男孩【笑】在{拿}饼干。"), ("<B>", "<NOISE>")]
    rows = "no\tstart_time\tend_time\tspeaker\tvalue\n" + "".join(
        f"1\t0.0\t1.5\t{speaker}\t{text}\n" for speaker, text in turns
    )
    files = {f"tsv/P000{i}_00{i}7.tsv": rows for i in range(4)}
    label_rows = "".join(f"P000{i}_00{i}7,{label},F,70,9\n" for i, label in enumerate(["CTRL", "AD", "MCI"]))
    corpus = load_corpus(
        corpus_writer(files | {"2_final_list_train.csv": "uuid,label,sex,age,education\n" + label_rows})
    )
    row = corpus.table.iloc[1]
    assert (row["label"], row["language"], row["fillers"], row["retracings"], row["education"]) == (1, "zh", 1, 1, 9)
    assert row["dialogue"].replace(" ", "") == "请说.嗯男孩男孩在拿饼干."
    assert corpus.count_exclusions()[0] == {"another diagnosis": 1, "no label in the release": 1}


ROWS = [["file", "diagnosis", "age"], ["007", "AD", "71.5"], ["012", "Control", "66"], ["joão", "AD", "80"]]
CLEAN_CSV = "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def clinic_directory(tmp_path):
    return write_files(
        tmp_path / "clinic",
        {"007.txt": make_sentence(7), "012.CHA": make_chat(make_sentence(12)), "João.txt": make_sentence(3)},
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN_CSV),
        ("a.csv", CLEAN_CSV.encode("utf-16")),
        ("a.csv", CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CLEAN_CSV.replace("age", "Edad (años)").encode("cp1252")),
        ("a.csv", CLEAN_CSV.replace(",", ";").replace(".", ",")),
        ("a.csv", CLEAN_CSV.replace("71.5", "７１．５").replace("66", "6.6E+01")),
        ("a.tsv", CLEAN_CSV.replace(",", "\t").upper()),
        ("a.csv", "Memory clinic, 2020\n\n" + CLEAN_CSV.replace("\n", "\n,,\n").replace(",", " , ")),
        ("a.csv", CLEAN_CSV.replace("007", "7.wav").replace("012", "12.cha").replace("AD", "ADs")),
        ("a.xlsx", make_xlsx([["Labels"], [], ROWS[0], [7, "AD", 71.5], [12.0, "control", 66], ROWS[3]])),
    ],
    ids=range(10),
)
def test_label_table_accepts_any_encoding_and_dialect(clinic_directory, name, content):
    table = load_corpus(clinic_directory, labels=write_files(clinic_directory.parent, {name: content}) / name).table
    assert table[["id", "label"]].to_numpy().tolist() == [["007.txt", 1], ["012.CHA", 0], ["João.txt", 1]]
    assert table["age"].tolist() == [71.5, 66, 80]


def test_read_corpus_reads_table_with_text_column(tmp_path):
    rows = '编号,诊断,文本\n1,痴呆,"男孩……在拿饼干，妈妈在洗碗。"\n2,正常,水从水池里流出来了。\n'
    rows += "1,痴呆,窗户开着，外面是花园。\n"
    table = load_corpus(write_files(tmp_path, {"a.csv": rows.encode("gbk")}) / "a.csv").table
    assert (table["label"].tolist(), table["speaker"].nunique(), table["language"][0]) == ([1, 0, 1], 2, "zh")
    assert table["participant"][0] == "男孩 ... 在拿饼干 妈妈在洗碗 ."


def test_read_corpus_reports_all_errors_until_files_are_excluded(tmp_path):
    files = {
        "AD/a.txt": make_sentence(1),
        "AD/empty.txt": " ",
        "AD/wrong.txt": make_sentence(2),
        "HC/b.txt": make_sentence(3),
    }
    files |= {"HC/unlisted.txt": make_sentence(4), "HC/image.cha": b"\x89PNG\r\n\x1a\n" + bytes(range(256))}
    write_files(tmp_path, {"l.csv": "id,label\na,ADs\nempty,ADs\nwrong,HC\nb,HC\nimage,HC\nmissing,ADs\n"})
    directory, invalid_names = write_files(tmp_path / "c", files), ["empty", "wrong", "unlisted", "image", "missing"]
    with pytest.raises(UserError, match="5 problems") as error_info:
        load_corpus(directory, labels=tmp_path / "l.csv")
    assert all(name in str(error_info.value) for name in invalid_names)
    corpus = load_corpus(directory, invalid_names, labels=tmp_path / "l.csv")
    assert (len(corpus.table), corpus.count_exclusions()[0]) == (2, {"excluded by name": 5})


def test_near_duplicates_share_group_and_overlap_masks_whole_group(tmp_path):
    texts = [make_sentence(i, 80) for i in range(6)]
    edited = "well " + texts[0].replace(" ", " uh ", 2)[:-20]
    write_files(tmp_path, {f"{'AD' if i % 2 else 'HC'}/{i}.txt": text for i, text in enumerate([*texts, edited])})
    groups = load_corpus(tmp_path).table.set_index("id")["group"]
    assert (groups["HC/0.txt"], groups.nunique()) == (groups["HC/6.txt"], 6)
    other_table = make_table([edited, make_sentence("later visit"), make_sentence("someone else")], [0, 0, 1]).assign(
        group=["a", "a", "b"]
    )
    assert compute_overlap_mask(make_table(texts, [0, 1] * 3), other_table).tolist() == [True, True, False]


@pytest.mark.parametrize("template", ["{}_{}", "P{}-visit{}", "s{}_t{}_cookie"])
def test_read_corpus_rejects_repeat_visits_without_speaker_id(tmp_path, template):
    write_files(
        tmp_path,
        {
            f"{'AD' if person % 2 else 'HC'}/{template.format(person, visit)}.txt": make_sentence(9 * person + visit)
            for person in range(8)
            for visit in (1, 2)
        },
    )
    with pytest.raises(UserError, match="look like repeat visits"):
        load_corpus(tmp_path)
    assert [load_corpus(tmp_path, speaker_id=pattern).table["group"].nunique() for pattern in (r"(\d+)", "file")] == [
        8,
        16,
    ]


def test_read_transcript_files_matches_serial_result_in_parallel(clinic_directory, monkeypatch):
    files = list_files(
        write_files(clinic_directory, {"empty.cha": "", "gem.cha": make_chat("&-uh a [/] a", extra_lines="@G:\tCat\n")})
    )
    expected = read_transcript_files(files)
    monkeypatch.setattr("cookietheft.transcripts.read._MIN_FILES_FOR_MULTIPROCESSING", 1)
    assert read_transcript_files(files) == expected


def test_read_corpus_enforces_size_limits(tmp_path, monkeypatch):
    directory = write_files(tmp_path / "c", {"AD/a.txt": "word " * (1 << 21), "HC/b.txt": make_sentence(1)})
    with pytest.raises(UserError, match="larger than the limit of 5 MB"):
        load_corpus(directory)
    with zipfile.ZipFile(tmp_path / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(directory / "AD/a.txt", "a.txt")
    monkeypatch.setattr(files, "MAX_UNZIPPED_BYTES", 1 << 20)
    with pytest.raises(UserError, match="past the limit"):
        load_corpus(tmp_path / "c.zip")


table_fragments = st.sampled_from(
    [*',;\t\n"\0', "file", "label", "text", "age", "id", "AD", "HC", "a", "b", "1", "0", "..", "/"]
)


@settings(max_examples=150)
@given(st.lists(table_fragments, max_size=30), st.booleans(), st.sampled_from([".csv", ".csv", ".csv", ".xlsx"]))
def test_read_corpus_raises_only_user_errors_for_arbitrary_tables(tmp_path_factory, parts, has_header, suffix):
    files = {
        "c/a.txt": make_sentence(1),
        "c/b.txt": make_sentence(2),
        f"t{suffix}": "file,label,text\n" * has_header + "".join(parts),
    }
    root = write_files(tmp_path_factory.getbasetemp() / "tables", files)
    for options in ({"path": root / "c", "labels": root / f"t{suffix}"}, {"path": root / f"t{suffix}"}):
        with suppress(UserError):
            assert set(load_corpus(**options).table["label"]) <= {0, 1}


def test_read_corpus_reads_public_corpora(public_data):
    directory, options = public_data / "dnlt-bp", ("--language", "pt", "--controls", "Controls", "--json")
    labels = ("--labels", directory / "Cinderella.csv", "--cases", "ADs")
    actual = json.loads(run_command("cookietheft", "check", "--corpus", directory / "Cinderella", *labels, *options))
    assert [actual[key] for key in ("transcripts", "speakers", "cases", "controls", "excluded")] == [40, 40, 20, 20, 20]
    with pytest.raises(UserError, match="repeat visits"):
        load_corpus(directory / "Wallet", cases="MCIs")
    assert load_corpus(directory / "Wallet", cases="MCIs", speaker_id=r"^(\d+)_").table["group"].nunique() == 35
