"""Migrating a study from an earlier format to the current one, in place. An interrupted migration can be rerun."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.features.embedding import compute_encoder_key
from cookietheft.features.store import open_store
from cookietheft.features.translator import compute_translator_key
from cookietheft.methods.registry import UNSCALED_BILINGUAL_SETTINGS, get_default_settings, load_method
from cookietheft.parallel.embedding import compute_shards_key
from cookietheft.params import INHERIT, ReportSettings, RunSpec
from cookietheft.runtime.files import link_or_copy, replace_atomically, write_atomically
from cookietheft.runtime.git import run_git
from cookietheft.runtime.hashing import hash_text
from cookietheft.runtime.outputs import OutputManifest
from cookietheft.settings import load_yaml
from cookietheft.study import study_directory
from cookietheft.study.context import StudyContext
from cookietheft.study.exclusions.legacy import migrate_exclusions, validate_legacy_exclusions
from cookietheft.study.gitignore import update_gitignore
from cookietheft.study.inputs import InputLocations
from cookietheft.study.params_file import ParamsFile

_FORMAT_1_NULL_PATH = "stages/none"
_BILINGUAL_KEYS = ("lr", "pooling_lr", "whiten", "centre", "max_epochs", "max_steps", "decision")


def migrate_study(root: Path) -> None:
    """Migrate the study at `root` to the current format, and print what the user must know."""
    version = study_directory.read_format_version(root)
    copied_hashes = load_yaml(
        root / (study_directory.FORMAT_1_METADATA_FILE if version == 1 else study_directory.METADATA_FILE)
    ).get("copied", {})
    if not study_directory.is_source_checkout(root):
        study_directory.validate_no_edit_conflicts(root, copied_hashes)
    validate_legacy_exclusions(root, version)
    update_gitignore(root)  # first, so that git ignores whatever an interruption leaves
    if version == 1:
        _migrate_format_1(root)
    _keep_bilingual_settings(root, version)
    _add_report_defaults(root)
    had_speaker_names = StudyContext(root, root).has_speaker_names
    if had_speaker_names:
        move_speaker_names(root)
    migrate_exclusions(root, version)
    _record_existing_outputs(root)
    _untrack_report(root, had_speaker_names)
    if version == 1:
        (root / "dvc.lock").unlink(missing_ok=True)  # it names removed stages and the old installation's paths
    if study_directory.is_source_checkout(root):
        write_atomically(
            root / study_directory.METADATA_FILE, f"# Written by cookietheft.\nformat: {study_directory.STUDY_FORMAT}\n"
        )
    else:
        study_directory.copy_pipeline(root, copied_hashes)
    (root / study_directory.FORMAT_1_METADATA_FILE).unlink(missing_ok=True)
    print(f"Migrated the study to format {study_directory.STUDY_FORMAT}. Commit the changes.")


def move_speaker_names(root: Path) -> None:
    """Replace the speakers' names in params.yaml, and in dvc.lock's copy of the parameters, with placeholders."""
    params_file = ParamsFile.read(root)
    params_file.pseudonymize_speaker_names()
    params_file.locations.speaker_names.save()
    if (lock_path := root / "dvc.lock").exists():
        lock = load_yaml(lock_path, "rt")
        for stage in lock.get("stages", {}).values():
            recorded_params = stage.get("params", {}).get(str(paths.PARAMS), {})
            for values in (values for key, values in recorded_params.items() if key.startswith("corpora.")):
                values.update(params_file.locations.speaker_names.pseudonymize_entry(values))
        with replace_atomically(lock_path) as temporary_path:
            YAML().dump(lock, temporary_path)
    params_file.save()
    print(f"Moved the speakers' names from {paths.PARAMS} to {paths.SPEAKER_NAMES}. Co-authors need that file.")


def _record_existing_outputs(root: Path) -> None:
    """Record the exports, explanation pages and report files that an earlier version wrote inside the study."""
    corpora = load_yaml(root / paths.PARAMS).get("corpora") or ()
    signatures = {root / paths.get_export_path(corpus): rb"file,(path,)?person," for corpus in corpora}
    pages = (page for page in root.rglob("*.html") if "site-packages" not in page.parts)
    signatures |= dict.fromkeys(pages, rb"(?s).{0,600}<title>What the scores rest on")
    files = [path for path, pattern in signatures.items() if path.is_file() and re.match(pattern, path.read_bytes())]
    patterns = (f"{corpus}-*.{suffix}" for corpus in corpora for suffix in ("csv", "tex", "svg"))
    files += [path for pattern in patterns for name in paths.REPORT_OUTPUTS for path in (root / name).glob(pattern)]
    OutputManifest(root).add(files)


def _untrack_report(root: Path, had_speaker_names: bool) -> None:
    """Remove the report from git's index, and print what git's history and index still hold."""
    if run_git(root, "rev-parse", "--git-dir").returncode:
        return
    run_git(root, "rm", "-r", "--cached", "--force", "--ignore-unmatch", "--", *paths.REPORT_OUTPUTS, check=True)
    commit_count = len(run_git(root, "rev-list", "--all", "--", *paths.REPORT_OUTPUTS).stdout.split())
    contents = [f"{commit_count} version(s) of the report and its cohort tables"] if commit_count else []
    contents += [f"the speakers' names in {paths.PARAMS}"] if had_speaker_names else []
    if contents:
        print(
            f"Git now ignores the report, but its history still holds {', and '.join(contents)}. Two versions of a "
            "cohort table can reveal one person's age, sex and diagnosis. Share the study without its history: "
            "commit, then run `git archive --output study.zip HEAD`."
        )
    if tracked := run_git(root, "ls-files", "--cached", "--ignored", "--exclude-standard").stdout.splitlines():
        print("Git tracks these files, which .gitignore no longer allows. Use `git rm --cached` on any patient data:")
        print(*(f"  {name}" for name in tracked), sep="\n")


def _keep_bilingual_settings(root: Path, version: int) -> None:
    """Write the settings that reproduce the earlier results of each `bilingual` entry, and print today's defaults."""
    params_file = ParamsFile.read(root)
    methods = params_file.get_section("methods")
    entries = [
        name for name in methods if params_file.to_study_params().resolve_method_settings(name)["model"] == "bilingual"
    ]
    earlier_settings = (UNSCALED_BILINGUAL_SETTINGS if version == 2 else {}) | {"max_steps": None}
    for name in entries:
        values = dict(methods[name] or {})
        added = dict.fromkeys(earlier_settings, INHERIT) if "parent" in values else earlier_settings
        params_file.set_entry("methods", name, value=values | added | values)
    if entries:
        params_file.save()
    if "bilingual" in entries:
        kept, defaults = dict(params_file.build_method("bilingual")), dict(load_method("bilingual", {}))
        changes = [f"{key}: {json.dumps(defaults[key])}" for key in _BILINGUAL_KEYS if kept[key] != defaults[key]]
        problem = "bounded in time" if kept["whiten"] else "needed to score above chance"
        print(f"bilingual keeps its earlier settings. Today's defaults, which are {problem}: {', '.join(changes)}.")


