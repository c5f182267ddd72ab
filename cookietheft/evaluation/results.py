"""Each method's metrics with confidence intervals."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.evaluation import cohort
from cookietheft.evaluation.adjustment import build_adjustment_design, estimate_adjusted_auc
from cookietheft.evaluation.cohort import is_small_group
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.folds import get_person_sites
from cookietheft.evaluation.intervals import CROSS_VALIDATED_SPLITS, Bootstrap
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.visits import NotEstimable, VisitScores
from cookietheft.evaluation.metrics import compute_chance_levels, compute_metrics, compute_roc_curve, get_metric_spec
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.subgroups import Subgroup, split_by_category
from cookietheft.params import ReportSettings
from cookietheft.records import (
    CONFOUNDS,
    COVARIATES,
    CorpusRecord,
    PermutationRecord,
    RunRecord,
    get_combined_model_name,
)
from cookietheft.schema import DEMOGRAPHICS
from cookietheft.targets import BinaryTarget, RegressionTarget, Target


@dataclass(frozen=True)
class MethodResult:
    """One method's scores under one split, with the bootstrap for their confidence intervals."""

    method: str
    split: str
    scores: Scores
    record: RunRecord
    """The record of the run: settings, training metrics and the encoder."""
    bootstrap: Bootstrap
    can_report_counts: bool
    """False if subtracting its counts from the cohort's would disclose a small group of untested participants."""

    @cached_property
    def metric_values(self) -> dict[str, np.ndarray]:
        """The values of each metric, of shape (repeats,)."""
        return {name: values[0] for name, values in compute_metrics(self.scores, self.scores.unit_weights).items()}

    @cached_property
    def bootstrap_values(self) -> dict[str, np.ndarray]:
        """The bootstrap distribution of each metric, of shape (draws, repeats)."""
        return self.bootstrap.resample_metrics(self.scores)

    @cached_property
    def chance_levels(self) -> dict[str, float]:
        """The chance level of each metric that has one."""
        return {
            name: float(level[0])
            for name, level in compute_chance_levels(self.scores, self.scores.unit_weights).items()
        }

    @cached_property
    def roc_curve(self) -> np.ndarray:
        """The true positive rate at each false positive rate in `ROC_GRID`."""
        return compute_roc_curve(self.scores)

    def estimate_metric(self, metric: str) -> Estimate:
        """Return the mean of `metric` over repeats, with its confidence interval."""
        return Estimate.from_draws(self.metric_values[metric].mean(), self.bootstrap_values[metric].mean(1))

    def is_better_than_chance(self, metric: str) -> bool:
        """Return whether the confidence interval of `metric` is entirely better than chance.

        The chance RMSE varies between bootstrap samples, so R² is tested instead: it compares the two in each sample.
        """
        paired_metric = "r2" if metric == "rmse" else metric
        return self.estimate_metric(paired_metric).low > self.chance_levels[paired_metric]

    def is_paired_with(self, other: MethodResult) -> bool:
        """Return whether both results have the same split and the same test rows."""
        return self.split == other.split and np.array_equal(self.scores.rows, other.scores.rows)

    def compute_paired_difference(self, other: MethodResult, metric: str) -> Estimate:
        """Return this result's `metric` minus that of `other`, with a paired interval, over their common repeats.

        Unless the scores are equivalent, the methods disagree on the pseudo-participants in a quarter of the draws
        (compare Agresti and Min, 2005). Otherwise methods with the same errors in a small sample would seem equal.
        """
        repeats = slice(min(len(self.scores.score), len(other.scores.score)))
        first, second = (result.bootstrap_values[metric][:, repeats].mean(1) for result in (self, other))
        draws = first - second
        if not self._has_equivalent_scores(other, metric):
            discordant = first - np.roll(second, len(self.bootstrap.weights))  # pairs each draw with its mirror image
            draws = np.append(np.tile(draws, 3), discordant)
        difference = self.metric_values[metric][repeats] - other.metric_values[metric][repeats]
        return Estimate.from_draws(difference.mean(), draws)

    def _has_equivalent_scores(self, other: MethodResult, metric: str) -> bool:
        """Return whether both results rank the rows alike and, unless `metric` is the AUC, predict alike."""
        first, second = self.scores, other.scores
        has_same_ranks = np.array_equal(first.margin.argsort(1, stable=True), second.margin.argsort(1, stable=True))
        return has_same_ranks and (metric == "auc" or np.array_equal(first.predicted, second.predicted))

    def outperforms(self, other: MethodResult, metric: str) -> bool:
        """Return whether this result is significantly better than `other`, and also than chance.

        Cross-validation biases an uninformative method below chance, most of all in a matched cohort, so a difference
        alone is not evidence that this method is informative.
        """
        _, low, high = self.compute_paired_difference(other, metric)
        return (low > 0 if get_metric_spec(metric).direction > 0 else high < 0) and self.is_better_than_chance(metric)


def rank_pair(first: MethodResult, second: MethodResult, metric: str) -> int:
    """Return 1 if `first` outperforms `second`, -1 if `second` outperforms `first`, and otherwise 0."""
    return int(first.outperforms(second, metric)) - int(second.outperforms(first, metric))


