"""Caching, experiments and privacy under the real `dvc` command, on one shared study."""

import csv
import json
import re
import shutil
from itertools import product

import pytest

import cookietheft
from tests.support.factories import make_chat, make_sentence, write_files
from tests.support.studies import REPOSITORY_ROOT, Study, parse_executed_stages, run_command

pytestmark = pytest.mark.xdist_group("pipeline")
MARKER = "zqmarkerzq"


def write_marked_corpus(root):
    """Write a corpus with `MARKER` in its file names, speech and labels, and return its command-line options."""
    texts = [f"{make_sentence(index)} {MARKER} {'thing ' * (index % 2) * (index % 5)}" for index in range(20)]
    files = {f"clinic/{MARKER}{index}.cha": make_chat(text) for index, text in enumerate(texts)}
    rows = "".join(f"{MARKER}{index},{'AD' if index % 2 else 'HC'},{MARKER}\n" for index in range(20))
    files[f"clinic/{MARKER}20.cha"] = make_chat(make_sentence(20))
    write_files(root, files | {"labels.csv": f"file,label,note\n{rows}{MARKER}20,{MARKER},\n"})
    return "--corpus", root / "clinic", "--labels", root / "labels.csv"


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_bert):
    root = tmp_path_factory.mktemp("a directory's name")
    options = *write_marked_corpus(root), "--methods", "ensemble,contrastive,tfidf"
    study = Study.create(root / "joão ${x}", tiny_bert, *options)
    study("cookietheft", "run")
    study.commit()
    return study


@pytest.fixture(autouse=True)
def study_reset(study):
    """Restore the shared study to its commit after each test."""
    yield
    study("git", "reset", "--hard", "--quiet")
    study("dvc", "checkout", "--force")


def test_second_repro_runs_no_stage(study):
    directories = "data/scores", "data/vectors/clinic", "../clinic"
    write_files(study.root, {f"{directory}/.DS_Store": "x" for directory in directories})
    assert not parse_executed_stages(study("dvc", "repro", activate_venv=False))
    assert "contrastive" in study("cookietheft", "run")  # the results table is printed even if no stage ran
    assert not study("git", "status", "--porcelain")


def test_changed_learning_rate_reruns_only_its_method_and_report(study):
    output = study("dvc", "exp", "run", "-S", "methods.contrastive.lr=1e-1")
    assert parse_executed_stages(output) == {"evaluate_vectors@clinic-contrastive", "report"}
    changed = json.loads(study("dvc", "metrics", "diff", "--json"))["metrics/headline.json"]
    assert changed and set(changed) <= {"clinic.contrastive.auc", "clinic.contrastive.balanced_accuracy"}
    assert study("git", "diff", "--numstat", "params.yaml").split()[:2] == ["1", "1"]


def test_forced_repro_reproduces_metrics(study):
    expected = study.summary
    shutil.rmtree(study.root / "data" / "scratch")
    assert "Embedding 40 new" in study("dvc", "repro", "--force")
    assert study.summary == expected


def test_new_transcript_embeds_one_text(study):
    labels = study.root.parent / "labels.csv"
    original_labels, new_transcript = labels.read_text(), study.root.parent / "clinic" / "new.txt"
    try:
        new_transcript.write_text(make_sentence("new"))
        labels.write_text(original_labels + "new,AD,\n")
        assert "Embedding 1 new texts; reusing 40" in study("dvc", "repro", "embed")
    finally:
        new_transcript.unlink()
        labels.write_text(original_labels)


def test_split_by_transcript_is_reported(study):
    assert "both sides" in study("dvc", "exp", "run", "-S", "cv.split=transcript")
    assert study.summary["clinic"]["tfidf"]["split"] == "transcript"


def test_plots_contain_only_aggregates(study):
    plots = json.loads(study("dvc", "plots", "show", "--json"))["data"]
    confusion_rows = plots["metrics/confusion.csv"][0]["content"]["data"]["values"]
    proportions = [float(row["proportion"]) for row in confusion_rows if row["method"] == "tfidf"]
    assert sum(proportions) == pytest.approx(2, abs=0.02)
    assert len(plots["metrics/roc.csv"][0]["content"]["data"]["values"]) == 3 * 51


def test_patient_data_never_reaches_git_or_remote(study, tmp_path):
    study("dvc", "exp", "run", "-S", "methods.tfidf.c=3")
    assert b"balanced_accuracy" in study.read_git_objects()
    assert MARKER.encode() not in study.read_git_objects()
    study("dvc", "remote", "add", "--default", "storage", tmp_path)
    study("dvc", "push", "--all-commits")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {(study.root / name).stat().st_mode & 0o077 for name in ("data", ".dvc")} == {0}
    assert list((study.root / ".dvc" / "tmp" / "site").iterdir())