def _add_report_defaults(root: Path) -> None:
    """Write every key of `report`, so that `dvc exp run -S` can set it."""
    params_file = ParamsFile.read(root)
    params_file.set_entry("report", value=ReportSettings().model_dump() | dict(params_file.get_section("report")))
    params_file.save()


def _migrate_format_1(root: Path) -> None:
    environment = load_yaml(root / study_directory.FORMAT_1_METADATA_FILE)
    old_params = load_yaml(root / paths.PARAMS)
    if "ensemble" in (old_params.get("runs") or {}):  # otherwise an interrupted migration has rewritten it already
        shutil.copyfile(root / paths.PARAMS, root / paths.FORMAT_1_PARAMS)
        _migrate_vector_cache(root)
        _migrate_shard_cache(root, old_params)
        _migrate_translation_cache(root, old_params)
        original_root = Path(environment.get("exclusions", "")).parent.parent
        _convert_params(root, old_params, InputLocations(original_root if original_root.is_absolute() else root)).save()
    _update_dvcignore(root)
    print(f"The old params are in {paths.FORMAT_1_PARAMS}.")


def _update_dvcignore(root: Path) -> None:
    path, patterns = root / ".dvcignore", (study_directory.TEMPLATE_DIRECTORY / ".dvcignore").read_text().split()
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    write_atomically(path, "\n".join([*lines, *(pattern for pattern in patterns if pattern not in lines), ""]))


