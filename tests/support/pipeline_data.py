"""Corpora and output readers that several pipeline tests use."""

import json
import random

import pandas as pd

from tests.support.factories import make_sentence, write_files


def write_two_site_corpus(root, seed, participant_count=60, sites=("Leeds", "York")):
    """Write a corpus of two sites and two tasks under `root`, and return its command-line options.

    80% of the controls are at `sites[0]`, and 80% of the cases at `sites[1]`. The speech depends on the site, but not
    on the diagnosis. Every seventh participant lacks the story task.
    """
    files, rows = {}, []
    for participant in range(participant_count):
        is_case = participant % 2
        site = sites[is_case if participant % 10 < 8 else 1 - is_case]
        for task in ("picture", "story") if participant % 7 else ("picture",):
            name = f"{seed}{participant:02}_{task}.txt"
            dialect_words = {"Leeds": " nowt owt", "York": " aye grand"}[site] * random.Random(name).choice([1, 2])
            files[f"speech/{name}"] = make_sentence(name) + f" {task}" * 2 + dialect_words
            rows.append((name, f"{seed}{participant:02}", "AD" if is_case else "Control", task, site))
    labels = pd.DataFrame(rows, columns=["file", "person", "label", "task", "site"])
    write_files(root, files | {"sheet.csv": labels.to_csv(index=False)})
    return "--corpus", root / "speech", "--labels", root / "sheet.csv"


def find_parquet_files(directory, text):
    """Return the Parquet files under `directory` that contain `text`, whatever their suffix."""
    files = [path for path in directory.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"PAR1"]
    return [path for path in files if text in pd.read_parquet(path).to_csv()]


def get_scores(predictions):
    """Return the probability and prediction columns of `predictions` as a flat list, row by row."""
    return predictions.filter(regex="^(probability|prediction)").to_numpy().ravel().tolist()


def parse_json_output(output):
    """Return the JSON object in a command's `output`, ignoring the text around it."""
    return json.loads(output[output.index("{") : output.rindex("}") + 1])
