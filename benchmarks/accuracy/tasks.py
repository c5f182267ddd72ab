"""How often `predict` withholds a label as off-topic: for another task, and for new participants on the same task."""

import numpy as np
import pandas as pd

from benchmarks.common import public_datasets
from benchmarks.common.sizes import select_size
from cookietheft.prediction.screening import MIN_WORDS, TopicProfile
from cookietheft.transcripts.language import is_word

REPEAT_COUNT = select_size(100, 1)


def load_picture_descriptions(name: str) -> pd.DataFrame:
    """Return the learners' descriptions of the picture `name` that are long enough to score.

    Levels 1 to 4 are the cases.
    """
    rows = pd.read_csv(public_datasets.get_dataset_directory("nict-jle") / f"{name}.csv").dropna(subset="text")
    texts = [public_datasets.parse_monologue(text)["participant"] for text in rows["text"]]
    table = pd.DataFrame({"participant": texts, "group": rows["id"], "label": rows["level"] < 5, "language": "en"})
    return table[[sum(map(is_word, text.split())) >= MIN_WORDS for text in texts]]


def compute_off_topic_rates(same_task: pd.DataFrame, other_task: pd.DataFrame, train_size: int) -> pd.Series:
    """Return the off-topic rates of `other_task`, of the held-out rows of `same_task`, and of the cases among those.

    The rates are averaged over random training sets of `train_size` participants from `same_task`.
    """
    rng = np.random.default_rng(1)
    repeats = []
    for _ in range(REPEAT_COUNT):
        is_train = same_task["group"].isin(rng.choice(same_task["group"].unique(), train_size, replace=False))
        topic = TopicProfile.from_table(same_task[is_train])
        held_out = same_task[~is_train]
        repeats.append(
            held_out.assign(
                is_off_topic=held_out["participant"].map(topic.is_off_topic),
                other_task_rate=other_task["participant"].map(topic.is_off_topic).mean(),
            )
        )
    results = pd.concat(repeats)
    cases = results[results["label"] == 1]
    return pd.Series(
        {
            "other": results["other_task_rate"].mean(),
            "same": results["is_off_topic"].mean(),
            "cases": cases["is_off_topic"].mean(),
        }
    )


def main() -> None:
    """Print the off-topic rates for each pair of tasks and each training set size."""
    corpora = {name: public_datasets.load_public_task(name) for name in public_datasets.PUBLIC_TASKS}
    corpora["Cinderella"] = pd.concat([corpora["Cinderella AD"], corpora["Cinderella MCI"]]).drop_duplicates("id")
    corpora |= {name: load_picture_descriptions(name) for name in ("restaurant", "room")}
    trials = [
        ("Cinderella AD", "Wallet MCI", (15, 36)),
        ("Cinderella MCI", "Wallet MCI", (15, 36)),
        ("Wallet MCI", "Cinderella", (15, 31)),
        ("restaurant", "room", (20, 200)),
        ("room", "restaurant", (20, 200)),
    ]
    print("Labels withheld for: the other task (target 85% or more), the same task (5% or less), and its cases only")
    for task, other_task, sizes in trials:
        for size in sizes:
            rates = compute_off_topic_rates(corpora[task], corpora[other_task], size)
            print(f"{task:<16}{size:>4} speakers, {other_task:<12}", *(f"{rate:7.1%}" for rate in rates), flush=True)
        rates = compute_off_topic_rates(corpora[task].assign(language="und"), corpora[other_task], sizes[0])
        print(f"{task:<16}{sizes[0]:>4} speakers, no word list", *(f"{rate:7.1%}" for rate in rates), flush=True)
