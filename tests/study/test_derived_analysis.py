"""What `cookietheft add` inherits from an existing corpus entry, and how params.yaml stores its options."""

import pytest
from dvc.utils.hydra import apply_overrides

from cookietheft.params import CorpusSpec
from cookietheft.study.create import create_study, extend_study
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from tests.support.factories import make_sentence, write_files


@pytest.fixture
def study_root(tmp_path):
    rows = [
        f"s{n},{('MCI', 'AD')[n >= 30]},{('no', 'yes ${y}')[n % 2]},{20 + n % 9},{60 + n},{make_sentence(n)}\n"
        for n in range(40)
    ]
    path = write_files(tmp_path, {"a.csv": "id,diagnosis,converted,mmse,age,text\n" + "".join(rows)}) / "a.csv"
    options = {"label_column": "converted", "cases": "yes ${y}", "controls": "no", "where": "diagnosis=MCI,age>=62"}
    create_study(tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=path, **options), methods=["tfidf"]))
    return tmp_path / "study"


def test_add_target_drops_diagnosis_filter_and_keeps_methods(study_root, capsys):
    extend_study(study_root, StudyOptions(corpus_overrides={"target": "mmse"}, name="mmse"))
    params_file = ParamsFile.read(study_root)
    assert params_file.get_corpus_spec("mmse").where == ["age>=62"]
    assert "Kept --where age>=62" in capsys.readouterr().out
    assert (params_file.get_run_labels("mmse"), params_file.params["fit"]["mmse"]["method"]) == (["tfidf"], "tfidf")


def test_add_target_drops_sensitivity(study_root):
    extend_study(study_root, StudyOptions(corpus_overrides={"sensitivity": 0.8}))
    extend_study(study_root, StudyOptions(corpus_overrides={"target": "mmse"}, name="mmse"))
    assert [ParamsFile.read(study_root).get_corpus_spec(name).sensitivity for name in ("a", "mmse")] == [0.8, None]


def test_label_with_interpolation_syntax_survives_parameter_overrides(study_root):
    for fold_count in (3, 4):
        apply_overrides(study_root / "params.yaml", [f"cv.folds={fold_count}"])
    assert ParamsFile.read(study_root).get_corpus_spec("a").cases == ["yes ${y}"]
