"""Tests that no reported value describes fewer than five participants, even by subtraction."""

import numpy as np
import pandas as pd
import pytest

from cookietheft.evaluation.calibration import compute_reliability_curve
from cookietheft.evaluation.cohort import describe_cohort, use_min_group_size
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.scores import Scores
from cookietheft.evaluation.subgroups import split_subgroups
from cookietheft.evaluation.summary import build_metrics_summary, compute_confusion_counts
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report import tables, text
from cookietheft.report.cohort_tables import build_cohort_table, build_exclusions_table, build_participant_flow_table
from cookietheft.report.text import build_summary_sentences
from tests.support.factories import make_table

AGE_CUT_POINTS = {"age": [65, 75]}


def make_cases(count):
    return make_table([""] * count, [1] * count)


@pytest.mark.parametrize(
    ("female", "male", "unknown", "expected"),
    [
        (11, 1, 0, "withheld"),
        (1, 11, 0, "withheld"),
        (6, 5, 1, "withheld"),
        (12, 0, 0, "100%"),
        (5, 5, 5, "50%, known for 10"),
    ],
)
def test_describe_cohort_withholds_sex_proportion_of_small_group(female, male, unknown, expected):
    sexes = ["female"] * female + ["male"] * male + [None] * unknown
    assert describe_cohort(make_cases(len(sexes)).assign(sex=sexes)).map(str).at["female", "cases"] == expected


@pytest.mark.parametrize(("min_group", "expected"), [(3, "3"), (5, "fewer than 5"), (11, "fewer than 11")])
def test_min_group_sets_smallest_group_shown(min_group, expected):
    with use_min_group_size(min_group):
        assert str(describe_cohort(make_cases(3)).at["speakers", "cases"]) == expected


def test_describe_cohort_suppresses_small_class_and_small_missing_count():
    rows = make_table([""] * 10, [1] * 7 + [0] * 3).assign(age=[np.nan] + [70] * 9)
    actual = describe_cohort(rows).map(str)
    assert actual.at["age, mean (SD)", "cases"] == "70.0 (0.0), unknown for fewer than 5"
    assert set(actual["controls"]) == {"withheld", "fewer than 5"}


def test_exclusions_table_suppresses_by_person_count():
    corpus_record = CorpusRecord(left_out={"one": 6, "many": 7}, left_out_people={"one": 1, "many": 5})
    actual = build_exclusions_table(Evaluation("clinic", make_cases(5), corpus_record, ReportSettings())).map(str)
    assert actual["transcripts"].tolist() == ["those of fewer than 5 people", "7"]


def test_report_suppresses_small_overlap_everywhere():
    rows = make_table([""] * 24, np.arange(24) % 2).assign(sex="male")
    evaluation = Evaluation("clinic", rows, CorpusRecord(), ReportSettings(draws=200), overlap_counts={"It": 2})
    scores = pd.DataFrame({"row": rows.index, "label": rows["label"], "score": 0.6, "margin": 1, "predicted": True})
    evaluation.add_run("a", scores[2:].assign(split="external", repeat=0), RunRecord(overlap=2), "external")
    assert build_metrics_summary([evaluation])["clinic"]["a"]["overlap"] == "fewer than 5"
    assert text.build_report_notes(evaluation) == ["It excludes fewer than 5 participants who are in both corpora."]
    assert compute_confusion_counts([evaluation]).empty
    assert tables.build_subgroups_table(evaluation).empty
    assert build_participant_flow_table(evaluation).map(str).iloc[-1].tolist() == ["tested", "withheld", "withheld"]
    assert "on these participants," in build_summary_sentences(evaluation)[0]


def test_split_subgroups_suppresses_remainder_despite_people_in_two_bins():
    # Nine of the 10 participants have a visit under 65, and four of them a later one. Reporting 9 would disclose 1.
    rows = make_cases(14).assign(group=[*range(9), 0, 1, 2, 3, 9], age=[60] * 9 + [70, 70, 80, 80, 80])
    assert [group.person_counts["cases"] for group in split_subgroups(rows, rows[:0], AGE_CUT_POINTS)] == [
        None,
        None,
        None,
    ]


