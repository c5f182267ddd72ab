"""How often the repeat-visit check rejects a valid corpus, and how often it detects undeclared repeat visits."""

import random
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.common.sizes import select_size
from benchmarks.common.timing import print_measurement
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.speaker_ids import AmbiguousSpeakersError
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec

_ID_TEMPLATES = (
    "P{number:03}",
    "{site}-{number_in_site:03}",
    "{site}/{number_in_site:03}",
    "{site}{number_in_site}_{date}",
    "{initials}_{number}",
)
_COGNITIVE_TESTS = {
    "ACE-III": (92, 70, 6),
    "RAVLT": (45, 25, 8),
    "TMT-B": (80, 170, 30),
    "BNT": (55, 44, 5),
    "FAS": (40, 27, 9),
}
"""For each test: the mean score of controls, the mean score of cases, and the standard deviation."""
_INITIALS = "AAABCCDDEFGHHJJJKLLMMMNPRRSSSTW"
_WORDS = ["boy", "girl", "jar", "stool", "water", "sink", "plate", "the", "is", "a"]


def generate_metadata(rng: random.Random) -> pd.DataFrame:
    """Return a clinic's metadata table, with one visit for each of 16 to 100 participants and some typical columns."""
    sites, id_template = ["LON", "EDI", "MAN"][: rng.randint(1, 3)], rng.choice(_ID_TEMPLATES)
    columns = [
        name
        for name in ("site", "participant", "initials", "age", "sex", "date", *_COGNITIVE_TESTS)
        if rng.random() < 0.5
    ]
    count, site_counts, rows = rng.randint(16, 100), Counter[str](), []
    for number, is_case in enumerate([*rng.sample([False, True] * count, count - 2), False, True], 1):
        site = rng.choice(sites)
        site_counts[site] += 1
        row = {"site": site, "initials": "".join(rng.choices(_INITIALS, k=2)), "participant": f"{site}{number}"}
        row |= {"date": f"2021-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}", "sex": rng.choice("FM")}
        row |= {name: str(max(round(rng.gauss(test[is_case], test[2])), 0)) for name, test in _COGNITIVE_TESTS.items()}
        row["age"] = str(rng.randint(60, 88))
        file_id = id_template.format(number=number, number_in_site=site_counts[site], **row)
        rows.append({"id": file_id, "diagnosis": ("HC", "AD")[is_case]} | {column: row[column] for column in columns})
    return pd.DataFrame(rows)


def add_undeclared_visits(metadata: pd.DataFrame, rng: random.Random) -> pd.DataFrame:
    """Return `metadata` with a second visit for half of the participants.

    The only evidence of these visits is in the file names or in a numeric column.
    """
    metadata = metadata.drop(columns="participant", errors="ignore").assign(
        UID=rng.sample(range(1, 900), len(metadata))
    )
    visits = pd.concat([metadata.assign(visit=1), metadata[::2].assign(visit=2)], ignore_index=True)
    participant_ids, visit_numbers = visits["UID"].map("{:03}".format), visits.pop("visit").astype(str)
    evidence = rng.choice(["name", "date", "column"])
    if evidence == "column":
        return visits.assign(id=[f"rec{rng.getrandbits(32)}" for _ in visit_numbers])
    dates = [f"2{year}{rng.randint(1, 12):02}{rng.randint(1, 28):02}" for year in visit_numbers]
    return visits.drop(columns="UID").assign(
        id="P" + participant_ids + "_" + visit_numbers if evidence == "name" else dates + participant_ids
    )


def find_read_error(metadata: pd.DataFrame, rng: random.Random) -> UserError | None:
    """Write a corpus for `metadata`, and return the error from reading it, or None if it is accepted."""
    with tempfile.TemporaryDirectory() as directory:
        for path in (Path(directory, "speech", f"{stem}.txt") for stem in metadata["id"]):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(" ".join(rng.choices(_WORDS, k=40)))
        metadata.to_csv(labels_path := Path(directory, "labels.csv"), index=False)
        try:
            read_corpus(CorpusSpec(path=Path(directory, "speech"), labels=labels_path, language="en"))
        except UserError as error:
            return error
    return None


def evaluate_repeat_visit_check(corpus_count: int) -> tuple[list[str], float]:
    """Return the error messages for `corpus_count` valid corpora, and the detection rate for undeclared visits.

    The detection rate is measured on a quarter as many corpora.
    """
    generators = [random.Random(seed) for seed in range(corpus_count)]
    valid_errors = [find_read_error(generate_metadata(rng), rng) for rng in generators]
    visit_errors = [find_read_error(add_undeclared_visits(generate_metadata(rng), rng), rng) for rng in generators[::4]]
    detection_count = sum(isinstance(error, AmbiguousSpeakersError) for error in visit_errors)
    return [str(error) for error in valid_errors if error], detection_count / len(visit_errors)


def main() -> None:
    """Print the false positive rate, the detection rate, and the message of each false positive."""
    false_positives, detection_rate = evaluate_repeat_visit_check(corpus_count := select_size(1000, 4))
    print_measurement(
        f"valid corpora rejected, of {corpus_count:,}", 100 * len(false_positives) / corpus_count, "%", at_most=1
    )
    print_measurement("corpora with undeclared repeat visits detected", 100 * detection_rate, "%", at_least=100)
    print(*(message[:150] for message in false_positives), sep="\n")
