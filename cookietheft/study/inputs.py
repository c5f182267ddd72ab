"""A study's external input files: their paths on this machine, and their hashes in inputs.lock."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.params import StudyParams
from cookietheft.runtime.files import is_system_file, replace_atomically, walk_files, write_atomically
from cookietheft.runtime.hashing import hash_file, hash_values
from cookietheft.runtime.privacy import validate_input_git_ignored
from cookietheft.schema import RECORDING_SUFFIXES
from cookietheft.settings import load_yaml
from cookietheft.study.speaker_names import SpeakerNames

FILE_KEYS = ("path", "labels", "audio", "second", "given", "word_vectors")
MODEL_KEYS = ("encoder", "translator", "recogniser", "tagger")
"""The keys whose value is a model directory or the name of a published model."""
_UNUSED_WEIGHT_SUFFIXES = (".h5", ".msgpack", ".ot", ".onnx")
_MIN_CACHED_BYTES = 1 << 20


def iter_file_entries(raw_params: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each entry of params.yaml that may name a file, with its dotted key.

    Malformed entries are skipped, since `StudyParams` reports them.
    """

    def list_entries(section: Any) -> list[tuple[str, dict[str, Any]]]:
        return [item for item in section.items() if isinstance(item[1], dict)] if isinstance(section, dict) else []

    sections = [(name, raw_params.get(name)) for name in ("corpora", "features", "parallel", "translations")]
    sections += [("runs", group) for _, group in list_entries(raw_params.get("runs"))]
    return ((f"{section}.{name}", values) for section, entries in sections for name, values in list_entries(entries))


