"""Display of metrics/summary.json as a table in the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from cookietheft.report.numbers import format_number
from cookietheft.report.references import PUBLISHED_ACCURACIES

SPLIT_DESCRIPTIONS = {
    "speaker": "folds grouped by speaker",
    "transcript": "folds split by transcript, so one participant can be on both sides of a split",
    "site": "leave-one-site-out cross-validation",
    "official": "the corpus's official train/test split",
    "external": "a frozen model that was fitted on another corpus",
}
SYNTHETIC_DATA_WARNING = "SYNTHETIC data: these numbers are not evidence of accuracy"
_MAX_LISTED_CHOICES = 5
_MAIN_METRIC_TITLES = {"balanced_accuracy": "balanced accuracy", "rmse": "RMSE"}
_COLUMN_TITLES = {"auc": "AUC", "accuracy": "acc.", "recall": "sens.", "specificity": "spec.", "f1": "F1"}
_COLUMN_TITLES |= {"mae": "MAE", "r2": "R2", "spearman": "Spearman"}


def print_summary(summary: dict[str, dict[str, Any]]) -> None:
    """Print a table of metrics for each corpus in `summary`, followed by notes on its methods."""
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    for corpus, methods in summary.items():
        first_metrics = next(iter(methods.values()))
        console.print(f"\n{corpus}: {SPLIT_DESCRIPTIONS[first_metrics['split']]}", style="bold")
        if first_metrics.get("data") == "synthetic":
            console.print(SYNTHETIC_DATA_WARNING, style="yellow")
        console.print(_build_table(methods))
        has_adjusted_auc = any("adjusted_auc" in metrics for metrics in methods.values())
        for name, metrics in methods.items():
            if "collapsed" in metrics:
                console.print(f"{name}: {metrics['collapsed']}.", style="yellow")
            if notes := _build_notes(name, metrics, first_metrics["split"], has_adjusted_auc):
                console.print(f"{name}: {'; '.join(notes)}", style="dim")
    console.print(
        "\nBrackets give 95% confidence intervals over speakers. The full report is metrics/report.html and .docx."
    )


def _build_table(methods: dict[str, dict[str, Any]]) -> Table:
    first_metrics = next(iter(methods.values()))
    main_metric = _get_main_metric(first_metrics)
    columns = {key: title for key, title in _COLUMN_TITLES.items() if key in first_metrics}
    table = Table("method", _MAIN_METRIC_TITLES[main_metric], *columns.values(), box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for name, metrics in methods.items():
        if "same_as" in metrics:
            continue
        label = name + " (shortcut)" * ("kind" in metrics) + " (collapsed)" * ("collapsed" in metrics)
        table.add_row(label, _format_estimate(metrics, main_metric), *(f"{metrics[key]:.3f}" for key in columns))
    return table


def _get_main_metric(metrics: dict[str, Any]) -> str:
    return next(metric for metric in _MAIN_METRIC_TITLES if metric in metrics)


def _format_estimate(metrics: dict[str, Any], key: str) -> str:
    low, high = metrics[f"{key}_low"], metrics[f"{key}_high"]
    return f"{metrics[key]:.3f}" + (f" [{format_number(low)}, {format_number(high)}]" if low < high else "")


def _build_notes(name: str, metrics: dict[str, Any], main_split: str, has_adjusted_auc: bool) -> list[str]:
    notes = [metrics["settings"]] if "settings" in metrics else []
    if metrics["split"] != main_split:
        notes.append(SPLIT_DESCRIPTIONS[metrics["split"]])
    if "chosen" in metrics:
        ranked = sorted(metrics["chosen"].items(), key=lambda item: -item[1])[:_MAX_LISTED_CHOICES]
        choices = "; ".join(f"{label} in {proportion:.0%}" for label, proportion in ranked if proportion)
        notes.append(f"the training sets chose {choices}")
    if "loss_before" in metrics:
        notes.append(
            f"loss {metrics['loss_before']:.3g} to {metrics['loss_after']:.3g} in {metrics['steps']:.0f} steps"
        )
    if "retrieval" in metrics:
        notes.append(f"held-out retrieval {metrics['retrieval']:.0%} among {metrics['retrieval_among']:.0f}")
    if "overlap" in metrics:
        notes.append(f"{metrics['overlap']} speakers who are in both corpora were excluded")
    if "permutation_p" in metrics:
        notes.append(f"p = {metrics['permutation_p']:.3g} against {metrics['permutations']} permutations of the labels")
    main_metric = _get_main_metric(metrics)
    if f"added_{main_metric}" in metrics and not has_adjusted_auc:
        change = _format_estimate(metrics, f"added_{main_metric}")
        variables = metrics.get("covariates") or metrics["confounds"]
        notes.append(f"adding language to {variables} changes {_MAIN_METRIC_TITLES[main_metric]} by {change}")
    if "adjusted_auc" in metrics:
        notes.append(f"AUC adjusted for {metrics['adjusted_for']}: {_format_estimate(metrics, 'adjusted_auc')}")
    if "slope" in metrics:
        practice = ", including any practice effect" * metrics["slope_includes_practice"]
        slope = _format_estimate(metrics, "slope")
        notes.append(f"a participant's score changes by {slope} per {metrics['time_unit']}{practice}")
    if "no_slope" in metrics:
        notes.append(f"change over visits was not estimated, because {metrics['no_slope']}")
    if "sensitivity_asked" in metrics:
        notes.append(f"its threshold was set for a sensitivity of {metrics['sensitivity_asked']:g}")
    for key, title in (("tasks", "each task alone"), ("sites", "each site")):
        if subsets := metrics.get(key):
            estimates = (f"{name} {_format_estimate(subset, main_metric)}" for name, subset in subsets.items())
            notes.append(f"{title}: {', '.join(estimates)}")
    is_binary = "specificity" in metrics
    if name in PUBLISHED_ACCURACIES and is_binary and "data" not in metrics:
        notes.append("published accuracy {}: {}".format(*PUBLISHED_ACCURACIES[name]))
    return notes
