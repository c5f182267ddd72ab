"""The validation report, as terminal text and as an HTML page. Both contain only aggregates, and no small group."""

import base64

import pandas as pd

from cookietheft.evaluation import cohort
from cookietheft.evaluation.cohort import NOT_AVAILABLE, format_small_count, get_min_group_size, is_small_group
from cookietheft.evaluation.metrics import get_metric_spec
from cookietheft.evaluation.results import Evaluation, MethodResult
from cookietheft.evaluation.summary import compute_confusion_counts
from cookietheft.prediction.model import Detector, describe_target
from cookietheft.prediction.model_card import ModelCard
from cookietheft.prediction.recalibration import MIN_CLASS_SIZE_FOR_SLOPE, RECALIBRATION_FOLD_COUNT, can_fit_slope
from cookietheft.report import cohort_tables, tables
from cookietheft.report.figures import plot_results, render_figure
from cookietheft.report.numbers import format_interval, format_list, format_number
from cookietheft.report.pages import render_template
from cookietheft.report.text import build_report_notes
from cookietheft.targets import BinaryTarget, RegressionTarget, Target
from cookietheft.transcripts.language import is_same_language

OVERLAP_WARNING = (
    "A saved model contains no participant ids, so this test cannot detect overlap with the training participants. "
    "Any participant who is in both corpora makes the metrics optimistic."
)
RECALIBRATED_RESULT_NAME = "recalibrated"
SYNTHETIC_MODEL_WARNING = "The model was trained on SYNTHETIC data: these results are not evidence of accuracy."


