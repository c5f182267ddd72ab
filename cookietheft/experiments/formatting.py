"""A comparison of experiments as JSON, plain text or Markdown. It holds no participant's data."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import isnan
from typing import Any

from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.metrics import get_metric_spec
from cookietheft.experiments.comparison import ComparisonReport, Difference, MethodComparison, Row, Trial
from cookietheft.report.formatting import format_setting
from cookietheft.report.numbers import STORED_DECIMALS, format_list
from cookietheft.report.terminal import SYNTHETIC_DATA_WARNING

_VERDICTS = {1: "better", 0: "not significant", -1: "worse"}
_FOOTNOTE = (
    "Brackets give 95% confidence intervals over participants. A difference is paired with the baseline, and is not "
    "corrected for multiple comparisons. The bias correction (Tsamardinos et al., 2018) covers only the settings above."
)
_NO_EXPERIMENTS_HINT = (
    " Try a setting with `dvc exp run -S KEY=VALUE`, or name an earlier commit's experiments from `dvc exp list -A`."
)
type Table = list[list[str]]


def build_json(report: ComparisonReport) -> dict[str, dict[str, Any]]:
    """Return each method's comparison, by corpus and method. `best` and `corrected` are values of `metric`."""
    document: dict[str, dict[str, Any]] = {}
    for comparison in report.comparisons:
        metric = _get_metrics(comparison.best)[0]
        document.setdefault(comparison.corpus, {})[comparison.method] = {
            **({"data": "synthetic"} if comparison.is_synthetic else {}),
            "metric": metric,
            "baseline": comparison.rows[0].trial.names[0],
            "experiment_count": comparison.candidate_count,
            "best_experiment": comparison.best.names[0],
            "best": _round(_get_value(comparison.best, metric)),
            **_build_estimate_fields("corrected", comparison.corrected),
            "experiments": [_build_row_json(row) for row in comparison.rows],
            "notes": report.notes,
        }
    return document


def _build_row_json(row: Row) -> dict[str, Any]:
    fields: dict[str, Any] = {"names": row.trial.names, "changed": row.changes}
    fields |= {metric: _round(_get_value(row.trial, metric)) for metric in _get_metrics(row.trial)}
    for metric, difference in row.differences.items():
        fields |= _build_estimate_fields(f"{metric}_difference", difference.estimate)
        fields[f"{metric}_verdict"] = _VERDICTS[difference.rank]
    return fields | ({"note": row.note} if row.note else {})


def _build_estimate_fields(name: str, estimate: Estimate) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(_round, estimate)))


def _round(value: float) -> float | None:
    return None if isnan(value) else round(value, STORED_DECIMALS) + 0.0


def _get_metrics(trial: Trial) -> tuple[str, ...]:
    return trial.result.scores.target.primary_metrics


def _get_value(trial: Trial, metric: str) -> float:
    return float(trial.result.metric_values[metric].mean())


def format_text(report: ComparisonReport) -> str:
    """Return the comparison for a terminal."""

    def format_table(table: Table) -> str:
        widths = [max(map(len, column)) for column in zip(*table)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)

    return "\n\n".join(_iter_blocks(report, str, format_table, str))


def format_markdown(report: ComparisonReport) -> str:
    """Return the comparison as GitHub Flavored Markdown."""

    def format_table(table: Table) -> str:
        header, *rows = ([_escape_markdown(cell) for cell in row] for row in table)
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))

    return "\n\n".join(
        _iter_blocks(report, lambda title: f"### {_escape_markdown(title)}", format_table, _escape_markdown)
    )


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with its markup escaped. An underscore within a word is not markup."""
    return re.sub(r"[\\`*|<>&~$@#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _iter_blocks(
    report: ComparisonReport,
    format_title: Callable[[str], str],
    format_table: Callable[[Table], str],
    format_paragraph: Callable[[str], str],
) -> Iterator[str]:
    changed = [comparison for comparison in report.comparisons if len(comparison.rows) > 1]
    for comparison in changed:
        yield format_title(f"{comparison.corpus}: {comparison.method}")
        if comparison.is_synthetic:
            yield format_paragraph(f"{SYNTHETIC_DATA_WARNING}.")
        yield format_table(_build_table(comparison))
        yield from map(format_paragraph, _describe_comparison(comparison))
    if unchanged := [f"{item.corpus}-{item.method}" for item in report.comparisons if len(item.rows) == 1]:
        hint = "" if changed else _NO_EXPERIMENTS_HINT
        yield format_paragraph(f"Only one result was found for {format_list(unchanged)}.") + hint
    yield from map(format_paragraph, report.notes + [_FOOTNOTE] * bool(changed))


def _build_table(comparison: MethodComparison) -> Table:
    baseline = comparison.rows[0].trial
    metrics = _get_metrics(baseline)
    titles = (text for metric in metrics for text in (get_metric_spec(metric).title, "difference"))
    table = [["experiment", "changed settings", *titles]]
    for row in comparison.rows:
        changes = (
            f"{key}={'null' if value is None else format_setting(key, value)}" for key, value in row.changes.items()
        )
        cells = [_format_names(row.trial), "(baseline)" if row.trial is baseline else " ".join(changes)]
        for metric in metrics:
            has_metric = metric in _get_metrics(row.trial)
            cells.append(f"{_get_value(row.trial, metric):.3f}" if has_metric else "")
            cells.append(_format_difference(row.differences[metric]) if row.differences else "")
        table.append(cells)
    return table


def _format_names(trial: Trial) -> str:
    first, *others = trial.names
    return f"{first} (and {len(others)} more)" if len(others) > 1 else " = ".join(trial.names)


def _format_difference(difference: Difference) -> str:
    text = "{:+.3f} [{:+.2f}, {:+.2f}]".format(*(round(value, 6) + 0.0 for value in difference.estimate))
    return f"{text} {_VERDICTS[difference.rank]}" if difference.rank else text


def _describe_comparison(comparison: MethodComparison) -> Sequence[str]:
    names_by_note: dict[str, list[str]] = {}
    for row in comparison.rows:
        if row.note:
            names_by_note.setdefault(row.note, []).append(row.trial.names[0])
    sentences = [f"In {format_list(names)}, {note}." for note, names in names_by_note.items()]
    if comparison.candidate_count > 1:
        metric, (value, low, high) = _get_metrics(comparison.best)[0], comparison.corrected
        sentences.append(
            f"The best of {comparison.candidate_count} settings is {comparison.best.names[0]}, with "
            f"{get_metric_spec(metric).title} {_get_value(comparison.best, metric):.3f}. "
            f"Corrected for that selection, it is {value:.3f} [{low:.2f}, {high:.2f}]."
        )
    return sentences