def _convert_params(root: Path, old_params: Any, old_locations: InputLocations) -> ParamsFile:
    def convert_entry(values: dict[str, Any]) -> dict[str, Any]:
        return old_locations.to_portable_entry(
            {key: None if value == _FORMAT_1_NULL_PATH else value for key, value in values.items()}
        )

    params_file = ParamsFile.create_empty(root)
    for section in ("cv", "shortcuts", "report"):
        params_file.set_entry(section, value=old_params[section])
    for section in ("demo", "corpora", "features", "parallel", "parallel_features", "translations", "fit", "external"):
        for name, values in old_params[section].items():
            overrides = {"times": False} if section == "corpora" else {}  # timestamps would change the texts
            params_file.set_entry(section, name, value=convert_entry(values) | overrides)
    for kind, analyses in old_params["figures"].items():
        for name, values in analyses.items():
            params_file.set_entry("figures", kind, name, value=values)
    runs = {name: run for group in old_params["runs"].values() for name, run in group.items()}
    for name, values in runs.items():
        run_values = {key: value for key, value in convert_entry(values).items() if value and key != "model"}
        params_file.set_entry("runs", RunSpec.parse(run_values, f"runs.{name}").run_group, name, value=run_values)
    used_methods = [run["method"] for run in runs.values()]
    for name in dict.fromkeys([*used_methods, *old_params["methods"]]):
        if values := _convert_method_entry(name, old_params["methods"].get(name) or {}, name in used_methods):
            params_file.set_entry("methods", name, value=values)
    return params_file


def _convert_method_entry(name: str, values: dict[str, Any], is_used: bool) -> dict[str, Any] | None:
    """Return a method's entry with every key, or None if no run uses it and the user has not changed it."""
    model = values.get("model", name)
    old_defaults: dict[str, Any] = (
        {"decision": "similarity"} if model in ("contrastive", "translation", "bilingual") else {}
    )
    old_defaults |= UNSCALED_BILINGUAL_SETTINGS | {"max_steps": None} if model == "bilingual" else {}
    try:
        method = load_method(name, old_defaults | values)
    except UserError:  # `validate_params` reports the error later
        return values
    defaults = get_default_settings(name)
    if not is_used and defaults["model"] == model and method == load_method(name, old_defaults | defaults):
        return None
    return {key: values[key] for key in values if key == "model"} | method.model_dump(mode="json")


def _migrate_vector_cache(root: Path) -> None:
    """Copy the embeddings of every stored text into the cache, under the new cache key."""
    for manifest_path in sorted((root / paths.VECTORS).glob("*/manifest.json")):
        try:
            vectors = open_store(manifest_path.parent)
        except UserError:
            continue
        cache = root / paths.VECTOR_CACHE / compute_encoder_key(vectors.manifest)
        _rename_cache(cache.with_name(vectors.manifest["key"]), cache)
        for text_hash, text_vectors in zip(pd.read_parquet(manifest_path.with_name("index.parquet"))["hash"], vectors):
            if not (cache / f"{text_hash}.npy").exists():
                with replace_atomically(cache / f"{text_hash}.npy") as temporary_path:
                    np.save(temporary_path, text_vectors)


def _migrate_shard_cache(root: Path, old_params: Any) -> None:
    for name, values in old_params["parallel_features"].items():
        shards, chunks = root / paths.PARALLEL / name, root / paths.get_chunks_path(values["parallel"])
        if (shards / "manifest.json").exists() and chunks.exists():
            manifest = json.loads((shards / "manifest.json").read_bytes())
            cache = root / paths.SHARD_CACHE / compute_shards_key(chunks, [manifest["source"], manifest["target"]])
            _rename_cache(cache.with_name(manifest["key"]), cache)
            if not cache.exists():
                shutil.copytree(shards, cache, copy_function=link_or_copy)


def _migrate_translation_cache(root: Path, old_params: Any) -> None:
    for record_path in (root / paths.get_corpus_record_path(name) for name in old_params["translations"]):
        record = json.loads(record_path.read_bytes()) if record_path.exists() else {}
        if model := record.get("translator"):
            cache = (
                root
                / paths.TRANSLATION_CACHE
                / compute_translator_key(model["revision"], model["prefix"], record["from"])
            )
            _rename_cache(
                cache.with_name(hash_text(f"{model['revision']} {model['prefix']} {record['from']} 300")), cache
            )


def _rename_cache(old_path: Path, new_path: Path) -> None:
    if old_path.is_dir() and not new_path.exists():
        old_path.rename(new_path)