class AdjustedAUC(NamedTuple):
    """A result's adjusted AUC, with the rows on which it was estimated."""

    estimate: Estimate
    subset: MethodResult


@dataclass
class Evaluation:
    """One corpus and the results of all methods on it."""

    corpus: str
    transcripts: pd.DataFrame
    corpus_record: CorpusRecord
    """The record of how the corpus was loaded."""
    settings: ReportSettings
    synthetic: bool = False
    results: list[MethodResult] = field(default_factory=list)
    overlap_counts: dict[str, int] = field(default_factory=dict)
    """The number of speakers excluded for being in two corpora, by the corpus or test that excluded them."""
    unscored_counts: dict[str, int] = field(default_factory=dict)
    """The number of speakers with an unscored transcript, by external test."""
    main_method: str | None = None
    """The method of the final model, which the report's summary describes."""
    permutation: PermutationRecord | None = None
    task_results: dict[str, dict[str, MethodResult]] = field(default_factory=dict)
    """With several tasks, the result of each task, by the name of the combined result."""
    _bootstrap_cache: dict[tuple[bytes, bool], Bootstrap] = field(default_factory=dict)
    _adjusted_aucs: dict[str, AdjustedAUC | None] = field(default_factory=dict)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows that were scored: transcripts or, with several tasks, visits."""
        return aggregate_by_visit(self.transcripts)

    @property
    def unit(self) -> str:
        """The name of the rows of `table`: "transcripts" or "visits"."""
        return "visits" if self.corpus_record.has_several_tasks else "transcripts"

    @property
    def target(self) -> Target:
        """The outcome that the methods predict."""
        return self.corpus_record.target

    @property
    def main_result(self) -> MethodResult:
        """The main method's result, or else the first result. `results` must not be empty."""
        return self.find_result(self.main_method) or self.results[0]

    @property
    def non_baseline_results(self) -> list[MethodResult]:
        """The results, without the baselines."""
        return [result for result in self.results if not result.record.shortcut]

    @property
    def distinct_results(self) -> list[MethodResult]:
        """The results, without the baselines that duplicate another."""
        return [result for result in self.results if not self.find_equivalent_baseline(result)]

    def find_equivalent_baseline(self, result: MethodResult) -> str | None:
        """Return the name of another baseline that uses the same columns as `result`, or None."""
        name, record = result.method.partition("@")[0], self.corpus_record
        if name == CONFOUNDS and len(record.confounds) == 1:
            return next((other.method for other in self.results if other.record.column), None)
        if name == "demographics" and self.find_result(COVARIATES):  # the report's summary cites COVARIATES
            varying_columns = {name for name in DEMOGRAPHICS if self.table[name].nunique() > 1}
            return COVARIATES if set(record.covariates.values()) == varying_columns else None
        return None

    @property
    def probabilistic_results(self) -> list[MethodResult]:
        """The results whose scores are probabilities."""
        has_classes = not isinstance(self.target, RegressionTarget)
        return [result for result in self.distinct_results if has_classes and result.record.probabilities]

    def get_person_ids(self, result: MethodResult) -> np.ndarray:
        """Return the participant id of each row that `result` tested."""
        return self.table["group"].to_numpy()[result.scores.rows]

    def find_result(self, method: str | None) -> MethodResult | None:
        """Return the result named `method`, or None."""
        return next((result for result in self.results if result.method == method), None)

    def get_variable_names(self, kind: str) -> list[str]:
        """Return the names of the confounds if `kind` is `CONFOUNDS`, and otherwise those of the covariates."""
        return list(self.corpus_record.confounds if kind == CONFOUNDS else self.corpus_record.covariates)

    def find_added_value_pair(self, kind: str = COVARIATES) -> tuple[MethodResult, MethodResult] | None:
        """Return the complete cases' results of the covariates or confounds with language and without, or None.

        A model of the confounds cannot know a held-out site, so it is not compared under a split by site.
        """
        with_language, without_language = self.find_result(get_combined_model_name(kind)), self.find_result(kind)
        if not with_language or not without_language or (kind == CONFOUNDS and with_language.split == "site"):
            return None
        return with_language, self.subset_result(without_language, with_language.scores.rows)

    @cached_property
    def strata(self) -> dict[str, str]:
        """The columns within whose categories the adjusted AUC is computed, by name: the site and the confounds."""
        has_sites = "site" in self.table and self.table["site"].nunique() > 1
        return ({"site": "site"} if has_sites else {}) | self.corpus_record.confounds

    @property
    def adjusted_variables(self) -> list[str]:
        """The names of the variables for which the AUC is adjusted. There are none unless the target is binary."""
        is_binary = isinstance(self.target, BinaryTarget)
        return list(self.corpus_record.covariates | self.strata) if is_binary else []

    def compute_adjusted_auc(self, result: MethodResult) -> AdjustedAUC | None:
        """Return the AUC of `result` adjusted for `adjusted_variables`, or None if it cannot be estimated."""
        if result.method not in self._adjusted_aucs:
            covariates = {name: key for name, key in self.corpus_record.covariates.items() if name not in self.strata}
            self._adjusted_aucs[result.method] = None
            if self.adjusted_variables and (
                design := build_adjustment_design(self.table, result.scores.rows, covariates, self.strata)
            ):
                subset = self.subset_result(result, design.rows)
                estimate = estimate_adjusted_auc(subset.scores, subset.bootstrap, design)
                self._adjusted_aucs[result.method] = AdjustedAUC(estimate, subset)
        return self._adjusted_aucs[result.method]

    @cached_property
    def change_analysis(self) -> ChangeAnalysis | NotEstimable | None:
        """The analyses of change in the main method's score, or None if the corpus has no repeat visits."""
        if not (time_scale := self.corpus_record.time_scale):
            return None
        result = self.main_result
        if result.split == "transcript":
            result = self.find_result(f"{result.method}@speaker") or result
        scores = VisitScores.from_scores(self.table, result.scores)
        return ChangeAnalysis.from_scores(scores, result.split, time_scale, self.settings)

    def add_run(
        self,
        method: str,
        frame: pd.DataFrame,
        record: RunRecord,
        main_split: str,
        task_scores: pd.DataFrame | None = None,
    ) -> None:
        """Add a run's result for each split. The result for `cv.beside` is named `<method>@<split>`."""
        splits = sorted(frame["split"].unique(), key=lambda split: (split != main_split, split))
        for split in splits:
            name = method if split == main_split else f"{method}@{split}"
            self.results.append(
                self._build_result(
                    name, split, Scores.from_frame(frame[frame["split"] == split], self.target, self.table), record
                )
            )
            if task_scores is not None:
                self.task_results[name] = {
                    task: self._build_result(name, split, Scores.from_frame(scores, self.target, self.table), record)
                    for task, scores in task_scores[task_scores["split"] == split].groupby("task")
                    if scores["label"].nunique() >= max(2, self.target.output_count)
                }

    def subset_result(self, result: MethodResult, rows: np.ndarray) -> MethodResult:
        """Return `result` restricted to `rows` of `table`."""
        if np.array_equal(rows, result.scores.rows):
            return result
        return self._build_result(result.method, result.split, result.scores.select_rows(rows), result.record)

    def _build_result(self, name: str, split: str, scores: Scores, record: RunRecord) -> MethodResult:
        untested = cohort.split_by_class(self.get_untested_rows(scores.rows), self.target).values()
        can_report_counts = not any(is_small_group(rows["group"].nunique()) for rows in untested)
        return MethodResult(
            name,
            split,
            scores,
            record,
            self._get_bootstrap(scores.rows, split in CROSS_VALIDATED_SPLITS),
            can_report_counts,
        )

    def compute_site_results(self, result: MethodResult) -> list[tuple[Subgroup, MethodResult | None]]:
        """Return each site's subgroup and result, or an empty list unless the split is by site.

        A site's result is None unless every class of that site may be reported.
        """
        if result.split != "site":
            return []
        sites = split_by_category(self.table, pd.Categorical(get_person_sites(self.table)), self.target)
        return [
            (
                site,
                self.subset_result(result, np.flatnonzero(site.member_mask))
                if all(site.person_counts.values())
                else None,
            )
            for site in sites
        ]

    def select_class_result(self, result: MethodResult, scores: Scores) -> MethodResult:
        """Return the binary result of one class's `scores` from `Scores.split_one_vs_rest`."""
        table = self.table.iloc[scores.rows].assign(label=scores.labels.astype(int))
        bootstrap = Bootstrap.from_table(
            table, self.settings.draws, self.settings.seed, result.bootstrap.cross_validated
        )
        return replace(result, scores=scores, bootstrap=bootstrap)

    def resample_subgroup(self, result: MethodResult, member_mask: np.ndarray) -> Bootstrap:
        """Return bootstrap samples of the rows of `result` that are in `member_mask`. Other rows have no weight."""
        tested, settings = self.table.iloc[result.scores.rows], self.settings
        return Bootstrap.from_table(
            tested, settings.draws, settings.seed, result.bootstrap.cross_validated, self.target, member_mask
        )

    def get_reportable_task_results(self, result: MethodResult) -> dict[str, MethodResult]:
        """Return the results of the tasks that have no small class, by task name."""
        tasks = self.task_results.get(result.method, {})
        return {
            name: task
            for name, task in tasks.items()
            if not any(map(is_small_group, task.bootstrap.class_sizes.values()))
        }

    def get_untested_rows(self, tested_rows: np.ndarray) -> pd.DataFrame:
        """Return the rows of `table` that are not in `tested_rows`."""
        return self.table.iloc[np.setdiff1d(np.arange(len(self.table)), tested_rows)]

    def _get_bootstrap(self, rows: np.ndarray, cross_validated: bool) -> Bootstrap:
        key = (rows.tobytes(), cross_validated)
        if key not in self._bootstrap_cache:
            count, seed = self.settings.draws, self.settings.seed
            self._bootstrap_cache[key] = Bootstrap.from_table(
                self.table.iloc[rows], count, seed, cross_validated, self.target
            )
        return self._bootstrap_cache[key]
