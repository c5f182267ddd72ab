"""Stamps: a small file per stage with hashes of what DVC does not track (code, packages and external files)."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.methods.registry import CUSTOM_METHODS_PACKAGE, resolve_module_name
from cookietheft.params import RunSpec
from cookietheft.runtime.file_tracking import TrackedFiles, get_file_signature
from cookietheft.runtime.files import is_system_file, walk_files, write_atomically
from cookietheft.runtime.fingerprints import (
    PACKAGE_DIRECTORY,
    ParsedModule,
    SourceIndex,
    get_package_version,
    hash_custom_files,
)
from cookietheft.runtime.hashing import hash_values
from cookietheft.study.context import StudyContext
from cookietheft.study.exclusions.exclusion_list import ExclusionList
from cookietheft.study.inputs import InputHasher

Stamp = dict[str, Any]
REPORTED_PACKAGES = (
    "cookietheft",
    "numpy",
    "pylangacq",
    "scikit-learn",
    "scipy",
    "statsmodels",
    "tokenizers",
    "torch",
    "transformers",
)
"""The packages whose versions the report gives."""
_INFRASTRUCTURE_MODULES = (
    "stages",
    "cookietheft",
    "cookietheft.errors",
    "cookietheft.runtime.privacy",
    "cookietheft.study.stage_runner",
    "cookietheft.study.study_directory",
)
"""The modules that start a stage and report its errors. They do not affect its outputs, so are not hashed."""


class Stamper:
    """Computes a study's stamps, and compares them with the stored ones."""

    def __init__(self, study: StudyContext) -> None:
        self.study, self.directory = study, study.workspace / paths.STAMPS

    @cached_property
    def source_index(self) -> SourceIndex:
        """The index of the source files, initialized from the cache."""
        parsed = {key: ParsedModule(*source) for key, source in self._cached_hashes["sources"].items()}
        return SourceIndex({name: self.study.workspace / name for name in ("stages", CUSTOM_METHODS_PACKAGE)}, parsed)

    @cached_property
    def input_hasher(self) -> InputHasher:
        """The hasher of the input files, initialized from the cache."""
        return InputHasher(self.study.locations, self.study.raw_params, self._cached_hashes["files"])

    def write(self) -> None:
        """Write every stamp, with a signature of the files from which they were computed."""
        signature = self._compute_signature()  # first, so that an edit during the hashing invalidates it
        self.directory.mkdir(parents=True, exist_ok=True)
        for name, stamp in self._compute_stamps():
            (self.directory / name).write_text(_format_stamp(stamp))
        write_atomically(self.study.workspace / paths.STAMP_SIGNATURE, signature)
        cached_hashes = {"sources": self.source_index.get_used_modules(), "files": self.input_hasher.large_file_hashes}
        write_atomically(self.study.root / paths.HASH_CACHE, json.dumps(cached_hashes))

    def find_outdated(self) -> list[str]:
        """Return the names of the stamps that `write` would change."""
        stamps = {self.directory / name: _format_stamp(stamp) for name, stamp in self._compute_stamps()}
        return [path.name for path, text in stamps.items() if not path.exists() or path.read_text() != text]

    def validate_current(self) -> None:
        """Raise if a parameter, input or source file has changed since the stamps were written."""
        signature, path = self._compute_signature(), self.study.workspace / paths.STAMP_SIGNATURE
        if not self.directory.exists() or (path.exists() and path.read_text() == signature):
            return  # without stamps, the stage was started manually, and DVC records nothing
        if outdated := self.find_outdated():
            raise UserError(
                f"the inputs of {outdated[0]} have changed since the stamp stage ran; "
                "run the study again, without --single-item. Finished stages are kept"
            )
        write_atomically(path, signature)

    def update_run_stamps(self, model: str) -> None:
        """Add the files that the custom method `model` has opened for the first time to the stamps of its runs."""
        for name, run in self.study.params.all_runs.items():
            if self.study.params.resolve_method_settings(run.method)["model"] == model:
                path = self.directory / f"evaluate.{name}"
                stamp, files = json.loads(path.read_text()), self._compute_run_stamp(name, run)["files"]
                stamp["files"] = {key: stamp["files"].get(key, digest) for key, digest in files.items()}
                path.write_text(_format_stamp(stamp))

    @cached_property
    def _cached_hashes(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return json.loads((self.study.root / paths.HASH_CACHE).read_bytes())
        return {"sources": {}, "files": {}}

    def _compute_signature(self) -> str:
        """Return a hash that changes with the loaded parameters, and with any write to a file that a stamp covers."""
        files = [
            *list_watched_files(self.study),
            *PACKAGE_DIRECTORY.rglob("*.py"),
            *(self.study.workspace / "stages").glob("*.py"),
        ]
        exclusions = ExclusionList(self.study.root).read_lines()
        return hash_values(
            _format_stamp(self.study.raw_params), exclusions, list(map(get_file_signature, sorted(files)))
        )

    def _compute_stamps(self) -> Iterator[tuple[str, Stamp]]:
        """Yield each stamp with its name.

        A stamp repeats its stage's parameters, since DVC records the values that they have when the stage ends.
        """
        params, raw_params = self.study.params, self.study.raw_params
        excluded = self._resolve_exclusions()
        salted_digest = ExclusionList(self.study.root).compute_digest()  # so that dvc.lock reveals no excluded name
        for name, corpus in params.corpora.items():
            exclusions = {"excluded": excluded[name], "salt": salted_digest if excluded[name] else ""}
            transcription = self._compute_entry_stamp("transcribe", "corpora", name) | exclusions
            yield f"transcribe.{name}", transcription if corpus.uses_audio else {}
            yield f"parse.{name}", self._compute_entry_stamp("parse", "corpora", name) | exclusions
        sections = {"translate": "translations", "embed": "features", "chunk": "parallel", "external": "external"}
        for stage, section in sections.items():
            for name in getattr(params, section):
                yield f"{stage}.{name}", self._compute_entry_stamp(stage, section, name)
        for name, sides in params.parallel_features.items():
            stamp = self._compute_entry_stamp("embed_parallel", "parallel_features", name)
            stamp["files"] = [
                self.input_hasher.hash_entry_files(f"features.{side}") for side in (sides.source, sides.target)
            ]
            stamp["encoders"] = [raw_params["features"][side] for side in (sides.source, sides.target)]
            yield f"embed_parallel.{name}", stamp | {"languages": params.parallel[sides.parallel].languages}
        for name, run in params.all_runs.items():
            yield f"evaluate.{name}", self._compute_run_stamp(name, run)
        for name in params.fit:
            yield f"fit.{name}", self._compute_entry_stamp("fit", "fit", name) | {"synthetic": name in params.demo}
            covariates = {"covariates": params.corpora[name].covariates}
            yield f"covariates.{name}", self._compute_entry_stamp("covariates", "fit", name) | covariates
        cv = {"cv": raw_params["cv"]}
        for name in params.permutations:
            yield f"permutations.{name}", self._compute_entry_stamp("permutations", "permutations", name) | cv
        for stage, curves in params.figures.items():
            for name, curve in curves.items():
                yield f"{stage}.{name}", self._fingerprint_code(stage) | {"params": curve.model_dump()}
        corpora_without_sites = [name for name in params.corpora if params.get_cv_config(name) != params.cv]
        yield "split", self._fingerprint_code("split") | cv | {"without_sites": corpora_without_sites}
        yield "shortcuts", self._fingerprint_code("shortcuts")
        keys = ("cv", "demo", "external", "figures", "fit", "permutations", "report", "runs", "shortcuts")
        versions = {name: get_package_version(name) for name in REPORTED_PACKAGES}
        report = {key: raw_params.get(key) for key in keys} | {"corpora": list(params.corpora), "versions": versions}
        yield "report", self._fingerprint_code("report") | report

    def _resolve_exclusions(self) -> dict[str, list[str]]:
        """Return each corpus's excluded transcripts. The corpora are parsed only if they or the list have changed."""
        exclusion_list, cache = ExclusionList(self.study.root), self.study.root / paths.RESOLVED_EXCLUSIONS
        if not exclusion_list.read():
            return {name: [] for name in self.study.params.corpora}
        corpora = {name: self._compute_entry_stamp("parse", "corpora", name) for name in self.study.params.corpora}
        code = self.source_index.compute_fingerprint(
            "cookietheft.study.exclusions.resolver", without=_INFRASTRUCTURE_MODULES
        )
        with suppress(OSError, ValueError):
            key, excluded = json.loads(cache.read_bytes())
            if key == hash_values(corpora, code, exclusion_list.read_lines()):
                return excluded
        from cookietheft.study.exclusions.resolver import ExclusionResolver  # the readers are slow to import

        files = list_watched_files(self.study)
        signatures = list(map(get_file_signature, files))
        resolver = ExclusionResolver(self.study.root, self.study.raw_params)
        excluded = resolver.resolve()
        hasher = InputHasher(self.study.locations, self.study.raw_params, self.input_hasher.large_file_hashes)
        is_unchanged = all(
            hasher.hash_entry_files(f"corpora.{name}") == stamp["files"] for name, stamp in corpora.items()
        )
        if not is_unchanged or signatures != list(map(get_file_signature, files)):
            raise UserError("a corpus changed while its exclusions were being resolved; run the study again")
        resolver.save()
        write_atomically(cache, json.dumps([hash_values(corpora, code, exclusion_list.read_lines()), excluded]))
        return excluded

    def _fingerprint_code(self, stage: str, *modules: str) -> Stamp:
        return self.source_index.compute_fingerprint(
            f"stages.{stage}", *modules, without=_INFRASTRUCTURE_MODULES
        )._asdict()

    def _compute_entry_stamp(self, stage: str, section: str, name: str) -> Stamp:
        entry = json.loads(_format_stamp(self.study.raw_params[section][name]))
        return self._fingerprint_code(stage) | {
            "params": entry,
            "files": self.input_hasher.hash_entry_files(f"{section}.{name}"),
        }

    def _compute_run_stamp(self, name: str, run: RunSpec) -> Stamp:
        settings = self.study.params.resolve_method_settings(run.method)
        methods_directory = self.study.workspace / paths.CUSTOM_METHODS
        module = resolve_module_name(str(settings["model"]), methods_directory)
        files = self.input_hasher.hash_entry_files(f"runs.{name}")
        if module.startswith(f"{CUSTOM_METHODS_PACKAGE}."):
            files |= hash_custom_files(settings, methods_directory, self.study.root, str(settings["model"]))
        inputs = {"run": run.model_dump(exclude={"word_vectors"}), "settings": settings, "files": files}
        sensitivity = self.study.params.corpora[run.corpus].sensitivity
        return self._fingerprint_code("evaluate", module) | inputs | {"sensitivity": sensitivity}


def list_watched_files(study: StudyContext, *, with_corpora: bool = True) -> list[Path]:
    """Return the input files that params.yaml names, and the code and data files of the custom methods."""
    raw_paths = (item.raw_path for item in study.inputs if with_corpora or not item.key.startswith("corpora."))
    roots = [*map(study.locations.resolve_path, dict.fromkeys(raw_paths)), study.workspace / paths.CUSTOM_METHODS]
    roots += [study.workspace / paths.DEMO] if with_corpora else []
    tracked = (name for files in TrackedFiles(study.root).read().values() for name in files["read"])
    files = [file for root in roots for file in (walk_files(root) if root.is_dir() else [root])]
    files += [study.workspace / name for name in tracked]
    return [file.absolute() for file in files if not is_system_file(file.name) and "__pycache__" not in file.parts]


def _format_stamp(stamp: Stamp) -> str:
    return json.dumps(stamp, indent=1, sort_keys=True, default=str)
