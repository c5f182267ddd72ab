"""The how-to page on experiments, run verbatim, and `compare` and `remove` on the study that it leaves."""

import io
import json
import re
import shutil

import pandas as pd
import pytest

from tests.support.factories import make_sentence, write_files
from tests.support.studies import REPOSITORY_ROOT, Study, run_page_commands

pytestmark = pytest.mark.xdist_group("experiments")
PAGE = "how-to/experiments.md"


@pytest.fixture(scope="module")
def page_run(tmp_path_factory):
    """The study after the page's commands, and each command's output."""
    directory = tmp_path_factory.mktemp("experiments")
    files = {f"speech/{n}.txt": make_sentence(n, 20) + " thing" * (n % 2 + (n % 3 == 0)) for n in range(30)}
    sheet = "file,diagnosis\n" + "".join(f"{n}.txt,{('Control', 'AD')[n % 2]}\n" for n in range(30))
    outputs = run_page_commands(PAGE, write_files(directory, files | {"sheet.csv": sheet}), None)
    study = Study(directory / "study")
    study("dvc", "queue", "stop")
    return study, outputs


def read_comparison(study, *revisions):
    return json.JSONDecoder().raw_decode(study("cookietheft", "compare", "--json", *revisions))[0]["speech"]


def test_compare_matches_the_metrics_that_each_experiment_committed(page_run):
    study, outputs = page_run
    assert "methods.tfidf.c" in outputs["dvc exp show --only-changed"]
    assert "The best of 3 settings" in outputs["cookietheft compare"]
    assert "| methods.tfidf.c=100.0 |" in outputs["cookietheft compare --markdown"]
    comparison = read_comparison(study)["tfidf"]
    baseline, *experiments = comparison["experiments"]
    assert baseline["names"] == ["HEAD", "workspace"]
    assert sorted(row["changed"]["methods.tfidf.c"] for row in experiments) == [0.01, 100]
    commits = dict(
        map(
            str.split,
            study("git", "for-each-ref", "--format=%(refname:lstrip=4) %(objectname)", "refs/exps/??/*/*").splitlines(),
        )
    )
    for row in experiments:
        committed = json.loads(study("git", "show", f"{commits[row['names'][0]]}:metrics/headline.json"))
        assert {metric: row[metric] for metric in ("balanced_accuracy", "auc")} == committed["speech"]["tfidf"]
        assert row["auc_difference"] == pytest.approx(row["auc"] - baseline["auc"], abs=2e-4)
        assert row["auc_difference_low"] <= row["auc_difference"] <= row["auc_difference_high"]
    assert comparison["experiment_count"] == 3
    assert (
        comparison["corrected"]
        <= comparison["best"]
        == max(row["balanced_accuracy"] for row in (baseline, *experiments))
    )


def test_tuned_method_reaches_the_report_the_export_and_predict(page_run):
    study, _ = page_run
    [sentence] = re.findall(r"^> (.*)", (REPOSITORY_ROOT / "docs" / PAGE).read_text(), re.M)
    assert sentence in (study.root / "metrics/report.html").read_text()
    chosen = study.summary["speech"]["tfidf_tuned"]["chosen"]
    assert list(chosen) == ["c=0.01", "c=1", "c=100"] and sum(chosen.values()) == pytest.approx(1, abs=1e-3)
    study("cookietheft", "export")
    assert pd.read_csv(study.root / "data/export/speech.csv")["tfidf_tuned_score"].between(0, 1).all()
    output = study("cookietheft", "predict", "data/models/speech", "../speech/1.txt")
    assert pd.read_csv(io.StringIO(output), nrows=1)["label"].item() == "case"


def test_remove_leaves_no_trace_of_the_method(page_run):
    study, _ = page_run
    for name in ("params.yaml", "dvc.lock", "metrics/summary.json"):
        assert "perplexity" not in (study.root / name).read_text()
    assert not (study.root / "data/scores/speech-perplexity").exists()


def test_compare_reports_other_folds_other_people_and_uncached_scores(page_run, tmp_path):
    study = Study(shutil.copytree(page_run[0].root, tmp_path / "study", symlinks=True))

    def compare_after_change(change):
        study.edit_params(change)
        study("cookietheft", "run", "evaluate_text@speech-tfidf")
        return read_comparison(study, "HEAD")["tfidf"]

    row = compare_after_change(lambda params: params["cv"].update(seed=1))["experiments"][1]
    assert row["changed"] == {"cv.seed": 1} and "folds differ" in row["note"] and "auc_difference" in row
    write_files(study.root, {"data/exclude.txt": "1.txt\n"})
    comparison = compare_after_change(lambda params: params["cv"].update(seed=0))
    row = comparison["experiments"][1]
    assert "people or labels differ" in row["note"] and "auc_difference" not in row
    assert comparison["experiment_count"] == 1
    study("dvc", "gc", "--workspace", "--force")
    assert "The scores of HEAD are no longer cached" in study("cookietheft", "compare", "HEAD")
    assert "not a commit" in study("cookietheft", "compare", "nothing", expect_success=False)