@dataclass
class InputLocations:
    """Converts between the portable paths in params.yaml and the paths on this machine."""

    root: Path

    @cached_property
    def path_overrides(self) -> dict[str, str]:
        """The local path of each input, as recorded by `cookietheft locate` in a file that git ignores."""
        path = self.root / paths.LOCATIONS
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except ValueError, TypeError:
            raise UserError(f"{path} is damaged; delete it, and run `cookietheft locate` again") from None

    @cached_property
    def speaker_names(self) -> SpeakerNames:
        """The names that params.yaml holds only as placeholders."""
        return SpeakerNames(self.root)

    def save(self) -> None:
        """Write `path_overrides` to the study's locations file."""
        with replace_atomically(self.root / paths.LOCATIONS) as temporary_path:
            temporary_path.write_text(json.dumps(self.path_overrides, indent=2))

    def resolve_path(self, raw_path: str) -> Path:
        """Return the local path of an input.

        A relative path is resolved against the study's root, except that a queued experiment uses its copy of the demo.
        """
        path = Path(self.path_overrides.get(raw_path, raw_path)).expanduser()
        is_experiment_copy = not Path.cwd().samefile(self.root) if self.root.exists() else False
        return path.absolute() if is_experiment_copy and Path(raw_path).is_relative_to(paths.DEMO) else self.root / path

    def is_model_directory(self, model: str) -> bool:
        """Return whether `model` is a local directory rather than the name of a published model."""
        return (
            model.startswith((".", "~"))
            or Path(model).is_absolute()
            or (self.resolve_path(model) / "config.json").exists()
        )

    def resolve_entry(self, values: Any) -> Any:
        """Return an entry's values with local paths, and with speaker names instead of placeholders."""
        if not isinstance(values, Mapping):
            return values
        resolved_paths = {
            key: str(self.resolve_path(str(value))) for key, value in values.items() if self.is_local_path(key, value)
        }
        return self.speaker_names.restore_names(values) | resolved_paths

    def resolve_params(self, raw_params: Any) -> StudyParams:
        """Return the validated parameters, with every entry resolved."""
        if not isinstance(raw_params, Mapping):
            raise UserError(f"{paths.PARAMS} has no sections; restore it from git")
        resolved = deepcopy(dict(raw_params))
        for _, values in iter_file_entries(resolved):
            values.update(self.resolve_entry(values))
        return StudyParams.parse(resolved)

    def is_local_path(self, key: str, value: Any) -> bool:
        """Return whether the parameter `key` with `value` names a local file or directory."""
        return bool(value) and (key in FILE_KEYS or (key in MODEL_KEYS and self.is_model_directory(str(value))))

    def to_portable_entry(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inverse of `resolve_entry`, so that an output is the same on every machine."""
        raw_paths = {str(Path(local_path).resolve()): name for name, local_path in self.path_overrides.items()}
        local = {key: value for key, value in values.items() if self.is_local_path(key, value)}
        portable = {key: raw_paths.get(value) or self.to_portable_path(Path(value)) for key, value in local.items()}
        return self.speaker_names.pseudonymize_entry(values) | portable

    def to_portable_path(self, path: Path) -> str:
        """Return `path` relative to the study if it is inside it, so that the study can be moved."""
        is_inside = path.is_absolute() and path.is_relative_to(self.root)
        return f"./{path.relative_to(self.root).as_posix()}" if is_inside else str(path)


class StudyInput(NamedTuple):
    """An external file or directory that params.yaml names."""

    key: str
    """The input's dotted key in params.yaml."""
    raw_path: str

    @property
    def is_model(self) -> bool:
        """Whether the input is a model directory."""
        return self.key.endswith(MODEL_KEYS)


def list_inputs(raw_params: Any, locations: InputLocations) -> list[StudyInput]:
    """Return the external files that params.yaml names, except the demo's, which the study generates."""
    demo_paths = [(paths.DEMO / name).as_posix() for name in raw_params.get("demo") or ()]
    return [
        StudyInput(f"{entry}.{key}", str(value))
        for entry, values in iter_file_entries(raw_params)
        for key, value in values.items()
        if locations.is_local_path(key, value) and value not in demo_paths
    ]


def validate_inputs(inputs: Iterable[StudyInput], locations: InputLocations) -> None:
    """Raise if an input does not exist, or if git could track one that holds data."""
    for key, raw_path in inputs:
        path = locations.resolve_path(raw_path)
        if not path.exists():
            raise UserError(
                f"{path} does not exist; correct {key}, or register your copy with `cookietheft locate PATH`"
            )
        if not key.endswith(MODEL_KEYS):
            validate_input_git_ignored(path, locations.root)


@dataclass
class InputHasher:
    """Computes content hashes that do not depend on an input's location. Symbolic links are followed."""

    locations: InputLocations
    params: Any
    large_file_hashes: dict[str, str] = field(default_factory=dict)
    """The hashes of large files, keyed by inode, size and timestamps, which are cached between runs."""
    _cache: dict[tuple[Path, bool], str] = field(default_factory=dict)

    def hash_input(self, raw_path: str) -> str:
        """Return the hash of the input that params.yaml names as `raw_path`."""
        return self.hash_path(self.locations.resolve_path(raw_path), raw_path)

    def hash_path(self, path: Path, raw_path: str) -> str:
        """Return the hash of `path` as a copy of the input `raw_path`. Unused recordings are ignored."""
        reads_recordings = any(
            corpus.get("audio") == raw_path or (corpus.get("voices") and corpus["path"] == raw_path)
            for corpus in self.params["corpora"].values()
        )
        if (path, reads_recordings) not in self._cache:
            ignored = _UNUSED_WEIGHT_SUFFIXES if reads_recordings else _UNUSED_WEIGHT_SUFFIXES + RECORDING_SUFFIXES
            self._cache[path, reads_recordings] = (
                self._hash_directory(path, ignored) if path.is_dir() else self._hash_file(path)
            )
        return self._cache[path, reads_recordings]

    def hash_entry_files(self, name: str) -> dict[str, str]:
        """Return the hash of each file that an entry such as `corpora.pitt` names, by key."""
        values = dict(iter_file_entries(self.params)).get(name, {})
        return {
            key: self.hash_input(str(value))
            for key, value in values.items()
            if self.locations.is_local_path(key, value)
        }

    def _hash_directory(self, directory: Path, ignored: tuple[str, ...]) -> str:
        files = (
            path
            for path in walk_files(directory)
            if not is_system_file(path.name) and path.suffix.lower() not in ignored
        )
        return hash_values({path.relative_to(directory).as_posix(): self._hash_file(path) for path in files})

    def _hash_file(self, path: Path) -> str:
        if not path.is_file():
            return ""
        stat = path.stat()
        if stat.st_size < _MIN_CACHED_BYTES:
            return hash_file(path)
        key = hash_values(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if key not in self.large_file_hashes:
            self.large_file_hashes[key] = hash_file(path)
        return self.large_file_hashes[key]


def read_inputs_lock(lock: Path) -> dict[str, str]:
    """Return each input's hash from the lock file, or an empty dictionary if the file is absent."""
    try:
        return json.loads(lock.read_bytes()) if lock.exists() else {}
    except ValueError:
        raise UserError(f"{lock} is damaged, perhaps by a merge; delete it, and run again") from None


def write_inputs_lock(lock: Path, params: Any, hasher: InputHasher) -> list[str]:
    """Write the lock file, and return a message for each input whose hash has changed."""
    previous = read_inputs_lock(lock)
    current = {item.raw_path: hasher.hash_input(item.raw_path) for item in list_inputs(params, hasher.locations)}
    write_atomically(lock, json.dumps(current, indent=2, sort_keys=True) + "\n")
    return format_input_changes(previous, current, hasher.locations)


def format_input_changes(
    previous: Mapping[str, str], current: Mapping[str, str], locations: InputLocations
) -> list[str]:
    """Return a message for each input whose hash differs between `previous` and `current`."""
    return [
        f"NOTE: {locations.resolve_path(raw_path)} differs from the copy that this study last used, "
        "so the results may change."
        for raw_path, digest in current.items()
        if previous.get(raw_path, digest) != digest
    ]


def locate_inputs(root: Path, local_paths: Sequence[Path]) -> list[str]:
    """Match `local_paths` to the study's inputs, save the matches, and return lines that compare each with the lock."""
    locations, params = InputLocations(root), load_yaml(root / paths.PARAMS)
    hasher, locked_hashes = InputHasher(locations, params), read_inputs_lock(root / paths.INPUTS_LOCK)
    inputs_by_path = {item.raw_path: item for item in list_inputs(params, locations)}
    missing = [raw_path for raw_path in inputs_by_path if not locations.resolve_path(raw_path).exists()]
    resolved_paths: dict[str, Path] = {}
    for path in local_paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        unmatched = [item for raw_path, item in inputs_by_path.items() if raw_path not in resolved_paths]
        resolved_paths |= _match_inputs(path, unmatched, missing, locked_hashes, hasher)
    # A missing input may be next to one that was located.
    for raw_path in (raw_path for raw_path in missing if raw_path not in resolved_paths):
        nearby = (directory / _get_file_name(raw_path) for path in local_paths for directory in (path, path.parent))
        if local_path := next(filter(Path.exists, nearby), None):
            resolved_paths[raw_path] = local_path
    for raw_path, local_path in resolved_paths.items():
        if not inputs_by_path[raw_path].is_model:
            validate_input_git_ignored(local_path, root)
    locations.path_overrides.update({raw_path: str(local_path) for raw_path, local_path in resolved_paths.items()})
    locations.save()

    current = {raw_path: hasher.hash_path(local_path, raw_path) for raw_path, local_path in resolved_paths.items()}
    lines = [
        f"{inputs_by_path[name].key} is "
        f"{resolved_paths[name]}{', the same copy' * (locked_hashes.get(name) == current[name])}."
        for name in current
    ]
    lines += [f"{inputs_by_path[name].key} is still missing: {name}." for name in missing if name not in resolved_paths]
    return lines + format_input_changes(locked_hashes, current, locations)


def _match_inputs(
    path: Path, candidates: list[StudyInput], missing: list[str], locked_hashes: dict[str, str], hasher: InputHasher
) -> dict[str, Path]:
    """Return the inputs that `path` is a copy of, as a mapping from raw path to local path.

    They are matched by name, by the names of its children, by content, or as the only input of its type.
    """
    same_name = [item for item in candidates if _get_file_name(item.raw_path) == path.name]
    if len(same_name) == 1:
        return {same_name[0].raw_path: path}
    children = {item.raw_path: path / _get_file_name(item.raw_path) for item in candidates}
    children = {raw_path: local_path for raw_path, local_path in children.items() if local_path.exists()}
    if any(local_path.is_dir() or local_path.suffix == ".zip" for local_path in children.values()):
        return children
    if same_content := [
        item for item in candidates if locked_hashes.get(item.raw_path) == hasher.hash_path(path, item.raw_path)
    ]:
        return {item.raw_path: path for item in same_content}
    same_type = [
        item
        for item in candidates
        if _get_input_type(Path(_get_file_name(item.raw_path)), item.is_model) == _detect_input_type(path)
    ]
    same_type = [item for item in same_type if item.raw_path in missing] or same_type
    if len(same_type) != 1:
        names = ", ".join(_get_file_name(item.raw_path) for item in same_type or candidates) or "none"
        raise UserError(f"cannot tell which of the study's inputs {path} is; rename it to one of: {names}")
    return {same_type[0].raw_path: path}


def _get_file_name(raw_path: str) -> str:
    return PureWindowsPath(raw_path).name  # accepts both path separators


def _get_input_type(path: Path, is_model: bool) -> str:
    return "model" if is_model else "folder" if path.suffix.lower() in ("", ".zip") else "file"


def _detect_input_type(path: Path) -> str:
    return _get_input_type(Path() if path.is_dir() else path, (path / "config.json").exists())
