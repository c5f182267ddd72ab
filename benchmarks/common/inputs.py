"""Synthetic inputs of the sizes used in the papers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common.sizes import select_size
from cookietheft.corpora.synthetic import SCENES
from cookietheft.evaluation.folds import Fold, iter_folds, make_folds
from cookietheft.features.store import TokenVectors, write_store
from cookietheft.methods.base import Dataset
from cookietheft.parallel.shards import CHUNKS_PER_SHARD, SIDES, ParallelVectors, get_shard_path
from cookietheft.params import CVConfig

PITT_SIZE, MANDARIN_SIZE = select_size((498, 208), (30, 24))


def sample_word_counts(count: int, seed: int) -> np.ndarray:
    """Return `count` text lengths like those of Pitt's dialogues (mean 122.7 words, standard deviation 66.9)."""
    return np.random.default_rng(seed).gamma(3.36, 36.5, count).astype(int) + 5


def generate_texts(count: int, seed: int = 0, language: str = "en") -> list[str]:
    """Return `count` texts of random Cookie Theft words, with a full stop after about every fifth word."""
    rng = np.random.default_rng(seed)
    words = sorted({word for scene in SCENES for part in scene[language == "zh"] for word in part.split()})
    return [
        " ".join(word + " ." * (rng.random() < 0.2) for word in rng.choice(words, length))
        for length in sample_word_counts(count, seed)
    ]


def generate_vectors(lengths: np.ndarray, seed: int, shifts: np.ndarray | None = None) -> TokenVectors:
    """Return normally distributed token vectors of shape (length, 768) for each text, with its shift as their mean."""
    rng = np.random.default_rng(seed)
    shifts = np.zeros(len(lengths)) if shifts is None else shifts
    return TokenVectors.from_arrays(
        (rng.standard_normal((length, 768), np.float32) + shift).astype(np.float16)
        for length, shift in zip(lengths, shifts)
    )


def build_table(texts: list[str], labels: np.ndarray, language: str) -> pd.DataFrame:
    """Return a corpus table in which each text is from a different participant."""
    word_counts = np.array([len(text.split()) for text in texts])
    rows = pd.DataFrame({"label": labels, "group": np.arange(len(labels)), "language": language, "words": word_counts})
    return rows.assign(
        dialogue=texts, participant=texts, utterances=word_counts // 6, pauses=0, fillers=0, retracings=0
    )


def generate_dataset(count: int = PITT_SIZE, seed: int = 0, language: str = "en") -> Dataset:
    """Return a dataset of `count` random texts and their random vectors, with 1.3 tokens per word."""
    labels = np.arange(count) % 2
    vectors = generate_vectors((1.3 * sample_word_counts(count, seed)).astype(int), seed, 0.002 * labels)
    return Dataset(
        build_table(generate_texts(count, seed, language), labels, language),
        {"dialogue": vectors, "participant": vectors},
    )


def build_folds(data: Dataset, fold_count: int = 10, repeats: int = 10) -> list[Fold]:
    """Return the folds of a repeated cross-validation. Tiny mode has one repeat of two folds."""
    return list(
        iter_folds(make_folds(data.table, CVConfig(folds=select_size(fold_count, 2), repeats=select_size(repeats, 1))))
    )


def generate_parallel_vectors(directory: Path, chunk_count: int) -> ParallelVectors:
    """Write and return random vectors for parallel chunks of about 420 tokens.

    Only eight shards are written and the rest are symbolic links to them, since the paper's size would need 255 GB.
    """
    shard_count, rng = chunk_count // CHUNKS_PER_SHARD, np.random.default_rng(0)
    for shard_index in range(shard_count):
        shard_path = get_shard_path(directory, shard_index)
        if shard_index >= 8:
            shard_path.symlink_to(get_shard_path(directory, shard_index % 8))
            continue
        for side in SIDES:
            vectors = generate_vectors(
                select_size(rng.normal(420, 60, CHUNKS_PER_SHARD), np.full(CHUNKS_PER_SHARD, 4)).astype(int),
                int(rng.integers(1 << 30)),
            )
            write_store(shard_path / side, [""] * CHUNKS_PER_SHARD, vectors, {})
            np.save(shard_path / f"{side}-means.npy", vectors.compute_means())
    np.save(directory / "held_out.npy", rng.random(shard_count * CHUNKS_PER_SHARD) < 0.1)
    (directory / "manifest.json").write_text(json.dumps({side: {"width": 768} for side in SIDES}))
    return ParallelVectors(directory)


def write_chat_corpus(
    directory: Path, count: int, language: str = "en", seed: int = 0, first_speaker_id: int = 0
) -> Path:
    """Write `count` CHAT files of Pitt's length and layout, with markup and a dependent tier. Return `directory`."""
    language_code, speaker_ids = {"en": "eng", "zh": "zho"}[language], first_speaker_id + np.arange(count) * 3 // 5
    for file_index, (text, speaker_id) in enumerate(zip(generate_texts(count, seed, language), speaker_ids)):
        diagnosis = ("Control", "ProbableAD")[speaker_id % 2]
        lines = [
            f"*{'INV' if index % 9 == 0 else 'PAR'}:\t"
            f"{'&-uh ' * (index % 4 == 1)}{line}{' [/] (.)' * (index % 5 == 2)} ."
            f" \x15{index}_{index + 1}\x15\n%mor:\t{' '.join(f'n|{word}' for word in line.split())} .\n"
            for index, line in enumerate(filter(None, text.removesuffix(" .").split(" . ")))
        ]
        path = directory / ("Control", "Dementia")[speaker_id % 2] / "cookie" / f"{speaker_id:04}-{file_index % 5}.cha"
        path.parent.mkdir(parents=True, exist_ok=True)
        demographics = f"{60 + speaker_id % 25};|{('male', 'female')[bool(speaker_id % 3)]}|{diagnosis}"
        header = f"@ID:\t{language_code}|Pitt|PAR|{demographics}||Participant|25||"
        path.write_text(
            f"@UTF8\n@Begin\n@Languages:\t{language_code}\n{header}\n{''.join(lines)}@End\n", encoding="utf-8"
        )
    return directory