def test_reliability_curve_never_bins_one_person_alone():
    score = np.linspace(0, 1, 30)[None]
    scores = Scores(np.arange(30), score[0] > 0.5, score, score, score > 0.5)
    assert len(compute_reliability_curve(scores, np.arange(30), 3)[0]) == 3
    assert len(compute_reliability_curve(scores, np.minimum(np.arange(30), 20), 3)[0]) == 2


@pytest.mark.parametrize(
    ("ages", "person_ids", "untested_ages", "expected"),
    [
        ([64] * 5 + [65] * 6 + [75] * 7, range(18), [], [5, 6, 7]),
        ([60] * 3 + [70] * 3 + [80] * 7, range(13), [], [None, None, 7]),
        # Reporting both large bins would leave only one participant's later visit.
        ([60] * 5 + [70] * 6 + [80], [*range(11), 0], [], [None, 6, None]),
        ([60] * 5 + [70] * 6, range(11), [60] * 2 + [80] * 5, [None, 6, None]),
        ([60] * 5 + [70] * 6, range(11), [60] * 5 + [80] * 2, [None, 6, None]),
    ],
)
def test_split_subgroups_reports_only_safe_age_bins(ages, person_ids, untested_ages, expected):
    rows = make_cases(len(ages)).assign(age=ages, group=person_ids)
    untested_rows = make_cases(len(untested_ages)).assign(age=untested_ages)
    assert [group.person_counts["cases"] for group in split_subgroups(rows, untested_rows, AGE_CUT_POINTS)] == expected


def test_describe_cohort_withholds_mean_of_few_values():
    rows = make_cases(12).assign(age=[70] * 4 + [np.nan] * 8)
    assert describe_cohort(rows).map(str).at["age, mean (SD)", "cases"] == "withheld"


def make_evaluation(rows, **record_fields):
    return Evaluation("clinic", rows, CorpusRecord(**record_fields), ReportSettings())


@pytest.mark.parametrize(
    ("person_count", "expected_total", "expected_row"),
    [(5, ["26", "25"], ["6", "5"]), (4, ["withheld"] * 2, ["withheld", "fewer than 5"])],
)
def test_flow_table_withholds_total_that_discloses_small_group(person_count, expected_total, expected_row):
    evaluation = make_evaluation(
        make_table([""] * 20, np.arange(20) % 2),
        left_out={"empty": 6},
        left_out_people={"empty": person_count},
        lost_people={"empty": person_count},
    )
    assert build_participant_flow_table(evaluation).map(str).to_numpy().tolist() == [
        ["found", *expected_total],
        ["left out: empty", *expected_row],
        ["analysed", "20", "20"],
    ]


def test_flow_table_withholds_count_that_discloses_class_change():
    rows = make_table([""] * 20, np.arange(20) % 2).assign(speaker=[0, *range(19)])
    assert build_participant_flow_table(make_evaluation(rows)).map(str).iloc[-1].tolist() == [
        "analysed",
        "20",
        "withheld",
    ]


@pytest.mark.parametrize(
    ("missing_cases", "missing_controls", "expected"),
    [(0, 0, "0"), (5, 6, "11"), (1, 2, "fewer than 5"), (2, 6, "withheld"), (9, 0, "withheld")],
)
def test_cohort_table_suppresses_small_missing_counts(missing_cases, missing_controls, expected):
    ages = np.arange(60.0, 84)
    ages[:missing_cases] = ages[12 : 12 + missing_controls] = np.nan
    age = (
        build_cohort_table(make_evaluation(make_table([""] * 24, [1] * 12 + [0] * 12).assign(age=ages)))
        .map(str)
        .iloc[2]
    )
    assert age["missing"] == expected
    assert (age["standardised difference"] == "withheld") == (age["cases"] == "withheld") == (missing_cases == 9)


def test_cohort_table_withholds_binary_covariate_of_small_group():
    rows = make_table([""] * 20, [1] * 10 + [0] * 10).assign(stroke=[1] + [0] * 14 + [1] * 5, site="St Roe's")
    actual = build_cohort_table(make_evaluation(rows, covariates={"stroke": "stroke", "site": "site"})).map(str)
    assert actual.iloc[-1].tolist() == ["Stroke, mean (SD)", "withheld", "0.5 (0.5)", "0", "withheld"]
    assert "Roe" not in actual.to_string()
