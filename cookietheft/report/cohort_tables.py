"""The tables that describe the participants: characteristics, flow, exclusions and balance."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.corpora.visits import get_visit_indices
from cookietheft.evaluation import cohort
from cookietheft.evaluation.cohort import (
    BLANK,
    NOT_AVAILABLE,
    WITHHELD,
    Characteristic,
    Placeholder,
    format_small_count,
    get_min_group_size,
    is_small_group,
)
from cookietheft.evaluation.results import Evaluation
from cookietheft.report.formatting import EstimateCell, LabelCell
from cookietheft.report.names import format_variable_name
from cookietheft.report.numbers import capitalize_first

EXCLUSION_PREFIX = "left out: "


class ParticipantFlowStep(NamedTuple):
    """A row of the participant flow table."""

    step: str
    transcripts: int | Placeholder
    people: int | Placeholder


def build_cohort_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the cohort's characteristics by class, with missing counts and standardized differences."""
    characteristics = cohort.compute_characteristics(
        evaluation.table, evaluation.target, evaluation.corpus_record.covariates
    )
    characteristics += cohort.compute_confound_characteristics(
        evaluation.table, evaluation.target, evaluation.corpus_record.confounds
    )
    cohort_table = cohort.describe_cohort(evaluation.table, evaluation.target, characteristics).rename(
        {"transcripts": evaluation.unit}
    )
    extra_cells: dict[str, dict[str, object]] = {
        "missing": {characteristic.title: cohort.count_missing(characteristic) for characteristic in characteristics}
    }
    if cohort_table.shape[1] > 1:
        extra_cells["standardised difference"] = {
            characteristic.title: _build_difference_cell(characteristic) for characteristic in characteristics
        }
    extra_columns = pd.DataFrame(extra_cells, dtype=object).reindex(cohort_table.index, fill_value=BLANK)
    table = pd.concat([cohort_table, extra_columns], axis=1)
    titles = [LabelCell(title, capitalize_first(_format_title(title))) for title in table.index]
    return table.set_axis(pd.Index(titles, name="measure")).reset_index()


def _format_title(title: str) -> str:
    name, separator, statistic = title.partition(",")
    return ("participants" if name == "speakers" else format_variable_name(name)) + separator + statistic


def build_exclusions_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the number of excluded transcripts for each reason, with small groups suppressed."""
    person_counts = evaluation.corpus_record.left_out_people
    rows = [
        (
            reason,
            count if person_counts.get(reason, 0) >= get_min_group_size() else format_small_count("those of {} people"),
        )
        for reason, count in evaluation.corpus_record.left_out.items()
    ]
    return pd.DataFrame(rows, columns=["reason", "transcripts"], dtype=object)


def build_participant_flow_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the participant flow, from the transcripts that were found to those that tested the main method.

    A participant counts as excluded only if none of their transcripts is analysed.
    """
    record, exclusion_steps = evaluation.corpus_record, []
    for reason, count in record.left_out.items():
        is_reportable = record.left_out_people.get(reason, 0) >= get_min_group_size()
        lost_count = record.lost_people.get(reason, 0)
        sizes = count if is_reportable else WITHHELD, format_small_count() if is_small_group(lost_count) else lost_count
        exclusion_steps.append(ParticipantFlowStep(f"{EXCLUSION_PREFIX}{reason}", *sizes))
    steps = [*exclusion_steps, _build_flow_step("analysed", evaluation.transcripts, evaluation)]
    totals = (
        WITHHELD if any(isinstance(count, Placeholder) for count in counts) else sum(counts)
        for counts in list(zip(*steps))[1:]
    )
    steps.insert(0, ParticipantFlowStep("found", *totals))
    if evaluation.results and len(rows := evaluation.main_result.scores.rows) < len(evaluation.table):
        is_scored = np.isin(get_visit_indices(evaluation.transcripts), rows)
        tested = _build_flow_step("tested", evaluation.transcripts[is_scored], evaluation)
        steps.append(
            tested if evaluation.main_result.can_report_counts else ParticipantFlowStep("tested", WITHHELD, WITHHELD)
        )
    return pd.DataFrame(steps, dtype=object)


def _build_flow_step(name: str, rows: pd.DataFrame, evaluation: Evaluation) -> ParticipantFlowStep:
    """Return a step's counts, withheld if subtracting the cohort table's class sizes would disclose a small group."""
    sizes = [class_rows["speaker"].nunique() for class_rows in cohort.split_by_class(rows, evaluation.target).values()]
    if any(map(is_small_group, sizes)):
        return ParticipantFlowStep(name, WITHHELD, WITHHELD)
    person_count = rows["speaker"].nunique()
    changed_class_count = int((rows.groupby("speaker")["label"].nunique() > 1).sum()) if len(sizes) > 1 else 0
    return ParticipantFlowStep(name, len(rows), WITHHELD if is_small_group(changed_class_count) else person_count)


def build_balance_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each matching variable by class, before and after matching."""
    rows = []
    for variable in evaluation.corpus_record.matching:
        title = capitalize_first(format_variable_name(variable.name)) + ", mean (SD)" * (not variable.is_proportion)
        stages = {"before": variable.before, "after": variable.after}
        # The difference between the two summaries describes the participants who were not matched.
        if any(is_small_group(len(variable.before[name]) - len(values)) for name, values in variable.after.items()):
            stages["before"] = {}
        for stage, values_by_class in stages.items():
            series = {name: pd.Series(values, dtype=float) for name, values in values_by_class.items()}
            cells = {name: cohort.build_summary_cell(values, variable.is_proportion) for name, values in series.items()}
            sizes = {f"number of {name}": len(values) for name, values in series.items()}
            difference = _build_difference_cell(Characteristic(title, series, variable.is_proportion))
            row = {"variable": title, "sample": f"{stage} matching"}
            rows.append(row | (sizes | cells | {"standardised difference": difference} if series else {}))
    columns = ["variable", "sample", "number of cases", "number of controls", "cases", "controls"]
    return pd.DataFrame(rows, columns=[*columns, "standardised difference"], dtype=object).fillna(WITHHELD)


def _build_difference_cell(characteristic: Characteristic) -> EstimateCell | Placeholder:
    difference = cohort.compute_standardized_difference(characteristic)
    if cohort.is_withheld(characteristic):
        return WITHHELD
    return EstimateCell(difference) if np.isfinite(difference) else NOT_AVAILABLE
