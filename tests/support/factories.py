"""Factories of synthetic texts, files, tables and datasets."""

import io
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

from cookietheft.corpora.loader import read_corpus
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.features.store import TokenVectors, write_store
from cookietheft.methods.base import Dataset
from cookietheft.parallel.shards import CHUNKS_PER_SHARD, SIDES, ParallelVectors, get_shard_path
from cookietheft.params import CorpusSpec, CVConfig

_VOCABULARY_TEXT = """the boy girl mother is and a taking cookies from jar stool tipping over water sink window
plate drying floor wet garden open cups counter curtains reaching quiet children she he there"""
WORDS = _VOCABULARY_TEXT.split()


TESTS_DIRECTORY = Path(__file__).parents[1]


def make_sentence(seed, word_count=30):
    """Return `word_count` random words from `WORDS`, joined by spaces."""
    return " ".join(random.Random(seed).choices(WORDS, k=word_count))


def make_chat(speech, group="", corpus="Clinic", extra_lines="", speaker_code="PAR", education_field="12", age="70;"):
    """Return the text of a CHAT file with one investigator prompt, followed by `speech` from `speaker_code`.

    The Pitt corpus stores the MMSE score in `education_field`. `extra_lines` are inserted after the headers.
    """
    return (
        f"@UTF8\n@Begin\n@Languages:\teng\n@Participants:\t{speaker_code} Participant, INV Investigator\n"
        f"@ID:\teng|{corpus}|{speaker_code}|{age}|female|{group}||Participant|{education_field}||\n"
        f"@ID:\teng|{corpus}|INV|||||Investigator|||\n{extra_lines}"
        f"*INV:\ttell me .\n*{speaker_code}:\t{speech} .\n@End\n"
    )


def write_files(root, files):
    """Write `files`, a mapping from relative path to text or bytes, under `root`, and return `root`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def make_table(texts, labels, language="en"):
    """Return a corpus table with one participant per text, and no demographics."""
    columns = {"dialogue": texts, "participant": texts, "interviewer": "", "label": labels, "language": language}
    row_ids = [str(row) for row in range(len(labels))]
    counts = {
        "words": [len(text.split()) for text in texts],
        "utterances": 1,
        "pauses": 0,
        "fillers": 0,
        "retracings": 0,
    }
    missing_values = {"age": np.nan, "education": np.nan, "mmse": np.nan, "sex": None, "partition": None}
    return pd.DataFrame(columns | {"id": row_ids, "speaker": row_ids, "group": row_ids} | counts | missing_values)


def make_dataset(count=80, width=16, strength=3.0, seed=0, manifest=None):
    """Return a dataset of random token vectors and words. Each case token is shifted by `strength`; 0 gives noise."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    shift = strength * rng.standard_normal(width) / np.sqrt(width)
    arrays = [
        (rng.standard_normal((rng.integers(8, 30), width)) + 1 + shift * label).astype(np.float32) for label in labels
    ]
    texts = [
        make_sentence(f"{seed}-{row}", 12) + " thing thing thing" * bool(label and strength)
        for row, label in enumerate(labels)
    ]
    vectors = TokenVectors.from_arrays(arrays, manifest)
    return Dataset(make_table(texts, labels), {"dialogue": vectors, "participant": vectors})


def make_dataset_folds(data, folds=4, repeats=1):
    """Return the list of cross-validation folds of `data`."""
    return list(iter_folds(make_folds(data.table, CVConfig(folds=folds, repeats=repeats))))


def evaluate_method(method, data, folds=4, repeats=1):
    """Cross-validate `method` on `data`, and return the summary metrics."""
    return summarize_scores(
        Scores.from_frame(cross_validate(method, data, make_dataset_folds(data, folds, repeats)).scores)
    )


def write_parallel_shards(directory, sources, targets, held_out_count):
    """Write token vectors in the shard layout of the embed_parallel stage, and return them as `ParallelVectors`."""
    for shard_index, start in enumerate(range(0, len(sources), CHUNKS_PER_SHARD)):
        for side, arrays in zip(SIDES, (sources, targets)):
            shard_arrays = [array.astype(np.float16) for array in arrays[start : start + CHUNKS_PER_SHARD]]
            shard_path = get_shard_path(directory, shard_index)
            write_store(shard_path / side, [""] * len(shard_arrays), shard_arrays, {})
            np.save(shard_path / f"{side}-means.npy", TokenVectors.from_arrays(shard_arrays).compute_means())
    np.save(directory / "held_out.npy", np.arange(len(sources)) < held_out_count)
    (directory / "manifest.json").write_text(json.dumps({side: {"width": sources[0].shape[1]} for side in SIDES}))
    return ParallelVectors(directory)


def make_bilingual_dataset(directory, count=40, strength=3.0, chunk_count=200, width=16):
    """Return a dataset with a source corpus and parallel vectors, which are written to `directory`.

    The target vectors are rotated and shifted from the source space, so the source helps only after alignment.
    """
    rng = np.random.default_rng(1)
    rotation, offset = np.linalg.qr(rng.standard_normal((width, width)))[0], rng.standard_normal(width)

    def map_to_target_space(arrays):
        return [
            (array @ rotation + offset + 0.1 * rng.standard_normal(array.shape)).astype(np.float32) for array in arrays
        ]

    combined = make_dataset(count + 60, width, strength)
    source, target = combined.take(np.arange(60)), combined.take(np.arange(60, count + 60))
    vectors = TokenVectors.from_arrays(map_to_target_space(target.vectors("dialogue")))
    source_chunks = [
        rng.standard_normal((rng.integers(4, 9), width)) + 1 + rng.standard_normal(width) for _ in range(chunk_count)
    ]
    target_chunks = map_to_target_space(np.vstack([chunk, chunk]) for chunk in source_chunks)
    parallel = write_parallel_shards(directory, source_chunks, target_chunks, chunk_count // 5)
    return Dataset(target.table.reset_index(drop=True), {"dialogue": vectors}, source, parallel)


def load_corpus(path, excluded=(), **options):
    """Return the corpus at `path`. `options` are fields of `CorpusSpec`."""
    return read_corpus(CorpusSpec(path=path, **options), excluded)


def make_xlsx(rows, sheet="Sheet1"):
    """Return the bytes of an Excel workbook with `rows` in its only sheet."""
    workbook = openpyxl.Workbook()
    workbook.active.title = sheet
    for row in rows:
        workbook.active.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()
