"""Parallel text in JSON Lines, Parquet, TMX and gzip files, and in tables with further columns."""

import gzip
import json

import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.parallel.text import read_pairs
from cookietheft.params import ParallelSpec
from tests.support.factories import TESTS_DIRECTORY, write_files

CASES_DIRECTORY = TESTS_DIRECTORY / "cases" / "corpora"
PAIRS = [("The teacher sold some tea.", "老师卖了一些茶。"), ("The doctor found a bicycle.", "医生找到了一辆自行车。")]
TMX_UNIT = (
    '<tu><tuv xml:lang="zh-CN"><seg>{1}</seg></tuv><tuv xml:lang="EN"><seg><ph>&lt;i&gt;</ph>{0}</seg></tuv></tu>'
)
CONTENTS = {
    "a.jsonl": "".join(json.dumps({"id": 1, "translation": {"zh": zh, "en": en}}) + "\n\n" for en, zh in PAIRS),
    "a.ndjson": "\n".join(json.dumps({"en": en, "zh_cn": zh}, ensure_ascii=False) for en, zh in PAIRS),
    "sides.jsonl": "\n".join(json.dumps({"src": en, "tgt": zh}) for en, zh in PAIRS),
    "a.tmx": f"<tmx><body>{''.join(TMX_UNIT.format(*pair) for pair in PAIRS)}</body></tmx>",
    "a.txt": "".join(f"{en}\t{zh}\tFree to reuse; written by the teacher\n" for en, zh in PAIRS),
    "licence.tsv": "".join(f"Free to reuse; by the teacher\t{zh}\t{en}\n" for en, zh in PAIRS),
    "ids.tsv": "".join(f"1\t{zh}\t2\t{en}\n" for en, zh in PAIRS),
    "headed.tsv": "en\tzh\n" + "".join(f"{en}\t{zh}\tFree to reuse\n" for en, zh in PAIRS),
}


def read_texts(path, second=None):
    pairs = read_pairs(ParallelSpec(path=path, second=second, languages=("en", "zh")))
    return [(source.strip(), target.strip()) for _, source, target in pairs]


@pytest.mark.parametrize("name", CONTENTS)
def test_read_pairs_reads_plain_and_gzipped_file(tmp_path, name):
    write_files(tmp_path, {name: CONTENTS[name], f"{name}.gz": gzip.compress(CONTENTS[name].encode())})
    assert read_texts(tmp_path / name) == read_texts(tmp_path / f"{name}.gz") == PAIRS


def test_read_pairs_reads_parquet(tmp_path):
    pd.DataFrame({"translation": [{"en": en, "zh": zh} for en, zh in PAIRS]}).to_parquet(tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet") == PAIRS


def test_read_pairs_orders_gzipped_files_by_language():
    directory = CASES_DIRECTORY / "parallel-compressed"
    pairs = read_texts(directory / "lines.zh.gz", directory / "lines.en.gz")
    assert pairs[:2] == PAIRS and pairs == read_texts(directory / "en-zh_cn.tmx.gz")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"en": "a", "de": "b"}', "no record with both en and zh .found: en, de"),
        ("a.jsonl", '{"en": "a", "zh": "b"}\n{"en": ', "line 2 is not a JSON object"),
        ("a.tmx", "<tmx><body><tu>", "damaged TMX"),
        ("a.tsv.gz", "not compressed", "damaged"),
        ("a.tmx.gz", gzip.compress(CONTENTS["a.tmx"].encode())[:-20], "damaged TMX"),
    ],
    ids=range(5),
)
def test_read_pairs_rejects_invalid_file(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_texts(write_files(tmp_path, {name: content}) / name)


def test_read_pairs_rejects_stray_tab_instead_of_switching_delimiter(tmp_path):
    write_files(tmp_path, {"a.txt": (CONTENTS["a.txt"] * 10).replace("bicycle", "bi\tcycle", 1)})
    with pytest.raises(UserError, match="data row 2 has too many cells"):
        read_texts(tmp_path / "a.txt")