@pytest.mark.parametrize(("location", "is_ignored"), [("data/raw", True), *product(["raw", "link"], [True, False])])
def test_corpus_inside_study_must_be_git_ignored(study, location, is_ignored):
    corpus_directory, gitignore = study.root / location, study.root / ".gitignore"
    rules = gitignore.read_text()
    gitignore.write_text(rules if is_ignored else f"{rules}!/{location}\n")
    if location == "link":
        corpus_directory.symlink_to(study.root.parent)
    else:
        write_marked_corpus(corpus_directory)
    overrides = ["-S", f"corpora.clinic.path={location}/clinic", "-S", f"corpora.clinic.labels={location}/labels.csv"]
    try:
        output = study("dvc", "exp", "run", *overrides, expect_success=is_ignored)
        assert ("git does not ignore" in output) != is_ignored
        assert MARKER.encode() not in study.read_git_objects()
    finally:
        gitignore.write_text(rules)
        corpus_directory.unlink() if location == "link" else shutil.rmtree(corpus_directory)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("corpora.clinic", "path", "/nowhere", "does not exist; correct corpora.clinic.path"),
        ("cv", "folds", 1, "cv.folds: Input should be greater"),
        ("methods.contrastive", "lrr", 0.1, "methods.contrastive.lrr is not a parameter; did you mean lr?"),
        ("methods.contrastive", "lr", -1, "methods.contrastive.lr: Input should be greater than 0"),
        ("features.clinic", "encoder", "nobody/no-such-model", "could not be downloaded"),
        ("runs.text.clinic-tfidf", "method", "contrastive", "lacks features"),
        ("runs.text.clinic-tfidf", "features", "clinic", "belongs under runs.vectors"),
    ],
)
def test_run_reports_invalid_param_in_one_line(study, monkeypatch, section, key, value, message):
    def set_invalid_value(params):
        for section_key in section.split("."):
            params = params[section_key]
        params[key] = value

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    study.edit_params(set_invalid_value)
    [line] = study("cookietheft", "run", expect_success=False).splitlines()
    assert message in line


def test_locate_lets_clone_reproduce_tracked_files(study, tmp_path):
    coauthor_directory = tmp_path / "coauthor"
    shutil.copytree(study.root.parent / "clinic", coauthor_directory / "renamed")
    shutil.copy(study.root.parent / "labels.csv", coauthor_directory)
    run_command("git", "clone", "--quiet", study.root, tmp_path / "clone")
    clone, original_paths = Study(tmp_path / "clone"), [study.root.parent / name for name in ("clinic", "labels.csv")]
    try:
        for path in original_paths:
            path.rename(f"{path}.away")
        assert "cookietheft locate" in clone("cookietheft", "run", expect_success=False)
        assert clone("cookietheft", "locate", coauthor_directory / "renamed").count("the same copy") == 2
        assert "differs" not in clone("cookietheft", "run")
        assert not clone("git", "status", "--porcelain")
        (coauthor_directory / "renamed" / f"{MARKER}3.cha").write_text(make_chat(make_sentence("changed")))
        assert "renamed differs from the copy" in clone("cookietheft", "locate", coauthor_directory / "renamed")
    finally:
        for path in original_paths:
            path.with_name(f"{path.name}.away").rename(path)


def test_custom_method_is_evaluated_fitted_and_tracked(study, tmp_path):
    page = (REPOSITORY_ROOT / "docs/how-to/own-method.md").read_text()
    [code] = re.findall(r"# methods/pause_rate.py\n(.*?)```", page, re.S)
    try:
        write_files(study.root, {"methods/pause_rate.py": code})
        study("cookietheft", "add", "--methods", "pause_rate", "--fit", "pause_rate")
        main_method_stages = {"fit@clinic", "covariates@clinic"}
        executed_stages = parse_executed_stages(study("cookietheft", "run"))
        assert executed_stages == {"evaluate_text@clinic-pause_rate", "report"} | main_method_stages
        assert "pause_rate" in study.summary["clinic"]
        model, file = study.root / "data/models/clinic", next((study.root.parent / "clinic").iterdir())
        assert ",0.5," in study("cookietheft", "predict", model, file)
        assert "--methods" in run_command("cookietheft", "predict", model, file, cwd=tmp_path, expect_success=False)
        write_files(study.root, {"methods/pause_rate.py": f"{code}LATER = 1\n"})
        assert "evaluate_text@clinic-pause_rate" in parse_executed_stages(study("dvc", "repro", "evaluate_text"))
    finally:
        shutil.rmtree(study.root / "methods")
        shutil.rmtree(study.root / "data/scores/clinic-pause_rate", ignore_errors=True)


def test_init_rejects_small_class_and_creates_nothing(tmp_path):
    write_files(tmp_path, {f"c/{'AD' if index < 4 else 'HC'}/{index}.txt": make_sentence(index) for index in range(14)})
    [line] = run_command(
        "cookietheft", "init", tmp_path / "study", "--corpus", tmp_path / "c", expect_success=False
    ).splitlines()
    assert "the class 'cases' has only 4 participants" in line
    assert not (tmp_path / "study").exists()


def test_predict_scores_and_explains_files(study, tmp_path):
    directory = write_files(
        tmp_path, {"=1+1.txt": make_sentence(1) + " <b>bold</b>", "short.txt": "a boy", "empty.cha": ""}
    )
    model, names = study.root / "data/models/clinic", sorted(path.name for path in directory.iterdir())
    output = run_command("cookietheft", "predict", model, *names, "--explain", cwd=directory, expect_success=False)
    rows = list(csv.DictReader(output.splitlines()[:4]))
    assert [(row["file"], row["note"][:10]) for row in rows] == [
        ("'=1+1.txt", ""),
        ("empty.cha", "unreadable"),
        ("short.txt", "no score: "),
    ]
    expected_probability = cookietheft.load_model(model).predict(directory / names[0])["probability"][0]
    assert float(rows[0]["probability"]) == expected_probability
    assert "not a diagnosis" in output
    assert (directory / "explanation.html").stat().st_mode & 0o077 == 0
    assert ">bold</span>" in (directory / "explanation.html").read_text()
