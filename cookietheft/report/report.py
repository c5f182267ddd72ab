"""Generation of all files under metrics/."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cookietheft.evaluation.cohort import MIN_GROUP_SIZE
from cookietheft.evaluation.results import (
    Evaluation,
    build_headline_metrics,
    build_metrics_summary,
    compute_confusion_counts,
    compute_roc_points,
)
from cookietheft.params import CVConfig
from cookietheft.report.figures import ANALYSIS_PLOTS, render_figures, render_svg, use_report_style
from cookietheft.report.formatting import format_latex_table, to_numeric_table
from cookietheft.report.measures import build_group_differences_table, format_group_differences_note, plot_effect_sizes
from cookietheft.report.methods_section import build_methods_paragraphs
from cookietheft.report.pages import render_template
from cookietheft.report.references import find_cited_references
from cookietheft.report.tables import build_tables
from cookietheft.report.terminal import SYNTHETIC_DATA_WARNING
from cookietheft.report.text import build_report_notes, build_summary_sentences, format_classes_note
from cookietheft.runtime.outputs import replace_generated_files
from cookietheft.runtime.spreadsheets import UTF8_BOM, format_csv

_POINT_COLUMNS = ["corpus", "method", "percent", "accuracy", "decrement"]


@dataclass
class CorpusSection:
    """The content of the report's section on one corpus."""

    corpus: str
    synthetic: bool
    main_method: str | None
    """The main method, whose subgroups are shown."""
    target_kind: str
    """The `kind` of the target, which selects the wording of the captions."""
    unit: str
    summary_sentences: list[str]
    tables: dict[str, pd.DataFrame]
    figures: dict[str, str]
    notes: list[str]
    classes_note: str
    measures_note: str
    methods_paragraphs: list[str]
    references: list[str]


def write_report(
    output_directory: Path,
    evaluations: Sequence[Evaluation],
    analyses: Mapping[str, Sequence[pd.DataFrame]],
    cv: CVConfig,
    versions: Mapping[str, str],
) -> dict[str, dict[str, Any]]:
    """Write the report with its tables and figures, and return the content of summary.json.

    `analyses` holds the tables of curve points under `shrinking` and `masking`.
    """
    points = {name: _concatenate_points(analyses.get(name, ())) for name in ANALYSIS_PLOTS}
    sections = [_build_section(evaluation, points, cv, versions) for evaluation in evaluations]
    summary = build_metrics_summary(evaluations)
    plots = points | {"roc": compute_roc_points(evaluations), "confusion": _normalize_confusion(evaluations)}

    files = {f"{name}.csv": format_csv(table) for name, table in plots.items()}
    files["summary.json"] = json.dumps(summary, indent=2) + "\n"
    files["headline.json"] = json.dumps(build_headline_metrics(evaluations), indent=2) + "\n"
    files["report.html"] = render_template(
        "report.html",
        sections=sections,
        settings=evaluations[0].settings,
        cv=cv,
        synthetic_warning=SYNTHETIC_DATA_WARNING,
        min_group_size=MIN_GROUP_SIZE,
        encode_base64=lambda svg: base64.b64encode(svg.encode()).decode(),
    )
    for section in sections:
        files |= _build_section_files(section)

    for name in ("tables", "figures"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    replace_generated_files(output_directory, files)
    return summary


def _normalize_confusion(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """Return each confusion matrix as proportions of its actual classes. Git tracks it, so it holds no class size."""
    table = compute_confusion_counts(evaluations).astype({"count": float})
    totals = table.groupby(["corpus", "method", "actual"])["count"].transform("sum")
    return table.assign(proportion=(table["count"] / totals).round(2)).drop(columns="count")


def _concatenate_points(points: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(points) if points else pd.DataFrame(columns=_POINT_COLUMNS)


def _build_section(
    evaluation: Evaluation, points: Mapping[str, pd.DataFrame], cv: CVConfig, versions: Mapping[str, str]
) -> CorpusSection:
    methods_paragraphs = build_methods_paragraphs(evaluation, cv, versions)
    return CorpusSection(
        corpus=evaluation.corpus,
        synthetic=evaluation.synthetic,
        main_method=evaluation.main_result.method if evaluation.results else None,
        target_kind=evaluation.target.kind,
        unit=evaluation.unit,
        summary_sentences=build_summary_sentences(evaluation),
        tables=build_tables(evaluation) | {"measures": build_group_differences_table(evaluation)},
        figures=render_figures(evaluation, points) | _render_forest_plot(evaluation),
        notes=build_report_notes(evaluation),
        classes_note=format_classes_note(evaluation),
        measures_note=format_group_differences_note(evaluation),
        methods_paragraphs=methods_paragraphs,
        references=find_cited_references(" ".join(methods_paragraphs)),
    )


def _render_forest_plot(evaluation: Evaluation) -> dict[str, str]:
    with use_report_style():
        figure = plot_effect_sizes(evaluation)
        return {"measures": render_svg(figure, evaluation.synthetic)} if figure else {}


def _build_section_files(section: CorpusSection) -> dict[str, str]:
    files = {f"figures/{section.corpus}-{name}.svg": svg for name, svg in section.figures.items()}
    for name, table in section.tables.items():
        if table.empty:
            continue
        labelled_table = table.assign(data="synthetic") if section.synthetic else table
        files[f"tables/{section.corpus}-{name}.csv"] = UTF8_BOM + format_csv(to_numeric_table(labelled_table))
        files[f"tables/{section.corpus}-{name}.tex"] = format_latex_table(labelled_table)
    return files
