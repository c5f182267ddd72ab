"""Each experiment's paired difference from the baseline, and the bias-corrected result of the best."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from cookietheft.errors import UserError
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.results import Evaluation, MethodResult, rank_pair
from cookietheft.evaluation.selection import estimate_selected_performance
from cookietheft.experiments.revisions import LockedRun, flatten_settings, read_locked_runs, resolve_revisions
from cookietheft.records import CorpusRecord, RunRecord, read_parquet
from cookietheft.runtime.hashing import hash_values
from cookietheft.study.context import StudyContext
from cookietheft.study.dvc_cache import DvcCache

_MAX_THREADS = 4


@dataclass
class Trial:
    """One distinct result of a method, with the names of the revisions that have it."""

    names: list[str]
    settings: dict[str, Any]
    result: MethodResult
    data_hash: str
    """The hash of the tested transcripts' names, participants and labels, and of the outcome and the split."""
    folds_hash: str
    table_hash: str


class Difference(NamedTuple):
    """A paired difference from the baseline in one metric."""

    estimate: Estimate
    rank: int
    """1 if the trial outperforms the baseline, -1 if the baseline outperforms it, and otherwise 0."""


class Row(NamedTuple):
    """A trial as compared with the baseline."""

    trial: Trial
    changes: dict[str, Any]
    """The trial's value of each setting that differs from the baseline's."""
    differences: dict[str, Difference]
    """The difference in each primary metric. It is empty for the baseline, and for a trial on other data."""
    note: str


@dataclass
class MethodComparison:
    """All trials of one method on one corpus, with the baseline first."""

    corpus: str
    method: str
    is_synthetic: bool
    rows: list[Row]
    best: Trial
    candidate_count: int
    """The number of trials on the baseline's data, among which `best` was chosen."""
    corrected: Estimate


