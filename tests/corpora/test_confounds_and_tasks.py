"""Tests of confound detection, and of corpora with several tasks."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, kruskal

from cookietheft.corpora.validation.confounds import compute_associations
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.errors import UserError
from cookietheft.evaluation.added_value import cross_validate_columns
from cookietheft.evaluation.cohort import compute_confound_characteristics
from cookietheft.evaluation.folds import make_folds
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.scores import Scores
from cookietheft.features.task_content import TaskWords
from cookietheft.methods.base import Dataset
from cookietheft.params import CorpusSpec, CVConfig, ReportSettings
from cookietheft.report.cohort_tables import build_balance_table
from cookietheft.report.formatting import to_numeric_table
from cookietheft.targets import BINARY_TARGET, RegressionTarget
from tests.support.factories import load_corpus, make_chat, make_dataset_folds, make_sentence, make_table, write_files

LABELS = np.arange(60) % 2
NOISY_LABELS = np.where(np.arange(60) % 10 < 8, LABELS, 1 - LABELS)
"""Equal to `LABELS` in 80% of the rows."""


def load_clinic_corpus(root, options=None, **columns):
    names = [f"p{row:02}.txt" for row in range(60)]
    sheet = pd.DataFrame({"file": names, "diagnosis": np.where(LABELS, "AD", "Control"), **columns})
    write_files(root, {f"c/{name}": make_sentence(name) for name in names} | {"sheet.csv": sheet.to_csv(index=False)})
    return load_corpus(root / "c", labels=root / "sheet.csv", **options or {})


def get_confound_names(corpus):
    return {association.name for association in corpus.associations if association.is_confound}


@pytest.mark.parametrize(
    ("heading", "values", "expected_name"),
    [
        ("Centre", ("Leeds", "York"), "site"),
        ("Examiner", ("JS", "MK"), "Examiner"),
        ("year", (2015, 2021), "year"),
        ("Test date", ("2015-03-02", "2021-04-05"), "year of Test date"),
        ("test_room", ("quiet", "ward"), "test_room"),
        ("wing", (1, 2), "wing"),
    ],
)
def test_associations_flag_column_associated_with_outcome(tmp_path, heading, values, expected_name):
    corpus = load_clinic_corpus(
        tmp_path, **{heading: np.array(values)[NOISY_LABELS], "transcriber": np.arange(60) // 2 % 3}
    )
    assert get_confound_names(corpus) == {expected_name}
    assert expected_name in corpus.notes[0]


@pytest.mark.parametrize(
    ("heading", "values"),
    [("CDR", (0, 1)), ("MoCA score", (28, 20)), ("on donepezil", ("no", "yes")), ("earlier", ("Control", "MCI"))],
)
def test_associations_ignore_consequences_of_diagnosis(tmp_path, heading, values):
    assert not get_confound_names(load_clinic_corpus(tmp_path, **{heading: np.array(values)[NOISY_LABELS]}))


def test_follows_diagnosis_exempts_column(tmp_path):
    assert get_confound_names(load_clinic_corpus(tmp_path, carer=NOISY_LABELS)) == {"carer"}
    assert not get_confound_names(load_clinic_corpus(tmp_path, {"follows_diagnosis": "Carer"}, carer=NOISY_LABELS))
    with pytest.raises(UserError, match="no column caret"):
        load_clinic_corpus(tmp_path, {"follows_diagnosis": "caret"}, carer=NOISY_LABELS)


def test_compute_associations_matches_scipy():
    rng = np.random.default_rng(0)
    sites, numbers = rng.choice(list("abc"), 60), rng.integers(0, 9, 60)
    rows = make_table([""] * 60, LABELS).assign(site=sites, format="CHAT")
    statistic = chi2_contingency(pd.crosstab(sites, LABELS), correction=False).statistic * 59 / 60
    assert compute_associations(rows, BINARY_TARGET)[0].p_value == pytest.approx(np.exp(-statistic / 2))
    expected = kruskal(*(numbers[sites == site] for site in "abc")).pvalue
    assert compute_associations(rows.assign(label=numbers), RegressionTarget(name="n"))[0].p_value == pytest.approx(
        expected
    )


def test_site_split_holds_out_whole_site_despite_spelling(tmp_path):
    rows = load_clinic_corpus(tmp_path, site=np.array(["Leeds", "York", "leeds ", "Hull"])[np.arange(60) // 15]).table
    folds = make_folds(rows, CVConfig(split="site"))
    assert folds["fold"].tolist() == [1] * 15 + [2] * 15 + [1] * 15 + [0] * 15
    cross_site_folds = make_folds(
        rows.assign(group=rows["group"].replace({rows["group"][59]: rows["group"][0]})), CVConfig(split="site")
    )
    assert cross_site_folds["fold"][59] == cross_site_folds["fold"][0]
    with pytest.raises(UserError, match="60 transcripts have no site"):
        make_folds(rows.assign(site=None), CVConfig(split="site"))
    with pytest.raises(UserError, match="with site 0 held out, the class 'controls' has only 0"):
        make_folds(rows.assign(site=LABELS.astype(str)), CVConfig(split="site"))


def test_load_corpus_pools_tasks_only_on_request(tmp_path):
    corpus = load_clinic_corpus(tmp_path, task=np.array(["kitchen", "Picnic"])[NOISY_LABELS])
    assert corpus.tasks == ["Picnic", "kitchen"]
    assert get_confound_names(corpus) == {"task"}
    pooled = load_clinic_corpus(tmp_path, {"task": "all"}, task=np.array(["kitchen", "Picnic"])[NOISY_LABELS])
    assert not pooled.tasks
    assert get_confound_names(pooled) == {"task"}


def summarize_visits(corpus):
    return sorted(zip(*(aggregate_by_visit(corpus.table)[key] for key in ("person", "task", "words"))))


def test_aggregate_by_visit_pairs_tasks_from_file_names(tmp_path):
    names = ["AD/1_v1_story", "AD/1_v1_picture", "AD/1_v2_story", "Control/2_v1_picture", "Control/2_v1_fluency"]
    write_files(tmp_path, {f"{name}.txt": make_sentence(name, 20) for name in names})
    corpus = load_corpus(tmp_path, task="story,picture", speaker_id=r"^(\d+)_")
    assert summarize_visits(corpus) == [("1", "picture + story", 40), ("1", "story", 20), ("2", "picture", 20)]
    assert corpus.count_exclusions()[0] == {"another task": 1}
    with pytest.raises(UserError, match="no file has the task storey"):
        load_corpus(tmp_path, task="storey,picture", speaker_id=r"^(\d+)_")


def test_load_corpus_returns_one_row_per_gem(tmp_path):
    def make_two_gem_chat(seed, group):
        return make_chat(
            f"{make_sentence(seed, 20)} .\n@G:\tCat\n*PAR:\t{make_sentence(-seed, 9)}",
            group,
            extra_lines="@G:\tCookie\n",
        )

    write_files(tmp_path, {"a.cha": make_two_gem_chat(1, "Control"), "b.cha": make_two_gem_chat(2, "AD")})
    corpus = load_corpus(tmp_path, task="cookie,cat")
    assert corpus.table[["task", "words"]].to_numpy().tolist() == [["cookie", 20], ["cat", 9]] * 2
    assert summarize_visits(corpus) == [("a", "cat + cookie", 29), ("b", "cat + cookie", 29)]


def test_load_corpus_rejects_duplicate_task_in_one_visit(tmp_path):
    sheet = "file,person,label,task,visit\na,1,AD,x,1\nb,1,AD,x,1\nc,2,Control,y,1\n"
    write_files(tmp_path, {f"c/{name}.txt": make_sentence(name) for name in "abc"} | {"sheet.csv": sheet})
    with pytest.raises(UserError, match="a.txt: the visit has more than one transcript of x"):
        load_corpus(tmp_path / "c", labels=tmp_path / "sheet.csv")


def test_group_tasks_by_content_merges_story_recalls_but_not_pictures(public_data):
    options = {"language": "pt", "cases": "MCIs", "speaker_id": r"^(\d+)_", "task": "immediately,delayed"}
    assert load_corpus(public_data / "dnlt-bp/Wallet", **options).shared_content_tasks == [["delayed", "immediately"]]
    pictures = [
        pd.read_csv(public_data / f"nict-jle/{name}.csv")[:20].assign(task=name) for name in ("room", "restaurant")
    ]
    rows = pd.concat(pictures, ignore_index=True).rename(columns={"text": "participant", "id": "group"})
    assert TaskWords.from_table(rows).group_tasks() == (("restaurant",), ("room",))


def test_load_corpus_groups_files_that_differ_only_by_task(tmp_path):
    names = [f"{'AD' if n % 2 else 'Control'}/{task}/P{n}.txt" for n in range(12) for task in ("story", "picture")]
    write_files(tmp_path, {name: make_sentence(name) for name in names})
    for options in ({}, {"speaker_id": "file"}):
        rows = load_corpus(tmp_path, task="story,picture", **options).table
        assert rows["group"].nunique() == len(aggregate_by_visit(rows)) == 12


def test_confound_characteristics_prevent_recovering_small_site_by_subtraction(tmp_path):
    sites = np.array(["Leeds", "York"], object)[NOISY_LABELS]
    sites[:3] = "Orkney"
    characteristics = compute_confound_characteristics(
        load_clinic_corpus(tmp_path, site=sites).table, BINARY_TARGET, {"site": "confound site"}
    )
    assert len(characteristics) == 1


def test_cross_validate_columns_returns_auc_of_confound_categories(tmp_path):
    data = Dataset(load_clinic_corpus(tmp_path, site=np.array(["Leeds", "York"])[NOISY_LABELS]).table)
    assert (
        summarize_scores(Scores.from_frame(cross_validate_columns(data, make_dataset_folds(data, 10), ["site"])))["auc"]
        == 0.8
    )


@pytest.mark.parametrize("control_count", [30, 0])
def test_associations_flag_site_that_holds_only_converters_later_visits(control_count):
    labels = np.array([0, 0, 1] * 15 + [0, 0, 0] * control_count)
    rows = make_table([""] * len(labels), labels).assign(group=np.arange(len(labels)) // 3, format="CHAT")
    [site] = compute_associations(rows.assign(site=np.where(labels, "clinic", "home")), BINARY_TARGET)
    assert site.is_confound


def test_associations_do_not_flag_subtypes_of_cases(tmp_path):
    corpus = load_clinic_corpus(tmp_path, variant=np.where(LABELS, ["amnestic"] * 30 + ["posterior"] * 30, ""))
    assert not get_confound_names(corpus)
    assert "variant only subdivides the cases" in " ".join(corpus.notes)


def test_match_selects_balanced_subset_and_reports_balance(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"age": rng.normal(68 + 6 * LABELS, 6).round(), "education": rng.normal(12 - 2 * LABELS, 3).round()}
    corpus = load_clinic_corpus(tmp_path, {"match": "age,education"}, **columns)
    by_class = corpus.table.groupby("label")[list(columns)]
    assert 10 <= by_class.size()[0] == by_class.size()[1] < 26
    assert (by_class.mean().diff().loc[1].abs() <= 0.1 * by_class.var().mean() ** 0.5).all()
    record = corpus.build_corpus_record()
    assert record.lost_people == {"not selected by matching": 60 - len(corpus.table)}
    balance = to_numeric_table(build_balance_table(Evaluation("", corpus.table, record, ReportSettings())))
    assert balance["cases"][0] == pytest.approx(columns["age"][LABELS == 1].mean(), abs=0.05)
    assert balance["standardised difference"][0] > 0.5 > 0.1 >= abs(balance["standardised difference"][1])


def test_match_refuses_classes_with_no_overlap(tmp_path):
    with pytest.raises(UserError, match="overlap too little in age"):
        load_clinic_corpus(tmp_path, {"match": "age"}, age=60 + 20 * LABELS + np.arange(60) % 7)


def test_match_refuses_outcome_column():
    with pytest.raises(UserError, match="cannot match on diagnosis"):
        CorpusSpec.parse({"path": "c", "match": "diagnosis"}, "corpus")
