"""Tests of `cookietheft remove`, and of replacing a grid."""

import pytest

from cookietheft.errors import UserError
from cookietheft.methods.base import Needs
from cookietheft.study.artifacts import validate_layers
from cookietheft.study.create import create_study, extend_study
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.removal import remove_from_study
from tests.support.factories import write_files


@pytest.fixture
def root(tmp_path):
    """The directory of a demo study that has not been run."""
    create_study(tmp_path / "study", StudyOptions())
    return tmp_path / "study"


def read_params(root):
    return ParamsFile.read(root).to_study_params()


def test_remove_undoes_add(root):
    expected = read_params(root)
    extend_study(root, StudyOptions(tune=["bert_logistic.layer=1,2"], figures=["shrinking"]))
    assert read_params(root).features["synthetic_en_layers"].layer == (1, 2)
    remove_from_study(root, "bert_logistic_tuned")
    assert read_params(root) == expected


def test_new_grid_replaces_the_runs_inputs(root):
    expected = read_params(root).features
    extend_study(root, StudyOptions(tune=["bert_logistic.layer=1,2"]))
    extend_study(root, StudyOptions(tune=["bert_logistic.c=1,2"], to="synthetic_en"))
    params = read_params(root)
    assert (
        params.features == expected and params.all_runs["synthetic_zh-bert_logistic_tuned"].features == "synthetic_zh"
    )


def test_removing_a_source_corpus_removes_only_what_depends_on_it(root):
    outputs = ["scores/synthetic_zh-aligned/run.json", "models/synthetic_en/model.json", "folds/synthetic_en.parquet"]
    kept = ["scores/synthetic_zh-tfidf/run.json", "models/synthetic_en/notes.txt"]
    write_files(root / "data", dict.fromkeys(outputs + kept, ""))
    lines = remove_from_study(root, "synthetic_en")
    assert "Removed the run synthetic_zh-aligned." in lines and "notes.txt" in lines[-1]
    assert "synthetic_en" not in (root / "params.yaml").read_text() and not read_params(root).parallel
    assert [name for name in outputs + kept if (root / "data" / name).exists()] == kept


def test_removing_the_main_method_selects_another(root):
    extend_study(root, StudyOptions(permutations=10))
    assert "The main method of synthetic_zh is now" in remove_from_study(root, "ensemble", "synthetic_zh")[-1]
    params = read_params(root)
    assert params.permutations["synthetic_zh"].method == params.fit["synthetic_zh"].method != "ensemble"
    assert params.fit["synthetic_en"].method == "ensemble"


def test_removing_a_parent_keeps_its_settings(root):
    expected = read_params(root).resolve_method_settings("transformer")
    assert "another method inherits" in remove_from_study(root, "gpnet")[-1]
    assert read_params(root).resolve_method_settings("transformer") == expected


def test_invalid_removal_changes_nothing(root):
    remove_from_study(root, "synthetic_zh")
    expected = (root / "params.yaml").read_text()
    for name, message in (("tfdif", "did you mean tfidf"), ("synthetic_en", "no run")):
        with pytest.raises(UserError, match=message):
            remove_from_study(root, name)
    assert (root / "params.yaml").read_text() == expected


def test_tuned_layers_must_equal_the_stored_layers(root):
    extend_study(root, StudyOptions(tune=["bert_logistic.layer=1,2"]))
    params = read_params(root)
    run = params.all_runs["synthetic_en-bert_logistic_tuned"]
    validate_layers(params, run, Needs(layers=(1, 2)))
    with pytest.raises(UserError, match="differs from features.synthetic_en_layers.layer"):
        validate_layers(params, run, Needs(layers=(2, 1)))
