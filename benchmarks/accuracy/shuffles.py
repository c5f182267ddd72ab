"""A negative control: with labels shuffled by speaker, each default method must be at chance on the public tasks."""

from dataclasses import replace

import numpy as np

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import print_measurement
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.registry import load_method
from cookietheft.study.planner import DEFAULT_METHODS

SHUFFLE_COUNT = select_size(20, 1)


def main() -> None:
    """Print each method's mean balanced accuracy over the shuffles, and its distance from 0.5."""
    for task in public_datasets.PUBLIC_TASKS:
        data = public_datasets.embed_table(public_datasets.load_public_task(task))
        speaker_labels = data.table.groupby("group")["label"].first()
        accuracies = np.empty((SHUFFLE_COUNT, len(DEFAULT_METHODS)))
        for seed in range(SHUFFLE_COUNT):
            labels = dict(zip(speaker_labels.index, np.random.default_rng(seed).permutation(speaker_labels)))
            shuffled = replace(data, table=data.table.assign(label=data.table["group"].map(labels)))
            for index, name in enumerate(DEFAULT_METHODS):
                cv_result = cross_validate(load_method(name, {}), shuffled, inputs.build_folds(shuffled, 10, 1))
                accuracies[seed, index] = summarize_scores(Scores.from_frame(cv_result.scores))["balanced_accuracy"]
        for name, mean in zip(DEFAULT_METHODS, accuracies.mean(0)):
            print_measurement(f"{task}, {name}: {mean:.3f}, distance from 0.5", abs(mean - 0.5), "", at_most=0.06)
