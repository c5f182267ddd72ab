"""A paper's results table: methods cross-validated on the same folds, and their paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from benchmarks.common.sizes import TINY
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.results import Evaluation, MethodResult, rank_pair
from cookietheft.methods.base import Dataset, Method
from cookietheft.methods.registry import get_default_settings, load_method
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.numbers import format_interval

_TINY_SETTINGS = {"epochs": 1, "min_steps": 0, "max_steps": 1, "max_epochs": 1, "hidden": 8, "width": 8}
_METRICS = ("balanced_accuracy", "auc")
_VERDICTS = {1: "holds", 0: "not shown", -1: "reversed"}


def build_method(name: str, **overrides: Any) -> Method:
    """Return the method `name` with its default settings and `overrides`. In tiny mode, its training is minimal."""
    method = load_method(name, get_default_settings(name) | overrides)
    return method.model_copy(
        update={key: value for key, value in _TINY_SETTINGS.items() if TINY and hasattr(method, key)}
    )


@dataclass
class ResultsTable:
    """Cross-validates methods on the same data and folds, and prints a row for each."""

    data: Dataset
    folds: Sequence[Fold]

    def __post_init__(self) -> None:
        self.scores: dict[str, pd.DataFrame] = {}

    def evaluate_method(
        self, name: str, data: Dataset | None = None, max_folds: int | None = None, **overrides: Any
    ) -> None:
        """Cross-validate the method `name` on the first `max_folds` folds, and print its row.

        Pass `data` to use different vectors for the same transcripts.
        """
        cv_result = cross_validate(build_method(name, **overrides), data or self.data, self.folds[:max_folds])
        self.scores[name] = cv_result.scores
        result = self._build_result(cv_result.scores)
        cells = [format_interval(*result.estimate_metric(metric)) for metric in _METRICS]
        log = ", ".join(f"{key} {value:.3g}" for key, value in cv_result.log.items())
        print(f"{name:<24}", *cells, f"{len(result.scores.rows)} tested", log, sep="   ", flush=True)

    def compare_methods(self, first: str, second: str) -> None:
        """Print whether the method `first` outperforms `second`, on the transcripts that both were tested on."""
        frames = [self.scores[name] for name in (first, second)]
        common_rows = set(frames[0]["row"]) & set(frames[1]["row"])
        first_result, second_result = (self._build_result(scores[scores["row"].isin(common_rows)]) for scores in frames)
        differences = {metric: first_result.compute_paired_difference(second_result, metric) for metric in _METRICS}
        cells = [
            f"{format_interval(*difference)} {_VERDICTS[rank_pair(first_result, second_result, metric)]}"
            for metric, difference in differences.items()
        ]
        print(f"{first} minus {second}:", *cells, sep="   ", flush=True)

    def _build_result(self, scores: pd.DataFrame) -> MethodResult:
        evaluation = Evaluation("", self.data.table, CorpusRecord(), ReportSettings())
        evaluation.add_run("", scores, RunRecord(), "speaker")
        return evaluation.main_result