@dataclass
class ComparisonReport:
    """The comparison of each method, with notes on the revisions that could not be read."""

    comparisons: list[MethodComparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare_revisions(root: Path, names: Sequence[str]) -> ComparisonReport:
    """Return the comparison of the revisions `names` or, by default, of HEAD, its experiments and the workspace."""
    study, report = StudyContext(root, root), ComparisonReport()
    reader = _TrialReader(DvcCache.from_study(root), study)
    trials: dict[tuple[str, str], dict[str, Trial]] = defaultdict(dict)
    for revision in resolve_revisions(root, names):
        runs, uncached = read_locked_runs(root, revision), []
        for run in runs:
            if not (cached := reader.find_cached_run(run)):
                uncached.append(f"{run.corpus}-{run.method}")
                continue
            key = hash_values(cached.settings, cached.scores_hash, run.table)
            if key not in (method_trials := trials[run.corpus, run.method]):
                method_trials[key] = reader.read_trial(run, cached)
            method_trials[key].names.append(revision.name)
        if not runs:
            report.notes.append(f"{revision.name} has no results: its dvc.lock records no cross-validation.")
        elif uncached:
            scope = "" if len(uncached) == len(runs) else f" for {', '.join(uncached)}"
            report.notes.append(
                f"The scores of {revision.name} are no longer cached{scope}, so they are not compared or counted as "
                "tried. Scores are never pushed, and `dvc gc` and `cookietheft forget` delete them; run it again."
            )
    if not trials:
        raise UserError("\n  ".join(["there are no scores to compare; use `cookietheft run` first", *report.notes]))
    # NumPy releases the GIL, so threads share the bootstraps of the trials among the cores.
    with threadpool_limits(1), ThreadPoolExecutor(_MAX_THREADS) as executor:
        for (corpus, method), method_trials in trials.items():
            report.comparisons.append(_compare_trials(corpus, method, list(method_trials.values()), study, executor))
    return report


def _compare_trials(
    corpus: str, method: str, trials: list[Trial], study: StudyContext, executor: ThreadPoolExecutor
) -> MethodComparison:
    baseline, settings = trials[0], study.params.report
    target = baseline.result.scores.target
    metric, direction = target.primary_metrics[0], target.main_metric_direction
    candidates = [trial for trial in trials if trial.data_hash == baseline.data_hash]
    best = max(candidates, key=lambda trial: direction * trial.result.metric_values[metric].mean().round(12))
    rows = [Row(baseline, {}, {}, ""), *executor.map(lambda trial: _build_row(trial, baseline), trials[1:])]
    corrected = best.result.estimate_metric(metric)
    if len(candidates) > 1:
        scores = [trial.result.scores for trial in candidates]
        value, low, high = estimate_selected_performance(scores, settings.draws, settings.seed)
        # Selection cannot make a result better or more certain, so the uncorrected figures bound the corrected ones.
        if direction > 0:
            corrected = Estimate(min(value, corrected.value), min(low, corrected.low), high)
        else:
            corrected = Estimate(max(value, corrected.value), low, max(high, corrected.high))
    return MethodComparison(corpus, method, corpus in study.params.demo, rows, best, len(candidates), corrected)


def _build_row(trial: Trial, baseline: Trial) -> Row:
    keys = sorted(trial.settings.keys() | baseline.settings.keys())
    changes = {key: trial.settings.get(key) for key in keys if trial.settings.get(key) != baseline.settings.get(key)}
    if trial.data_hash != baseline.data_hash:
        subject = "the split differs" if trial.result.split != baseline.result.split else "the people or labels differ"
        return Row(trial, changes, {}, f"{subject}, so there is no paired difference and no ranking")
    differences = {
        metric: Difference(
            trial.result.compute_paired_difference(baseline.result, metric),
            rank_pair(trial.result, baseline.result, metric),
        )
        for metric in trial.result.scores.target.primary_metrics
    }
    note = ""
    if trial.folds_hash != baseline.folds_hash:
        note = "the folds differ, so the difference includes the effect of the folds"
    elif not changes:
        subject = "the transcripts" if trial.table_hash != baseline.table_hash else "the code or the hardware"
        note = f"the settings are the same, so {subject} changed"
    return Row(trial, changes, differences, note)


class _CachedRun(NamedTuple):
    record: RunRecord
    settings: dict[str, Any]
    scores_hash: str


@dataclass
class _TrialReader:
    """Loads trials from the cache. Trials on the same table share it and its bootstrap samples."""

    cache: DvcCache
    study: StudyContext
    _evaluations: dict[tuple[str, str], Evaluation] = field(default_factory=dict)

    def find_cached_run(self, run: LockedRun) -> _CachedRun | None:
        """Return the record and the settings of `run`, or None if one of its files is not cached."""
        files = self.cache.list_directory(run.scores_directory)
        hashes = [files.get("run.json", ""), files.get("scores.parquet", ""), run.table, run.corpus_record, run.folds]
        if not all(self.cache.get_path(md5).is_file() for md5 in hashes):
            return None
        record = RunRecord.read(self.cache.get_path(files["run.json"]))
        settings = run.upstream_settings | dict(flatten_settings(record.parameters, f"{run.method_key}."))
        return _CachedRun(record, settings, files["scores.parquet"])

    def read_trial(self, run: LockedRun, cached: _CachedRun) -> Trial:
        """Return the trial of `run`, under its main split."""
        evaluation = self._get_evaluation(run)
        folds, scores = (read_parquet(self.cache.get_path(md5)) for md5 in (run.folds, cached.scores_hash))
        split = folds["split"].iloc[0]
        evaluation.add_run(run.method, scores[scores["split"] == split], cached.record, split)
        result = evaluation.results.pop()
        tested = evaluation.table.iloc[result.scores.rows]
        return Trial(
            [],
            cached.settings,
            result,
            data_hash=hash_values(_hash_rows(tested[["id", "group", "label"]]), evaluation.target.kind, split),
            folds_hash=_hash_rows(folds[folds["split"] == split]),
            table_hash=run.table,
        )

    def _get_evaluation(self, run: LockedRun) -> Evaluation:
        if (key := (run.table, run.corpus_record)) not in self._evaluations:
            table_path, record_path = map(self.cache.get_path, key)
            self._evaluations[key] = Evaluation(
                run.corpus, read_parquet(table_path), CorpusRecord.read(record_path), self.study.params.report
            )
        return self._evaluations[key]


def _hash_rows(table: pd.DataFrame) -> str:
    return hash_values(pd.util.hash_pandas_object(table, index=False).tolist())
