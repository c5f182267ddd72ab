"""The structure of the pipeline, of a study's params.yaml, and of the package's imports."""

import re

import pytest
from dvc.utils.hydra import apply_overrides

from cookietheft.errors import UserError
from cookietheft.methods.registry import load_method
from cookietheft.params import CorpusSpec
from cookietheft.runtime.fingerprints import SourceIndex
from cookietheft.settings import load_yaml
from cookietheft.study.create import create_study, extend_study
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.params_validation import validate_params
from tests.support.factories import make_sentence, write_files
from tests.support.studies import BIN_DIRECTORY, REPOSITORY_ROOT, run_command

STAGES = {name: stage.get("do", stage) for name, stage in load_yaml(REPOSITORY_ROOT / "dvc.yaml")["stages"].items()}
SOURCES = SourceIndex({"stages": REPOSITORY_ROOT / "stages"})


def find_imported_modules(module):
    internal, external = SOURCES.find_import_closure([module])
    return {*internal, *external}


@pytest.fixture
def corpus(tmp_path):
    files = {f"{'AD' if i % 2 else 'HC'}/{i}.txt": make_sentence(i) for i in range(20)}
    return CorpusSpec(path=write_files(tmp_path / "a folder with a very long name indeed" / "MemoryClinic2020", files))


def test_stage_is_named_after_module_and_imports_no_other_stage():
    modules = {name: re.search(r"-m stages\.(\w+)", stage["cmd"])[1] for name, stage in STAGES.items()}
    assert all(name == module or name.startswith("evaluate_") for name, module in modules.items())
    assert {path.stem for path in (REPOSITORY_ROOT / "stages").glob("*.py")} == {"__init__", *modules.values()}
    for module in modules.values():
        assert {name for name in find_imported_modules(f"stages.{module}") if name.startswith("stages.")} == {
            f"stages.{module}"
        }
    assert len((REPOSITORY_ROOT / "dvc.yaml").read_text().splitlines()) < 250


def test_pipeline_pushes_no_output_under_data():
    outputs = [item for stage in STAGES.values() for output in stage["outs"] for item in output.items()]
    assert all(options.get("push") is False for path, options in outputs if path.startswith("data/"))


@pytest.mark.parametrize("stage", ["stamp", "parse", "split", "chunk", "evaluate", "shortcuts", "report"])
def test_stage_without_model_does_not_import_torch(stage):
    assert "torch" not in find_imported_modules(f"stages.{stage}")


def test_help_skips_slow_imports():
    imported = run_command("python", "-X", "importtime", BIN_DIRECTORY / "cookietheft", "--help")
    assert "typer" in imported and not re.search(r"\| +(torch|pandas|dvc)\n", imported)


def test_create_study_writes_short_complete_params_with_stable_formatting(tmp_path, corpus):
    create_study(tmp_path / "study", StudyOptions(corpus=corpus))
    path = tmp_path / "study/params.yaml"
    before = path.read_text().splitlines()
    assert len(before) < 70
    for name, values in load_yaml(path)["methods"].items():
        assert load_method(name, values) == (default_method := load_method(name, {}))
        assert list(values) == list(type(default_method).model_fields)
    apply_overrides(str(path), ["methods.contrastive.n1=7"])
    after = path.read_text().splitlines()
    assert [new for old, new in zip(before, after, strict=True) if old != new] == ["    n1: 7"]


def test_ablation_inherits_unset_keys_from_parent(tmp_path, corpus):
    create_study(root := tmp_path / "study", StudyOptions(corpus=corpus, methods="transformer"))
    apply_overrides(str(root / "params.yaml"), ["methods.gpnet.width=8", "methods.transformer.lr=0.5"])
    params_file = ParamsFile.read(root)
    assert params_file.build_method("transformer") == load_method(
        "gpnet", {"width": 8, "lr": 0.5, "purification": "none"}
    )
    params_file.params["methods"]["gpnet"]["parent"] = "transformer"
    with pytest.raises(UserError, match="its own parent"):
        validate_params(params_file.params, root)


def test_extend_study_resets_demo_settings(tmp_path, corpus):
    create_study(root := tmp_path / "study", StudyOptions())
    demo = ParamsFile.read(root)
    assert (demo.params["cv"]["folds"], demo.build_method("transformer").width, len(demo.get_runs())) == (4, 32, 12)
    extend_study(root, StudyOptions(corpus=corpus, methods="gpnet,transformer_fp"))
    params_file = ParamsFile.read(root)
    assert (params_file.params["cv"]["folds"], params_file.params["cv"]["repeats"]) == (10, 10)
    assert params_file.build_method("gpnet").width == params_file.build_method("transformer_fp").width == 200
    assert "synthetic" not in (root / "params.yaml").read_text()


def test_extend_study_adds_separate_run_for_new_layer_or_encoder(tmp_path, corpus, tiny_bert):
    create_study(root := tmp_path / "study", StudyOptions(corpus=corpus, methods="bert_logistic,tfidf"))
    for options in (
        StudyOptions(layer=0),
        StudyOptions(encoder=str(tiny_bert), methods="bert_logistic"),
        StudyOptions(layer=0),
    ):
        extend_study(root, options)
    params_file = ParamsFile.read(root)
    features_by_label = {
        run.get_label(name): params_file.get_section("features", run.features)
        for name, run in params_file.get_runs().items()
    }
    assert {
        label: (features.get("encoder"), features.get("layer")) for label, features in features_by_label.items()
    } == {
        "bert_logistic": ("auto", -2),
        "bert_logistic_layer0": ("auto", 0),
        f"bert_logistic_{tiny_bert.name}": (str(tiny_bert), -2),
        "tfidf": (None, None),
    }
