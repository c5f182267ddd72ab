"""Loading and embedding of the public datasets. Embeddings are cached under data/bench."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common.inputs import build_table
from benchmarks.common.sizes import CACHE_DIRECTORY, select_encoder, select_size
from cookietheft.corpora.loader import read_corpus
from cookietheft.features.embedding import DiskCache, compute_token_vectors
from cookietheft.features.encoder import Encoder
from cookietheft.methods.base import Dataset
from cookietheft.parallel.embedding import embed_parallel_chunks
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.parallel.text import write_chunks
from cookietheft.params import CorpusSpec, EncoderSpec, ParallelSpec, ReadOptions
from cookietheft.transcripts.read import parse_transcript_text

PUBLIC_TASKS = {
    "Cinderella AD": ("Cinderella", "ADs", None),
    "Cinderella MCI": ("Cinderella", "MCIs", None),
    "Wallet MCI": ("Wallet", "MCIs", r"^(\d+)_"),
}
"""For each clinical task: its directory in DNLT-BP, the subdirectory of its cases, and its speaker id pattern."""
_CLIENT_IDS = ("0015800001EMz0vAAD", "#CLIENT-02#")
_PLACEHOLDER_PATTERN = re.compile(r"#[A-Z_]+#|\b[A-Z]{3,}(?:[-_][A-Z]+)*\b")


def get_dataset_directory(name: str) -> Path:
    """Return the directory of the dataset `name`, or exit if COOKIETHEFT_DATA is not set."""
    if "COOKIETHEFT_DATA" not in os.environ:
        sys.exit("COOKIETHEFT_DATA is not set; set it to the directory of public datasets (see docs/development.md)")
    return Path(os.environ["COOKIETHEFT_DATA"], name)


def parse_monologue(text: str) -> dict[str, Any]:
    """Return the corpus table row for `text`, parsed as with `--monologue`."""
    return parse_transcript_text(text, options=ReadOptions(monologue=True)).build_speech_row()


def embed_table(rows: pd.DataFrame, encoder_name: str = "auto") -> Dataset:
    """Return a dataset of `rows` with their token vectors."""
    encoder = Encoder(EncoderSpec(encoder=select_encoder(encoder_name)), rows["language"].iloc[0])
    vectors = compute_token_vectors(encoder, rows["dialogue"].tolist(), DiskCache(CACHE_DIRECTORY / "vectors"))
    return Dataset(rows, {"dialogue": vectors, "participant": vectors})  # no public dataset has interviewer speech


def load_public_task(name: str) -> pd.DataFrame:
    """Return the corpus table of one of `PUBLIC_TASKS`."""
    story, case_directory, speaker_id_pattern = PUBLIC_TASKS[name]
    path = get_dataset_directory("dnlt-bp") / story
    return read_corpus(
        CorpusSpec(
            path=path, language="pt", cases=[case_directory], controls=["Controls"], speaker_id=speaker_id_pattern
        )
    ).table


def load_english_learners(name: str) -> pd.DataFrame:
    """Return the transcripts of learners of English, with a `level` from 1 to 9. Levels 1 to 4 are the cases."""
    rows = pd.read_csv(get_dataset_directory("nict-jle") / f"{name}.csv").dropna(subset="text", ignore_index=True)[
        : select_size(None, 120)
    ]
    table = pd.DataFrame([parse_monologue(text) for text in rows["text"]])
    metadata = {"group": rows["id"], "level": rows["level"], "prompt": rows.get("prompt", name)}
    return table.assign(label=(rows["level"] < 5).astype(int), language="en", **metadata)


def load_merlin_letters(language: str, max_per_class: int | None = None) -> pd.DataFrame:
    """Return MERLIN's letters at levels A2 (the cases) and B1, with a seeded sample of `max_per_class` of each."""
    rows = pd.read_csv(get_dataset_directory("merlin") / f"{language}.csv").query("level in ('A2', 'B1')")
    rows = rows.sample(frac=1, random_state=0).groupby("level").head(select_size(max_per_class or len(rows), 12))
    return _build_monologue_table(rows["text"], rows["level"] == "A2", rows["id"], language)


def load_mandarin_speakers() -> pd.DataFrame:
    """Return conversations in Mandarin. Learners are the cases."""
    rows = pd.read_csv(get_dataset_directory("spoken-mandarin") / "conversations.csv")
    return _build_monologue_table(
        rows["text"].str[: select_size(None, 50)], rows["label"] == "learner", rows["person"], "zh"
    )


