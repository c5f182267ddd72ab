"""Resolution of model names to local files. Only this module may use the network, and only to download."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, snapshot_download
from safetensors import SafetensorError, safe_open

from cookietheft.errors import UserError
from cookietheft.runtime.hashing import hash_file

# With telemetry on, the client contacts the hub even for a cached file. It reads the environment only at import.
constants.HF_HUB_DISABLE_TELEMETRY = True
_MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
_ENCODER_ALIASES = {
    "auto": {"en": "google-bert/bert-base-uncased", "zh": "google-bert/bert-base-chinese", "": _MULTILINGUAL_MODEL},
    "multilingual": {"": _MULTILINGUAL_MODEL},
    "ernie": {"en": "nghuyong/ernie-2.0-base-en", "zh": "nghuyong/ernie-1.0-base-zh"},
}
MULTILINGUAL_HINT = (
    "fit an embedding-based method with --encoder multilingual, "
    "or a cross-lingual transfer method with that language as its source"
)
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference
_WEIGHT_DOWNLOAD_PATTERNS = (
    ("model.safetensors", "model-?????-of-?????.safetensors"),
    ("pytorch_model.bin", "pytorch_model-?????-of-?????.bin"),
)
"""The files that transformers loads. A repository may also hold variants, such as model.fp32-00001-of-00002."""
_AUXILIARY_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "*.spm")
_TOKENIZER_PATTERNS = ("tokenizer.json", "vocab.*", "*.model", "*.spm")


@dataclass(frozen=True)
class ModelSnapshot:
    """One revision of a pretrained model, in a local directory."""

    name: str
    revision: str
    """The hub commit hash, or a hash of the files in a local directory."""
    directory: Path

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the contents of the model's JSON file `name`, or an empty dict if it does not exist."""
        path = self.directory / name
        return json.loads(path.read_bytes()) if path.exists() else {}


def resolve_encoder_name(name: str, language: str) -> str:
    """Return the model name for `name`, resolving the aliases `auto`, `multilingual` and `ernie` by `language`."""
    models = _ENCODER_ALIASES.get(name, {"": name})
    if language not in models and "" not in models:
        raise UserError(
            f"no {name} model is known for the language {language}; set encoder to a model name in params.yaml"
        )
    return models.get(language) or models[""]


def is_monolingual(name: str) -> bool:
    """Return whether `name` is a known monolingual model. Other models are assumed to support the user's language."""
    return any(model == name for models in _ENCODER_ALIASES.values() for language, model in models.items() if language)


def resolve_model(name: str, revision: str | None = None) -> ModelSnapshot:
    """Return the snapshot of a local directory or of a hub model, which is downloaded if it is not cached."""
    directory = Path(name).expanduser()
    if (directory / "config.json").exists():
        _validate_model_files(directory, name)
        model = ModelSnapshot(str(directory.resolve()), _hash_model_files(directory), directory)
        if revision not in (None, model.revision):
            raise UserError(f"the model in {name} is not revision {revision}; restore it, or fit again")
        return model
    if directory.is_absolute() or name.startswith((".", "~")):
        raise UserError(f"the model directory {name} has no config.json; correct the model's path in params.yaml")
    directory = _fetch_snapshot(name, revision)
    _validate_model_files(directory, name)
    return ModelSnapshot(name, directory.name, directory)


def resolve_model_file(name: str, revision: str, filename: str) -> Path:
    """Return the path of one file of a hub model, which is downloaded if it is not cached."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(name, filename, revision=revision))  # a cached commit needs no request
    except Exception as error:  # the hub client also propagates its HTTP library's errors
        hint = _get_download_hint(error).removesuffix(", or specify a local directory")
        raise UserError(f"the model {name} could not be downloaded from huggingface.co; {hint}") from None


def resolve_encoder(manifest: Mapping[str, Any]) -> ModelSnapshot:
    """Return the snapshot of the encoder that `manifest` describes."""
    return resolve_model(manifest["encoder"], manifest["revision"])


def list_model_files(directory: Path) -> list[Path]:
    """Return the sorted paths of the weight, configuration and tokenizer files in `directory`."""
    return sorted(path for pattern in _WEIGHT_PATTERNS + _AUXILIARY_FILE_PATTERNS for path in directory.glob(pattern))


def has_tokenizer(directory: Path) -> bool:
    """Return whether `directory` has tokenizer files. Without them, transformers silently uses an empty vocabulary."""
    return any(any(directory.glob(pattern)) for pattern in _TOKENIZER_PATTERNS)


def _validate_model_files(directory: Path, name: str) -> None:
    """Raise `UserError` if a model's files are missing or damaged. Only the file headers are read."""
    paths = list_model_files(directory)
    safetensors_paths, pickle_paths = (sorted(directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS)
    weight_paths = safetensors_paths or pickle_paths
    if not weight_paths:
        raise UserError(f"the model {name} has no weights (model.safetensors or pytorch_model.bin); download it again")
    for path in paths:
        if path.stat().st_size < 1000 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise UserError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in {directory}")
    for path in [*weight_paths, *directory.glob("*config.json")]:
        if not _is_file_intact(path):
            raise UserError(f"{path} is truncated or damaged; delete it, and download the model {name} again")


def _is_file_intact(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")  # validates the header against the file size
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            with path.open("rb") as file:
                is_legacy_pickle = file.read(1) == b"\x80"
            return is_legacy_pickle or zipfile.is_zipfile(path)
    except SafetensorError, ValueError:
        return False
    return True


def _hash_model_files(directory: Path) -> str:
    digest = hashlib.sha256()
    for path in list_model_files(directory):
        digest.update(bytes.fromhex(hash_file(path)))
    return digest.hexdigest()[:40]


def _fetch_snapshot(name: str, revision: str | None) -> Path:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

    def fetch_files(patterns: tuple[str, ...], offline: bool) -> Path:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns="*/*",
                local_files_only=offline,
            )
        )

    download_error: Exception | None = None
    for offline in (True, False):
        for weight_patterns in _WEIGHT_DOWNLOAD_PATTERNS:
            try:
                fetch_files(_AUXILIARY_FILE_PATTERNS, offline)  # first, so that a snapshot with weights is complete
                directory = fetch_files(weight_patterns, offline)
            except Exception as error:  # the hub client also propagates its HTTP library's errors
                if offline:
                    continue
                download_error = error
                break
            # Another program may have cached only the weights.
            has_weights = any(any(directory.glob(pattern)) for pattern in weight_patterns)
            if has_weights and (has_tokenizer(directory) or not offline):
                return directory
    hint = (
        _get_download_hint(download_error) if download_error else "it has no PyTorch weights, so specify another model"
    )
    raise UserError(f"the model {name} is not fully cached and could not be downloaded from huggingface.co; {hint}")


def _get_download_hint(error: BaseException) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return "it is gated, so accept its terms on its model page, and run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision, so correct the revision in params.yaml"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "check its name in params.yaml or, if it is private, run `hf auth login`"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "unset HF_HUB_OFFLINE, or specify a local directory"
    if not isinstance(error, errors.HfHubHTTPError):
        return "check the network and the free disk space, or specify a local directory"
    if error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        return "the server reported too many requests, so wait a few minutes, or run `hf auth login`"
    return f"the server returned status {error.response.status_code}, so try again later, or specify a local directory"
