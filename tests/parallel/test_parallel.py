"""Tests of parallel text: reading, chunking and embedding into shards."""

import os
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cookietheft.errors import UserError
from cookietheft.features.encoder import Encoder
from cookietheft.parallel.cost import DEFAULT_SAMPLE_LIMITS
from cookietheft.parallel.embedding import embed_parallel_chunks
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.parallel.text import iter_chunks, sample_chunks, write_chunks
from cookietheft.params import EncoderSpec, ParallelSpec
from cookietheft.runtime import hardware
from tests.support.factories import write_files

EN = [f'the boy, "number {i}", is on\u2028the stool' for i in range(28)]
ZH = [f"男孩在凳子上拿饼干 {i}" for i in range(28)]


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines)


def write_and_read_chunks(directory, path, **options):
    write_chunks(
        ParallelSpec(path=directory / path, **{"languages": ("en", "zh"), "lines": 3} | options), directory / "out"
    )
    return pd.read_parquet(directory / "out")


def build_expected_chunks(starts):
    return [[" ".join(side[start : start + 3]) for side in (EN, ZH)] for start in starts]


def test_write_chunks_respects_film_boundaries_in_moses_zip(tmp_path):
    ids = [f"en/0/{i // 7}/1.xml.gz\tzh_cn/0/{i // 7}/2.xml.gz\t{i} {i + 1}\t{i}" for i in range(28)]
    with zipfile.ZipFile(tmp_path / "en-zh_cn.txt.zip", "w") as archive:
        for name, lines in {"en": EN, "zh_cn": ZH, "ids": ids}.items():
            archive.writestr(f"OpenSubtitles.en-zh_cn.{name}", join_lines(lines))
        archive.writestr("README", "Corpus")
    chunks = write_and_read_chunks(tmp_path, "en-zh_cn.txt.zip")
    assert chunks[["source", "target"]].to_numpy().tolist() == build_expected_chunks([0, 3, 7, 10, 14, 17, 21, 24])
    assert sorted(chunks.groupby("film")["held_out"].mean()) == [0, 0, 0, 1]


