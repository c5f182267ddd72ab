"""Each task's model compared with the combination of several tasks. Cells are balanced accuracy, then AUC.

A learner's story prompt depends on their level, so each prompt is a separate task, and the prompts alone are a
baseline.
"""

import pandas as pd

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.tables import build_method
from cookietheft.corpora.loader import read_corpus
from cookietheft.evaluation.added_value import cross_validate_columns
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.features.task_content import TaskWords
from cookietheft.methods.tasks import split_by_task
from cookietheft.params import CorpusSpec, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.numbers import format_interval

_METRICS = ("balanced_accuracy", "auc")


def main() -> None:
    """Print the comparison for Wallet's two recalls, and for the learners' room description and story."""
    spec = CorpusSpec(
        path=public_datasets.get_dataset_directory("dnlt-bp") / "Wallet",
        language="pt",
        cases=["MCIs"],
        controls=["Controls"],
        speaker_id=r"^(\d+)_",
        task="immediately,delayed",
    )
    print("Wallet's two recalls, 10 x 10 folds")
    _compare_tasks(read_corpus(spec).table, select_size(10, 1))
    print("The learners' room description and story, 10 folds")
    _compare_tasks(_load_room_and_story(), 1)


def _load_room_and_story() -> pd.DataFrame:
    """Return the learners' room descriptions and stories.

    A story prompt with fewer than 10 participants in either class is too rare for a model, so its stories are excluded.
    """
    room, stories = public_datasets.load_english_learners("room"), public_datasets.load_english_learners("stories")
    stories = stories[stories["group"].isin(room["group"])]
    min_class_sizes = pd.crosstab(stories["prompt"], stories["label"]).min(axis=1)
    rows = pd.concat([room, stories[stories["prompt"].map(min_class_sizes) >= 10]], ignore_index=True)
    return rows.assign(task=rows["prompt"], occasion=rows["group"], speaker=rows["group"], partition=None)


def _compare_tasks(transcripts: pd.DataFrame, repeats: int) -> None:
    print("  tasks grouped by content:", TaskWords.from_table(transcripts).group_tasks())
    data = split_by_task(public_datasets.embed_table(transcripts))
    folds = inputs.build_folds(data, select_size(10, 3), repeats)
    evaluation = Evaluation("", transcripts, CorpusRecord(), ReportSettings())
    for name in ("ensemble", "tfidf"):
        cv_result = cross_validate(build_method(name), data, folds)
        evaluation.add_run(name, cv_result.scores, RunRecord(), "speaker", cv_result.task_scores)
        combined = evaluation.results[-1]
        print(f"  {name}, combined:", *_format_metrics(combined))
        for task, task_result in evaluation.task_results[name].items():
            gains = (
                evaluation.subset_result(combined, task_result.scores.rows).compute_paired_difference(
                    task_result, metric
                )
                for metric in _METRICS
            )
            print(
                f"    {task} ({len(task_result.scores.rows)}):",
                *_format_metrics(task_result),
                "gain",
                *(format_interval(*gain) for gain in gains),
            )
    evaluation.add_run("prompts", cross_validate_columns(data, folds, ["task"]), RunRecord(), "speaker")
    print("  baseline that uses only which tasks were done:", *_format_metrics(evaluation.results[-1]))


def _format_metrics(result: MethodResult) -> list[str]:
    return [format_interval(*result.estimate_metric(metric)) for metric in _METRICS]