def _build_monologue_table(texts: pd.Series, is_case: pd.Series, speakers: pd.Series, language: str) -> pd.DataFrame:
    table = pd.DataFrame([parse_monologue(text) for text in texts])
    ids = speakers.to_numpy()
    return table.assign(label=is_case.to_numpy(int), group=ids, speaker=ids, language=language, partition=None)


def load_news_parallel(source: str, target: str) -> ParallelVectors:
    """Return the vectors of NTREX's German and Czech news, in chunks of three lines."""
    path = get_dataset_directory("ntrex") / "de-cs.csv"
    spec = ParallelSpec(path=path, languages=(source, target), lines=3, max_chunks=select_size(None, 30))
    return embed_parallel_text(f"ntrex-{source}", spec)


def load_german_to_czech() -> Dataset:
    """Return all Czech letters, with 300 German letters as the source corpus and the news as parallel text."""
    source, target = embed_table(load_merlin_letters("de", 150)), embed_table(load_merlin_letters("cs"))
    return replace(target, source=source, parallel=load_news_parallel("de", "cs"))


def embed_parallel_text(name: str, spec: ParallelSpec, layer: int = -2) -> ParallelVectors:
    """Return the vectors from `layer` of the parallel text in `spec`, cached under `name`."""
    write_chunks(spec, chunks_path := CACHE_DIRECTORY / f"{name}.parquet")
    encoders = [Encoder(EncoderSpec(encoder=select_encoder(), layer=layer), language) for language in spec.languages]
    embed_parallel_chunks(chunks_path, encoders, CACHE_DIRECTORY / "shards", CACHE_DIRECTORY / name)
    return ParallelVectors(CACHE_DIRECTORY / name)


def load_subtitles_parallel() -> ParallelVectors:
    """Return the vectors of English and Mandarin subtitles, in chunks of 50 lines."""
    spec = ParallelSpec(
        path=get_dataset_directory("tvsub-zh-en"),
        languages=("en", "zh"),
        lines=select_size(50, 5),
        max_chunks=select_size(900, 30),
        held_out=1 / 6,
    )
    return embed_parallel_text("tvsub", spec)


def load_support_chats() -> tuple[pd.DataFrame, pd.DataFrame, ParallelVectors]:
    """Return English conversations for training, Portuguese ones for testing, and the rest as parallel text.

    A conversation's label is the client that it belongs to.
    """
    lines = pd.concat(map(pd.read_csv, sorted(get_dataset_directory("wmt24-chat-en-pt").glob("*/en-pt.csv")))).fillna(
        ""
    )
    is_from_portuguese = (lines["source_language"] == "pt-br").to_numpy()
    for language, first, second in (("en", "reference", "source"), ("pt", "source", "reference")):
        lines[language] = [
            _PLACEHOLDER_PATTERN.sub("", line) for line in np.where(is_from_portuguese, lines[first], lines[second])
        ]
    chats = lines.groupby("doc_id").agg({"en": "\n".join, "pt": "\n".join, "client_id": "first"})
    chats = chats[chats["client_id"].isin(_CLIENT_IDS)].sample(frac=1, random_state=0)
    split_indices = chats.groupby("client_id").cumcount() % 3

    def build_split_table(split_index: int, language: str) -> pd.DataFrame:
        split_chats = chats[split_indices == split_index]
        texts = [parse_monologue(text)["dialogue"] for text in split_chats[language]]
        return build_table(texts, (split_chats["client_id"] == _CLIENT_IDS[1]).to_numpy(int), language)

    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    parallel_lines = lines[~lines["doc_id"].isin(chats.index[split_indices < 2])]
    parallel_lines[["doc_id", "en", "pt"]].set_axis(["doc", "en", "pt"], axis=1).to_csv(
        CACHE_DIRECTORY / "chats.csv", index=False
    )
    parallel = embed_parallel_text(
        "chats",
        ParallelSpec(
            path=CACHE_DIRECTORY / "chats.csv", languages=("en", "pt"), lines=10, max_chunks=select_size(None, 30)
        ),
    )
    return build_split_table(0, "en"), build_split_table(1, "pt"), parallel