def count_by_class_and_reason(unscored_rows: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return the number of unscored transcripts by class and `reason`, with small groups suppressed."""
    rows = []
    for class_name, class_rows in cohort.split_by_class(unscored_rows, target).items():
        rows += [(class_name, reason, _count_or_suppress(group)) for reason, group in class_rows.groupby("reason")]
        if class_rows.empty:
            rows.append((class_name, "", 0))
    return pd.DataFrame(rows, columns=["class", "reason", "transcripts"], dtype=object)


def count_unscored(unscored_rows: pd.DataFrame, target: Target) -> int | str:
    """Return the number of unscored transcripts.

    If a subgroup's count is suppressed, the exact total is withheld too, because subtraction would reveal that count.
    """
    counts = count_by_class_and_reason(unscored_rows, target)["transcripts"]
    exact_counts = [count for count in counts if isinstance(count, int)]
    if len(exact_counts) == len(counts) or is_small_group(unscored_rows["group"].nunique()):
        return _count_or_suppress(unscored_rows)
    return f"at least {max(sum(exact_counts) + 1, get_min_group_size())}"


def _count_or_suppress(rows: pd.DataFrame) -> int | str:
    return format_small_count("those of {} people") if is_small_group(rows["group"].nunique()) else len(rows)


def build_validation_summary(detector: Detector, training_language: str, evaluation: Evaluation) -> list[str]:
    """Return the sentences that open the report."""
    card, participant_count = detector.card, evaluation.table["speaker"].nunique()
    sentences = [
        f"A frozen {card.model} model of {describe_target(card.target)}, with the identifier {detector.identifier}, "
        f"was applied to {len(evaluation.transcripts)} transcripts from {participant_count} participants, "
        "without refitting."
    ]
    if card.recalibrated_on:
        sentences.append(f"It had been recalibrated on {card.recalibrated_on} participants.")
    if card.tasks:
        sentences.append(f"Each visit received one score, from {format_list(evaluation.corpus_record.tasks)}.")
    if not is_same_language(language := evaluation.table["language"].iloc[0], training_language):
        sentences.append(
            f"It was trained in {training_language} and tested in {language}, without off-topic screening."
        )
        if card.model == "ensemble":
            sentences.append("Only its vectors and measures views transfer, so its threshold may be inaccurate.")
    primary_metric = evaluation.target.primary_metrics[0]
    value, low, high = map(format_number, evaluation.main_result.estimate_metric(primary_metric))
    sentences.append(
        f"Its {get_metric_spec(primary_metric).title} was {value} (95% confidence interval {low} to {high})."
    )
    if isinstance(card.target, BinaryTarget):
        purpose = f", which was set for a sensitivity of {card.sensitivity:g}" if card.sensitivity else ""
        sentences.append(
            f"It classifies a participant as a case above a score of {card.decision_threshold:.3f}{purpose}."
        )
    if confounds := evaluation.corpus_record.confounds:
        sentences.append(
            f"In this corpus the outcome is associated with {format_list(confounds)}, which may confound the result."
        )
    sentences += build_report_notes(evaluation)
    if evaluation.find_result(RECALIBRATED_RESULT_NAME):
        sentences.append(_describe_recalibration(evaluation))
    class_labels = (
        ("Cases", card.case_labels, evaluation.corpus_record.cases),
        ("Controls", card.control_labels, evaluation.corpus_record.controls),
    )
    for name, training_labels, validation_labels in class_labels:
        labels_by_cohort = {"in training": training_labels, "in validation": validation_labels}
        if descriptions := [
            f"{', '.join(labels)} {cohort_name}" for cohort_name, labels in labels_by_cohort.items() if labels
        ]:
            sentences.append(f"{name}: {'; '.join(descriptions)}.")
    return sentences


def _describe_recalibration(evaluation: Evaluation) -> str:
    description = (
        f"only the intercept was refitted, as a slope requires {MIN_CLASS_SIZE_FOR_SLOPE} participants per class"
    )
    if isinstance(evaluation.target, RegressionTarget):
        description = (
            f"only the intercept was refitted, as a slope requires {2 * MIN_CLASS_SIZE_FOR_SLOPE} participants"
        )
    if can_fit_slope(evaluation.table.iloc[evaluation.main_result.scores.rows], evaluation.target):
        description = "the intercept and slope were refitted"
    return (
        f"For the recalibrated model, {description}. "
        f"Its metrics are from {RECALIBRATION_FOLD_COUNT}-fold cross-validation at this site."
    )


def build_metrics_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the metrics, primary ones first. The Brier score is omitted, because the calibration table has it."""
    names = [
        name
        for name in dict.fromkeys([*evaluation.target.primary_metrics, *evaluation.main_result.metric_values])
        if name != "brier"
    ]
    columns = {"metric": [get_metric_spec(name).title for name in names]}
    for result in evaluation.results:
        title = "value, with 95% CI" if result is evaluation.main_result else result.method
        columns[title] = [_format_metric(result, name) for name in names]
    return pd.DataFrame(columns)


def build_confusion_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the frozen model's confusion matrix in participants, with a row for each actual class."""
    counts = compute_confusion_counts([evaluation])
    counts = counts[counts["method"] == evaluation.main_result.method]
    table = counts.pivot(index="actual", columns="predicted", values="count").convert_dtypes()
    class_order = list(dict.fromkeys(counts["actual"]))
    return table.reindex(index=class_order, columns=class_order).add_prefix("predicted ").reset_index()


def _format_metric(result: MethodResult, metric: str) -> str:
    """Format a metric. Precision has no interval, as it is undefined in a resample without predicted cases."""
    return (
        format_number(result.metric_values[metric].mean())
        if metric == "precision"
        else format_interval(*result.estimate_metric(metric))
    )


def format_validation_text(
    detector: Detector, training_language: str, evaluation: Evaluation, unscored_rows: pd.DataFrame
) -> str:
    """Return the report as text for the terminal."""
    lines = [SYNTHETIC_MODEL_WARNING] if detector.card.synthetic else []
    lines += build_validation_summary(detector, training_language, evaluation)
    for table in (
        build_metrics_table(evaluation),
        build_confusion_table(evaluation),
        tables.build_calibration_table(evaluation),
    ):
        lines += ["", table.to_string(index=False)] if len(table) else []
    lines += ["", "Brackets show 95% confidence intervals, from resampling speakers."]
    lines.append(
        f"Transcripts with no score, excluded from these metrics: {count_unscored(unscored_rows, evaluation.target)}."
    )
    for name, reason, count in count_by_class_and_reason(unscored_rows, evaluation.target).itertuples(index=False):
        if reason:
            lines.append(f"  {name}, {count}: {reason}")
    return "\n".join([*lines, OVERLAP_WARNING])


def render_validation_page(
    detector: Detector, training_language: str, evaluation: Evaluation, unscored_rows: pd.DataFrame
) -> str:
    """Return the report as a self-contained HTML page."""
    card = detector.card
    return render_template(
        "validation.html",
        card=card,
        summary=build_validation_summary(detector, training_language, evaluation),
        confusion=build_confusion_table(evaluation),
        synthetic_warning=SYNTHETIC_MODEL_WARNING,
        overlap_warning=OVERLAP_WARNING,
        metrics=build_metrics_table(evaluation),
        calibration=tables.build_calibration_table(evaluation),
        cohorts=_build_cohort_comparison(card, evaluation),
        unscored_count=count_unscored(unscored_rows, evaluation.target),
        unscored_reasons=count_by_class_and_reason(unscored_rows, evaluation.target),
        exclusions=cohort_tables.build_exclusions_table(evaluation),
        figures={
            name: base64.b64encode(render_figure(figure, evaluation.synthetic)).decode()
            for name, figure in plot_results(evaluation, {}).items()
        },
        min_group_size=get_min_group_size(),
    )


def _build_cohort_comparison(card: ModelCard, evaluation: Evaluation) -> pd.DataFrame:
    """Return the cohort table, with a training column and a validation column for each class."""
    validation_cohort, columns = cohort.describe_cohort(evaluation.table, evaluation.target), {}
    training_cohort = list((card.cohort or {}).values())
    for index, name in enumerate(validation_cohort):
        if training_cohort:
            columns[f"{name}, in training"] = pd.Series(training_cohort[index])
        columns[f"{name}, in validation"] = validation_cohort[name]
    return (
        pd.concat(columns, axis=1)
        .fillna(NOT_AVAILABLE)
        .rename({"transcripts": evaluation.unit})
        .rename_axis("measure")
        .reset_index()
    )
