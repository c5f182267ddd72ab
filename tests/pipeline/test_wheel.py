"""The wheel, installed outside the checkout. Each change to its files reruns only the stages that depend on them."""

import os
import shutil
import sys

import pytest

from tests.support.factories import make_sentence, write_files
from tests.support.studies import REPOSITORY_ROOT, Study, parse_executed_stages, run_command

pytestmark = pytest.mark.xdist_group("wheel")
TFIDF, LOGISTIC = "evaluate_text@c-tfidf", "evaluate_vectors@c-bert_logistic"


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    # By default, `build` makes the wheel from the sdist, so this tests both.
    run_command("python", "-m", "build", "--no-isolation", "--outdir", directory, REPOSITORY_ROOT)
    wheels = directory.glob("*.whl")
    run_command("python", "-m", "pip", "install", "--no-deps", "--no-index", "--target", directory / "site", *wheels)
    return directory / "site"


@pytest.fixture(scope="module")
def study(site_packages, tiny_bert):
    root = site_packages.parent
    write_files(
        root, {f"{'elsewhere' if index % 2 else 'c/HC'}/{index}.txt": make_sentence(index) for index in range(12)}
    )
    (root / "c/AD").symlink_to(root / "elsewhere")
    study = Study(root / "study", os.environ | {"PYTHONPATH": str(site_packages)})
    options = "--corpus", "c", "--methods", "tfidf,bert_logistic"
    run_command(sys.executable, site_packages / "bin/cookietheft", "init", "study", *options, cwd=root, env=study.env)
    study.apply_test_params(shutil.copytree(tiny_bert, root / "encoder"))
    study("cookietheft", "run")
    return study


def append_line(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def test_wheel_contains_exactly_the_package(site_packages, study):
    assert {path.name for path in site_packages.iterdir() if "dist-info" not in path.name} == {"bin", "cookietheft"}
    source_paths = [
        path.relative_to(REPOSITORY_ROOT)
        for path in (REPOSITORY_ROOT / "cookietheft").rglob("*")
        if "__pycache__" not in path.parts
    ]
    assert not [path for path in source_paths if not (site_packages / path).exists()]
    assert set(study.summary["c"]) == {"tfidf", "bert_logistic", "majority", "length"}
    study.commit()
    assert not [path for path in (site_packages, sys.prefix) if str(path).encode() in study.read_git_objects()]


def test_comment_change_reruns_no_stage(site_packages, study):
    for path in (site_packages / "cookietheft").rglob("*.py"):
        if "template" not in path.parts:
            append_line(path, '# a later release\n"""More words."""')
    assert not parse_executed_stages(study("dvc", "repro"))


def test_report_change_reruns_only_report(site_packages, study):
    append_line(site_packages / "cookietheft/report/templates/report.html", "")
    append_line(site_packages / "cookietheft/report/tables.py", "LATER = 1")
    append_line(site_packages / "cookietheft/evaluation/intervals.py", "LATER = 1")
    assert parse_executed_stages(study("dvc", "repro")) == {"report"}


def test_method_change_reruns_only_dependent_stages(site_packages, study):
    append_line(site_packages / "cookietheft/methods/guo/contrastive.py", "LATER = 1")
    assert not parse_executed_stages(study("dvc", "repro"))
    append_line(site_packages / "cookietheft/methods/baselines.py", "LATER = 1")
    executed_stages = parse_executed_stages(study("dvc", "repro"))
    assert LOGISTIC in executed_stages and not any(stage.startswith(("parse", "embed")) for stage in executed_stages)


def test_change_behind_symlink_reruns_parse_and_embed(site_packages, study):
    append_line(site_packages.parent / "elsewhere/1.txt", " and then the boy fell")
    output = study("dvc", "repro", "embed")
    assert parse_executed_stages(output) == {"parse@c", "embed@c"} and "Embedding 1 new texts" in output
    assert "differs from the copy" in output


@pytest.mark.parametrize("change", ["encoder", "version"])
def test_encoder_or_version_change_recomputes_embeddings(site_packages, study, change):
    if change == "encoder":
        append_line(site_packages.parent / "encoder/config.json", "")
    else:
        append_line(site_packages / "cookietheft/features/embedding.py", "VECTORS_VERSION = 'later'")
    output = study("dvc", "repro", "embed")
    assert parse_executed_stages(output) == {"embed@c"} and "reusing 0" in output


def test_message_change_recomputes_no_embeddings(site_packages, study):
    append_line(site_packages / "cookietheft/features/encoder.py", "LATER = 'another message'")
    assert "Embedding 0 new texts" in study("dvc", "repro", "embed")


def test_run_updates_stage_scripts_but_keeps_user_edits(site_packages, study):
    template_script = site_packages / "cookietheft/template/stages/split.py"
    study_script = study.root / "stages/split.py"
    append_line(template_script, "LATER = 1")
    assert "`cookietheft run` brings it up to date" in study("dvc", "repro", expect_success=False)
    assert parse_executed_stages(study("cookietheft", "run", "split")) == {"split@c"}
    study_script.write_text("# mine\n")
    append_line(template_script, "LATER = 2")
    assert "you edited stages/split.py" in study("cookietheft", "run", expect_success=False)
    assert study_script.read_text() == "# mine\n"
