"""One study with a multiclass target, a continuous outcome and a permutation test, run through the real commands."""

import json
import random

import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.study.create import create_study
from cookietheft.study.options import StudyOptions
from tests.support.factories import make_sentence, write_files
from tests.support.pipeline_data import parse_json_output
from tests.support.studies import Study

pytestmark = pytest.mark.xdist_group("questions")
CLASSES = ["HC", "MCI", "AD"]


def write_clinic(root, seed):
    """Write a corpus of three classes under `root`, and return its command-line options.

    The frequency of the word `thing` increases with severity. Participant 0 has two visits.
    """
    rng, rows = random.Random(seed), ["file,subject,dx,mmse,age"]
    for index in range(31):
        person = index % 30
        severity = person % 3
        text = f"{make_sentence(100 * seed + index, 25)} {'thing ' * (1 + 6 * severity + rng.randint(0, 2))}"
        write_files(root, {f"c/r{index}.txt": text})
        rows.append(f"r{index},s{person},{CLASSES[severity]},{29 - 5 * severity - person % 2},{rng.randint(60, 85)}")
    write_files(root, {"labels.csv": "\n".join(rows)})
    return "--corpus", root / "c", "--labels", root / "labels.csv"


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_bert):
    root = tmp_path_factory.mktemp("questions")
    options = *write_clinic(root, 0), "--classes", ",".join(CLASSES), "--methods", "ensemble", "--permutations", 19
    study = Study.create(root / "study", tiny_bert, *options)
    study("cookietheft", "add", "--name", "mmse", "--target", "mmse", "--methods", "ensemble")
    study.output = study("cookietheft", "run")
    return study


def test_each_target_has_its_metrics_and_reuses_embeddings(study):
    multiclass, regression = study.summary["c"], study.summary["mmse"]
    assert multiclass["ensemble"]["balanced_accuracy"] > 0.6 and {"auc", "f1"} <= multiclass["ensemble"].keys()
    assert regression["ensemble"]["rmse"] < 3 < regression["covariates"]["rmse"]
    assert regression["covariates_and_language"]["r2"] > 0.4 and {"mae", "spearman"} <= regression["ensemble"].keys()
    assert json.loads((study.root / "data/scores/permutations.c.json").read_text())["p"] == 1 / 20
    assert "Embedding 0 new texts; reusing 31" in study.output


def test_export_is_private_and_matches_scores(study):
    study("cookietheft", "export")
    path = study.root / "data/export/mmse.csv"
    table = pd.read_csv(path).set_index("path")
    assert table.loc[["r0.txt", "r30.txt", "r2.txt"], ["person", "visit", "outcome"]].to_numpy().tolist() == [
        ["s0", 1, 29],
        ["s0", 2, 29],
        ["s2", 1, 19],
    ]
    assert (table["ensemble_score"] - table["outcome"]).tolist() == pytest.approx(table["ensemble_error"].tolist())
    assert table["pauses_in_100_words"].isna().all() and table["words"].min() > 25
    expected_accuracy = study.summary["c"]["ensemble"]["accuracy"]
    multiclass_table = pd.read_csv(path.with_name("c.csv"))
    assert 1 - multiclass_table.groupby("person")["ensemble_error"].mean().mean() == pytest.approx(
        expected_accuracy, abs=1e-3
    )
    assert path.stat().st_mode & 0o077 == 0 and "export" not in study("git", "status", "--porcelain", "-uall")
    assert "git does not ignore" in study("cookietheft", "export", "--out", "methods/shared", expect_success=False)


def test_validate_needs_only_model_directory(study, tmp_path):
    options = *write_clinic(tmp_path, 1), "--json"
    output = Study(tmp_path)("cookietheft", "validate", study.root / "data/models/mmse", *options)
    assert parse_json_output(output)["rmse"] < 3
    assert "overlap" in (tmp_path / "validation.html").read_text()


def test_create_study_rejects_binary_method_for_continuous_outcome(tmp_path):
    write_clinic(tmp_path, 0)
    spec = CorpusSpec(path=tmp_path / "c", labels=tmp_path / "labels.csv", target="mmse")
    with pytest.raises(UserError, match="contrastive needs two classes"):
        create_study(tmp_path / "study", StudyOptions(corpus=spec, methods="tfidf,contrastive"))
    create_study(tmp_path / "study", StudyOptions(corpus=spec))
    assert "contrastive" not in (tmp_path / "study/params.yaml").read_text()
