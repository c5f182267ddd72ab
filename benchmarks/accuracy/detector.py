"""`ensemble` compared with its first four views and with `tfidf`, on patients and on learners of English.

The learners are numerous enough to rank the methods. A design change is adopted if it helps on one kind of data and
harms neither:

- It helps if the patients' mean balanced accuracy or AUC, or the learners' mean AUC at 20 + 20 or RMSE, improves by
  more than the standard error of the paired difference.
- It harms if any of these, or the learners' AUC at 100 + 100, worsens by more than that standard error.

Among designs that pass and cannot be ranked, the simplest is chosen.

The learners' stories are held out to test a finished design, and must never be used to choose one. To run that test,
use `python -m benchmarks.accuracy.detector`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.common import inputs, public_datasets
from benchmarks.common.paired_bootstrap import PairedBootstrap, format_with_standard_error, sample_fold
from benchmarks.common.sizes import select_size
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import Fold, iter_folds, make_folds
from cookietheft.methods.base import Dataset
from cookietheft.methods.registry import load_method
from cookietheft.params import CVConfig
from cookietheft.targets import RegressionTarget, logit

METHODS = {
    "ensemble": load_method("ensemble", {}),
    "four views": load_method("ensemble", {"views": "words,characters,vectors,measures"}),
    "tfidf": load_method("tfidf", {}),
}
REPEATS_BY_CLASS_SIZE = select_size({20: 40, 100: 10}, {5: 2})
"""The number of random training sets, by the number of training participants per class."""
_MIN_TEST_CLASS_SIZE = 10


class Trial(NamedTuple):
    """A dataset with its folds and metrics. The results of trials in the same category are averaged."""

    category: str
    name: str
    data: Dataset
    folds: list[Fold]
    metrics: tuple[str, ...]


def iter_patient_trials() -> Iterator[Trial]:
    """Yield a trial for each public clinical task."""
    for name in public_datasets.PUBLIC_TASKS:
        data = public_datasets.embed_table(public_datasets.load_public_task(name))
        yield Trial("Patients", name, data, inputs.build_folds(data), ("balanced accuracy", "AUC"))


def iter_learner_trials(rows: pd.DataFrame) -> Iterator[Trial]:
    """Yield classification and regression trials for each prompt that has enough participants.

    Prompts are not pooled, because the interviewer chose them by the learner's level.
    """
    for prompt, prompt_rows in rows.groupby("prompt"):
        min_class_size = np.bincount(prompt_rows["label"], minlength=2).min()
        sizes = [size for size in REPEATS_BY_CLASS_SIZE if min_class_size >= size + _MIN_TEST_CLASS_SIZE]
        if not sizes:
            continue
        data = public_datasets.embed_table(prompt_rows.reset_index(drop=True))
        for size in sizes:
            sampled_folds = [sample_fold(data.labels, size, repeat) for repeat in range(REPEATS_BY_CLASS_SIZE[size])]
            yield Trial(f"Learners, {size} + {size}", str(prompt), data, sampled_folds, ("AUC",))
        level_data = replace(
            data, table=data.table.assign(label=data.table["level"] * 1.0), target=RegressionTarget(name="level")
        )
        folds = iter_folds(
            make_folds(level_data.table, CVConfig(folds=select_size(10, 2), repeats=2), level_data.target)
        )
        yield Trial("Learners' level", str(prompt), level_data, list(folds), ("RMSE",))


def compute_calibration_slope(scores: pd.DataFrame) -> float:
    """Return the slope of a logistic regression of the label on the predicted log-odds, pooled over repeats."""
    log_odds = logit(scores["score"].to_numpy())[:, None]
    return LogisticRegression(alpha=0).fit(log_odds, scores["label"]).coef_.item()


def print_row(title: str, estimates: np.ndarray) -> None:
    """Print `estimates`, of shape (methods, 1 + resamples), then the first method minus each of the others."""
    gains = [format_with_standard_error(estimates[0] - other, "+") for other in estimates[1:]]
    print(f"{title:<46}", *map(format_with_standard_error, estimates), *gains, sep="   ", flush=True)


def run_trials(trials: list[Trial]) -> None:
    """Cross-validate `METHODS` on each of `trials`, and print each trial's metrics and each category's means."""
    print(
        *METHODS,
        "then the first minus each of the others. Standard errors are over participants and repeats.",
        sep=", ",
    )
    estimates_by_title: dict[str, list[np.ndarray]] = {}
    for trial in trials:
        # The seed differs by task, so tasks are resampled independently, although the Cinderella tasks share controls.
        bootstrap = PairedBootstrap(trial.data.table, trial.folds[-1].repeat + 1, seed=sum(trial.name.encode()))
        runs = [cross_validate(method, trial.data, trial.folds).scores for method in METHODS.values()]
        for metric in trial.metrics:
            estimates = np.array([bootstrap.compute_metric(metric, scores) for scores in runs])
            estimates_by_title.setdefault(f"{trial.category}, mean {metric}", []).append(estimates)
            print_row(f"{trial.category}, {trial.name}, {metric}", estimates)
        if "AUC" in trial.metrics:
            print(
                f"{'  calibration slope':<46}", *(f"{compute_calibration_slope(run):<13.2f}" for run in runs), sep="   "
            )
    for title, trial_estimates in estimates_by_title.items():
        print_row(title, np.mean(trial_estimates, 0))


def main() -> None:
    """Run the trials on the patients and on the learners' two picture descriptions."""
    run_trials(
        [
            *iter_patient_trials(),
            *iter_learner_trials(public_datasets.load_english_learners("restaurant")),
            *iter_learner_trials(public_datasets.load_english_learners("room")),
        ]
    )


if __name__ == "__main__":
    run_trials(list(iter_learner_trials(public_datasets.load_english_learners("stories"))))
