"""The bias from choosing among settings, on Cinderella's 40 stories with permuted labels. Chance is 0.5."""

from dataclasses import replace

import numpy as np

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import select_size
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.selection import estimate_selected_performance
from cookietheft.methods.base import Dataset, Method, prepare_dataset
from cookietheft.methods.registry import load_method

_GRID: dict[str, list] = {"views": ["words", "stems", "characters", "measures", "words,stems"], "penalty": [0.1, 2]}


def main() -> None:
    """Print the mean balanced accuracy of each estimate over the permutations, with its standard error."""
    data = Dataset(public_datasets.load_public_task("Cinderella MCI"))
    methods = {
        "tfidf_tuned": load_method("tfidf", {"tune": {"c": [0.1, 1, 10]}}),
        "ensemble_tuned": load_method("ensemble", {"tune": _GRID}),
    }
    settings = [{"views": views, "penalty": penalty} for views in _GRID["views"] for penalty in _GRID["penalty"]]
    candidates = [load_method("ensemble", values) for values in settings]
    prepared = {id(method): prepare_dataset(method, data) for method in (*methods.values(), *candidates)}

    def compute_scores(method: Method, labels: np.ndarray, folds: list[Fold]) -> Scores:
        shuffled = replace(prepared[id(method)], table=data.table.assign(label=labels))
        return Scores.from_frame(cross_validate(method, shuffled, folds).scores)

    rows = []
    for seed in range(select_size(100, 2)):
        labels = np.random.default_rng(seed).permutation(data.labels)
        folds = inputs.build_folds(Dataset(data.table.assign(label=labels)), 5, 1)
        results = [compute_scores(method, labels, folds) for method in (*methods.values(), *candidates)]
        values = [summarize_scores(scores)["balanced_accuracy"] for scores in results]
        corrected = estimate_selected_performance(results[len(methods) :], 1000, seed).value
        rows.append([*values[: len(methods)], max(values[len(methods) :]), corrected])
    names = *methods, f"best of {len(candidates)}", "best, corrected"
    for name, column in zip(names, np.transpose(rows)):
        print(f"{name:<20}{column.mean():.3f} ({column.std(ddof=1) / np.sqrt(len(column)):.3f})")
