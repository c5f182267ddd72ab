"""The benefit of cross-lingual transfer: few-shot from German to Czech, and zero-shot from English to Portuguese."""

from dataclasses import replace

import numpy as np

from benchmarks.common import public_datasets
from benchmarks.common.paired_bootstrap import PairedBootstrap, format_with_standard_error, sample_fold
from benchmarks.common.sizes import select_size
from benchmarks.common.tables import ResultsTable, build_method
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import Fold
from cookietheft.methods.base import Dataset

CLASS_SIZES = select_size((20, 5), (3,))
"""The numbers of training participants per class."""
REPEATS = select_size(range(6, 16), range(1))
"""The repeat indices, which seed the training sets. Repeats 0 to 5 were used to choose the default settings."""


def evaluate_few_shot(data: Dataset, class_size: int) -> None:
    """Print each method's metrics when it is trained on `class_size` target-language participants per class."""
    folds = [sample_fold(data.labels, class_size, repeat) for repeat in REPEATS]
    bootstrap = PairedBootstrap(data.table, len(folds), seed=0)
    names = ("contrastive", "bilingual", "aligned")
    runs = [cross_validate(build_method(name), data, folds).scores for name in names]
    for metric in ("balanced accuracy", "AUC"):
        estimates = [bootstrap.compute_metric(metric, scores) for scores in runs]
        cells = [f"{name} {format_with_standard_error(estimate)}" for name, estimate in zip(names, estimates)]
        gain = f"bilingual minus contrastive {format_with_standard_error(estimates[1] - estimates[0], '+')}"
        print(f"{class_size} + {class_size}, {metric}:", *cells, gain, sep="   ", flush=True)


def evaluate_zero_shot() -> None:
    """Print each method's metrics on Portuguese support conversations, when it is trained on English labels only."""
    english, portuguese, parallel = public_datasets.load_support_chats()
    data = replace(
        public_datasets.embed_table(portuguese), source=public_datasets.embed_table(english), parallel=parallel
    )
    table = ResultsTable(data, [Fold("external", 0, np.empty(0, int), np.arange(len(data)))])
    print("Support conversations, with no Portuguese training labels. The target for bilingual is 0.85.")
    for name in ("bilingual", "aligned"):
        table.evaluate_method(name)


def main() -> None:
    """Print the few-shot and zero-shot results."""
    data = public_datasets.load_german_to_czech()
    for class_size in CLASS_SIZES:
        evaluate_few_shot(data, class_size)
    evaluate_zero_shot()