@pytest.mark.parametrize("code", ["zh_hant", "zh_CN"])
def test_write_chunks_reads_film_ids_from_xml_alignment(tmp_path, code):
    links = '<link xtargets="1 2;1"/><link xtargets=";2"/>' * 7  # the second link has no line of text
    groups = "".join(f'<linkGrp fromDoc="en/0/{n}/1.gz" toDoc="zh/0/{n}/2.gz">{links}</linkGrp>' for n in range(4))

    def chunk_zip_archive(alignment):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for extension, content in {
                "en": join_lines(EN),
                code: join_lines(ZH),
                "scores": "1\n" * 28,
                "xml": alignment,
            }.items():
                archive.writestr(f"OpenSubtitles.en-{code}.{extension}", content)
        return write_and_read_chunks(tmp_path, "a.zip")

    chunks = chunk_zip_archive(
        f'<!DOCTYPE cesAlign PUBLIC "-//CES//DTD XML cesAlign//EN" ""><cesAlign>{groups}</cesAlign>'
    )
    assert chunks[["source", "target"]].to_numpy().tolist() == build_expected_chunks([0, 3, 7, 10, 14, 17, 21, 24])
    assert chunks["film"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    with pytest.raises(UserError, match="is damaged"):
        chunk_zip_archive(f"<cesAlign>{groups}")


TABLE = pd.DataFrame({"Chinese": ZH, "English": EN})


@pytest.mark.parametrize(
    ("files", "path", "second"),
    [
        ({"a.en": join_lines(EN), "a.zh": join_lines(ZH)}, "a.en", "a.zh"),
        (
            {"a.en": join_lines(EN).replace("\n", "\r\n").encode("utf-16"), "a.zh": join_lines(ZH).encode("gbk")},
            "a.zh",
            "a.en",
        ),
        ({"f/a.EN.txt": join_lines(EN) + "\n\n", "f/a.zh.txt": join_lines(ZH), "f/._a.en": "x"}, "f", None),
        ({"a.en": join_lines(EN).replace("\n", "\r"), "a.zh": join_lines(ZH)}, "a.en", "a.zh"),
        ({"t.tsv": join_lines(map("\t".join, zip(ZH, EN)))}, "t.tsv", None),
        ({"t.csv": "Subtitles\n\n" + TABLE.to_csv(sep=";", index=False)}, "t.csv", None),
    ],
)
def test_write_chunks_gives_same_result_for_each_input_format(tmp_path, files, path, second):
    chunks = write_and_read_chunks(write_files(tmp_path, files), path, second=second and tmp_path / second)
    assert chunks[["source", "target"]].to_numpy().tolist() == build_expected_chunks(range(0, 27, 3))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"f/a.en": join_lines(EN), "f/a.zh": join_lines(ZH[1:])}, "a.en has 28, a.zh has 27"),
        ({"f/a.en": join_lines(EN), "f/a.zh": join_lines(ZH), "f/b.en": "x"}, "b.en has no counterpart"),
        ({"f/a.en": join_lines(EN), "f/a.zh": ""}, "a.zh has 0"),
        ({"f/a.en": join_lines(ZH), "f/a.zh": join_lines(EN)}, "appear to be swapped"),
        ({"f/a.en": "x" * 200_000, "f/a.zh": "x"}, "past the limit"),
    ],
)
def test_write_chunks_rejects_invalid_input(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        write_and_read_chunks(write_files(tmp_path, files), "f")


@given(st.lists(st.integers(0, 30), min_size=2, max_size=12), st.integers(1, 5), st.integers(4, 40), st.integers(0, 9))
def test_chunks_stay_aligned_within_films_and_split_by_film(sizes, lines, max_chunks, seed):
    pairs = [(f"film{film}", f"{film}.{i}", f"{film}.{i}") for film, size in enumerate(sizes) for i in range(size)]
    chunks = list(iter_chunks(pairs, lines))
    assert len(chunks) == sum(size // lines for size in sizes)
    assert all(a == b and len({line.split(".")[0] for line in a.split()}) == 1 for _, a, b in chunks)
    if len(chunks) >= 4:
        films = np.array([film for film, _, _ in chunks])
        is_sampled, held_out = sample_chunks(
            films, np.ones(len(films)), ParallelSpec(path="x", languages="a,b", max_chunks=max_chunks, seed=seed)
        )
        assert is_sampled.sum() == min(max_chunks, len(chunks))
        assert 0 < (is_sampled & held_out).sum() < is_sampled.sum()
        assert len(set(films[is_sampled])) == 1 or not set(films[held_out]) & set(films[~held_out])


@pytest.mark.parametrize(("chunk_bytes", "expected_count"), [(1000, 2000), (40_000, 300)])
def test_default_sample_is_bounded_by_count_and_by_size(chunk_bytes, expected_count):
    spec = ParallelSpec(path="x", languages="a,b", **DEFAULT_SAMPLE_LIMITS)
    is_sampled, _ = sample_chunks(np.arange(50_000) // 20, np.full(50_000, chunk_bytes), spec)
    assert is_sampled.sum() == expected_count


@pytest.fixture
def chunks_and_encoders(tmp_path, tiny_bert):
    write_files(
        tmp_path,
        {
            "f/a.en": join_lines(f"the little boy {i}" for i in range(300)),
            "f/a.zh": join_lines(f"男孩 {i}" for i in range(300)),
        },
    )
    return write_and_read_chunks(tmp_path, "f", lines=1), [Encoder(EncoderSpec(encoder=str(tiny_bert)))] * 2


def read_file_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_embed_parallel_chunks_stores_encoder_vectors_and_regenerates_truncated_shard(
    tmp_path, chunks_and_encoders, capsys
):
    chunks, encoders = chunks_and_encoders
    arguments = tmp_path / "out", encoders, tmp_path / "scratch", tmp_path / "store"
    embed_parallel_chunks(*arguments)
    assert "300 chunks need about" in capsys.readouterr().err
    rows, before = np.array([299, 0, 130]), read_file_contents(tmp_path / "store")
    [sides] = ParallelVectors(tmp_path / "store").iter_batches([rows])
    for side, stored_vectors, encoder in zip(("source", "target"), sides, encoders, strict=True):
        for vectors, expected in zip(stored_vectors, encoder.embed_texts(chunks[side][rows]), strict=True):
            np.testing.assert_allclose(vectors, expected, atol=0.05)

    os.truncate(tmp_path / "store/shard-00001/target/vectors.npy", 1000)
    with pytest.raises(UserError, match="damaged"):
        ParallelVectors(tmp_path / "store").read_token_vectors("target", rows)
    embed_parallel_chunks(*arguments)
    assert "128 chunks need about" in capsys.readouterr().err
    assert read_file_contents(tmp_path / "store") == before


def test_embed_parallel_chunks_rejects_insufficient_disk_space(tmp_path, chunks_and_encoders, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(UserError, match="lower max_chunks"):
        embed_parallel_chunks(tmp_path / "out", chunks_and_encoders[1], tmp_path / "scratch", tmp_path / "store")
    assert not list(tmp_path.rglob("*.npy"))


def test_embed_parallel_chunks_reuses_shards_of_another_auto_precision(
    tmp_path, chunks_and_encoders, tiny_bert, monkeypatch, capsys
):
    def embed_and_detect_work(has_bfloat16, precision):
        monkeypatch.setattr(hardware, "has_native_bfloat16", lambda: has_bfloat16)
        encoders = [Encoder(EncoderSpec(encoder=str(tiny_bert), precision=precision))] * 2
        embed_parallel_chunks(tmp_path / "out", encoders, tmp_path / "scratch", tmp_path / "store")
        return "chunks need about" in capsys.readouterr().err

    assert embed_and_detect_work(True, "auto")
    before = read_file_contents(tmp_path / "store")
    assert not embed_and_detect_work(False, "auto")
    assert read_file_contents(tmp_path / "store") == before
    assert embed_and_detect_work(False, "float32")
