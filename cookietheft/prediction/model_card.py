"""The on-disk format of a fitted model: model.json, arrays.npz, and a copy of any local pretrained model.

An older format is migrated in memory, which adds its feature definitions to the card as data.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cookietheft.errors import UserError
from cookietheft.evaluation import cohort
from cookietheft.evaluation.longitudinal.reliability import StableChange
from cookietheft.features import hub
from cookietheft.features.measures import MeasureSet, compute_measures
from cookietheft.features.terms import hash_terms
from cookietheft.methods.base import Dataset, Fitted, Method, Recalibration
from cookietheft.methods.registry import UNSCALED_BILINGUAL_SETTINGS, get_model_name
from cookietheft.params import ASRSpec, EncoderSpec, ReadOptions, TranslatorSpec
from cookietheft.prediction.screening import LanguageProfile, TopicProfile
from cookietheft.prediction.vocabulary import Mentions
from cookietheft.records import get_choice_frequencies
from cookietheft.runtime.checkpoints import KEY_SEPARATOR, flatten_arrays, unflatten_arrays
from cookietheft.runtime.files import replace_atomically
from cookietheft.runtime.hashing import hash_file
from cookietheft.runtime.outputs import validate_output_path
from cookietheft.targets import BINARY_TARGET, Target

MODEL_FORMAT = 3
_PRETRAINED_MODEL_FIELDS = {
    "encoder": "encoder",
    "source_encoder": "encoder",
    "translator": "translator",
    "recogniser": "recogniser",
}
"""Each card field that specifies a pretrained model, mapped to the key of the model's name."""
_FORMAT_1_FILLERS = (
    r"(?i)u+h+m*|u+m+|e+r+m*|[eé]+h+m*|e+m+|[aäöã]+h+[mn]?|h+m+|m{2,}|mhm|h[ua]+m+|huh|euh|[嗯呃啊额哦唔噢诶]+"
)
_FORMAT_1_PLAIN_TEXT_METHODS = ("tfidf", "cnn", "bert_cnn", "bert_dpcnn", "bert_rcnn", "gpnet")
"""The methods whose terms format 1 could store as plain text."""


class TaskCard(BaseModel):
    """The fields that are specific to one task of a multi-task model. Its arrays are under `tasks/<task index>/`."""

    threshold: float | list[float]
    spread: float
    topic: TopicProfile | None
    measures: MeasureSet
    controls: dict[str, tuple[float, float]]
    mentions: Mentions | None


class ChangeReference(BaseModel):
    """What a model of a corpus with repeat visits needs to assess the change between new visits."""

    person_pattern: str | None = None
    """The regular expression that captured each participant's id in the training corpus's file names."""
    stable_changes: list[StableChange] = []
    """The stable participants' change at each follow-up. It is empty if there were too few of them."""


class ModelCard(ReadOptions):
    """The content of model.json: everything about a fitted model except its arrays."""

    model: str
    parameters: dict[str, Any]
    chosen: list[str] = []
    """The candidate that a tuned method chose on the whole corpus. With several tasks, each may have its own."""
    target: Target
    threshold: float | list[float]
    spread: float
    sensitivity: float | None = None
    cut: float | None = None
    """The decision threshold that achieves `sensitivity`, if a target sensitivity was set."""
    recalibration: Recalibration | None = None
    recalibrated_on: int | None = None
    """The number of participants that the model was recalibrated on."""
    tasks: dict[str, TaskCard] = {}
    language: str
    """The language of the input transcripts."""
    task: str | None
    encoder: EncoderSpec | None
    summary_index: int = 0
    """The index of the token that represented a text in training: 0 for [CLS], or -1 for a causal model's last."""
    translator: TranslatorSpec | None
    source_language: str | None = None
    source_encoder: EncoderSpec | None = None
    """The source corpus's encoder, in cross-lingual transfer. For `source_language`, `source/` arrays take priority."""
    times: bool = False
    """Whether timing measures and pause marks were derived from timestamps in training."""
    recognised: list[bool] = [False]
    """The kinds of training transcript: True for ASR, False for manual, or both values."""
    recogniser: ASRSpec | None = None
    recogniser_name: str | None = None
    aligned: bool = False
    """Whether the manual training transcripts were aligned with their recordings. If so, new ones must be too."""
    familiar: LanguageProfile | None
    topic: TopicProfile | None
    measures: MeasureSet
    controls: dict[str, tuple[float, float]]
    """The 5th and 95th percentiles of each measure in the least impaired class (in regression, all participants)."""
    mentions: Mentions | None = None
    """The content words that most participants of that reference group use."""
    has_parts: bool = True
    """False for format 1, which did not store each view's neutral point, so its contributions have unreliable signs."""
    cohort: dict[str, dict[str, str]] | None = None
    """The training corpus's cohort table, by class and then by row. Small groups are suppressed."""
    case_labels: list[str] = []
    control_labels: list[str] = []
    """The values of --controls in training, if any. `case_labels` has those of --cases."""
    change_reference: ChangeReference | None = None
    synthetic: bool = False
    own_code: str | None = None
    """The hash of a custom method's code. The code itself is never stored."""
    own_files: dict[str, str] = {}
    """The hash of each data file that a custom method may have read."""

    @property
    def decision_threshold(self) -> float | list[float]:
        """The threshold that labels are predicted with: `cut` if it is set, otherwise `threshold`."""
        return self.threshold if self.cut is None else self.cut

    def copy_for_new_population(self, **updates: Any) -> ModelCard:
        """Return a copy with `updates`, and without the limits of reliable change, which describe the training site."""
        reference = self.change_reference and self.change_reference.model_copy(update={"stable_changes": []})
        return self.model_copy(update=updates | {"change_reference": reference})

    def build_fitted(self, arrays: dict[str, np.ndarray]) -> Fitted:
        """Return the `Fitted` for this card and `arrays`. This is the inverse of `flatten_fitted_arrays`."""
        tasks = {
            name: Fitted(
                flatten_arrays(unflatten_arrays(arrays).get("tasks", {}).get(str(index), {})),
                {},
                task.threshold,
                task.spread,
            )
            for index, (name, task) in enumerate(self.tasks.items())
        }
        return Fitted(arrays, {}, self.threshold, self.spread, None, self.cut, tasks, self.recalibration)


def flatten_fitted_arrays(fitted: Fitted) -> dict[str, np.ndarray]:
    """Return the arrays of `fitted` and of each of its tasks, under flat keys."""
    return fitted.arrays | flatten_arrays(
        {"tasks": {index: task.arrays for index, task in enumerate(fitted.tasks.values())}}
    )


def write_model(directory: Path, card: ModelCard, arrays: dict[str, np.ndarray]) -> None:
    """Write `card` and `arrays` atomically to `directory`, which must be absent or empty."""
    validate_output_path(directory, "the model's path", is_directory=True, is_private=False)
    card_data = card.model_dump(mode="json")
    with replace_atomically(directory.resolve()) as temporary_path:
        temporary_path.mkdir(0o700)
        for field, name_key in _PRETRAINED_MODEL_FIELDS.items():
            spec = card_data[field]
            if spec and Path(spec[name_key]).is_absolute():
                _copy_model(Path(spec[name_key]), temporary_path / field)
                spec[name_key] = f"./{field}"
        np.savez(temporary_path / "arrays.npz", allow_pickle=False, **arrays)
        header = {"format": MODEL_FORMAT, "sha256": hash_file(temporary_path / "arrays.npz")}
        (temporary_path / "model.json").write_text(json.dumps(header | card_data, indent=1))


def _copy_model(source: Path, destination: Path) -> None:
    destination.mkdir()
    for path in hub.list_model_files(source):
        shutil.copyfile(path, destination / path.name)


def read_model(directory: Path) -> tuple[ModelCard, dict[str, np.ndarray]]:
    """Return the card and arrays of the model in `directory`, migrated to the current format."""
    if not (directory / "model.json").is_file():
        raise UserError(f"{directory} is not a fitted model; specify a directory under a study's data/models")
    try:
        card_data = json.loads((directory / "model.json").read_bytes())
        if card_data["format"] > MODEL_FORMAT:
            raise UserError(f"the model in {directory} was saved by a newer version; upgrade cookietheft")
        if card_data["sha256"] != hash_file(directory / "arrays.npz"):
            raise ValueError
        for field, name_key in _PRETRAINED_MODEL_FIELDS.items():
            spec = card_data.get(field)
            if spec and spec[name_key] == f"./{field}":
                spec[name_key] = str((directory / field).resolve())
        with np.load(directory / "arrays.npz", allow_pickle=False) as archive:
            arrays = dict(archive)
        migrate_model_format(card_data, arrays)
        return ModelCard.model_validate(card_data), arrays
    except ValueError, KeyError, TypeError, FileNotFoundError:
        raise UserError(
            f"the model in {directory} is damaged; copy the whole directory again, or refit the model"
        ) from None


def build_model_card(
    method: Method,
    fitted: Fitted,
    data: Dataset,
    *,
    task: str | None,
    read_options: ReadOptions,
    translator: TranslatorSpec | None,
    language: str,
    own_code: str | None,
) -> ModelCard:
    """Return the card of `method`, as fitted on `data`."""
    source, first_task_data = data.source, next((task.data for task in data.tasks.values()), data)
    tasks = {name: _build_task_card(method, model, data.tasks[name].data) for name, model in fitted.tasks.items()}
    transcripts = pd.concat([task.data.table for task in data.tasks.values()] or [data.table])
    return ModelCard(
        **dict(_build_task_card(method, fitted, data)),
        model=get_model_name(method),
        parameters=method.model_dump(mode="json"),
        chosen=[label for label, frequency in get_choice_frequencies(fitted.log).items() if frequency],
        target=data.target,
        sensitivity=data.sensitivity,
        cut=fitted.sensitivity_threshold,
        tasks=tasks,
        language=language,
        task=task,
        **read_options.model_dump(exclude={"language"}),
        encoder=EncoderSpec.from_manifest(first_task_data.vectors(method.speech).manifest)
        if first_task_data.embedded
        else None,
        summary_index=first_task_data.vectors(method.speech).summary_index if first_task_data.embedded else 0,
        translator=translator,
        source_language=source.language if source else None,
        source_encoder=EncoderSpec.from_manifest(source.vectors(method.speech).manifest)
        if source and source.embedded
        else None,
        times=bool(np.any(transcripts.get("timed", False))),
        recognised=np.unique(transcripts.get("recognised", False)).tolist(),
        familiar=None if translator else LanguageProfile.from_texts(transcripts["participant"]),
        cohort=cohort.describe_cohort(data.table, data.target).map(str).to_dict(),
        own_code=own_code,
    )


def _build_task_card(method: Method, fitted: Fitted, data: Dataset) -> TaskCard:
    is_reference = data.target.is_reference(data.labels)
    values = compute_measures(data.table, method.needs().content_units)
    measure_set = MeasureSet.from_table(data.table, values)
    reference_values = measure_set.select_values(data.table, values)[is_reference].dropna(axis=1, how="all")
    return TaskCard(
        threshold=np.asarray(fitted.threshold).tolist(),
        spread=fitted.spread,
        topic=None if data.tasks else TopicProfile.from_table(data.table),
        measures=measure_set,
        controls={name: tuple(column.quantile([0.05, 0.95])) for name, column in reference_values.items()},
        mentions=Mentions.from_table(data.table[is_reference], data.language),
    )


def migrate_model_format(card: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Migrate `card` and `arrays` in place to `MODEL_FORMAT`."""
    if card["format"] == 1:
        # Format 1 had one set of fillers for all languages, and used every count unadjusted.
        # The keys of `controls` are its measure names, in the order of its weights.
        measure_set = MeasureSet(names=list(card["controls"]), fillers=_FORMAT_1_FILLERS, marked_in={})
        card |= {"format": 2, "measures": measure_set.model_dump(), "topic": None, "target": BINARY_TARGET.model_dump()}
        card |= {"has_parts": False, "times": False, "recognised": [False]}
        if card["model"] in _FORMAT_1_PLAIN_TEXT_METHODS and "terms" in arrays:
            arrays["terms"] = hash_terms(arrays["terms"])
        if card["model"] == "ensemble":
            _migrate_ensemble_arrays(arrays, measure_set)
    if card["format"] == 2:
        card["format"] = 3
        if card["model"] == "bilingual":
            card["parameters"] |= UNSCALED_BILINGUAL_SETTINGS


def _migrate_ensemble_arrays(arrays: dict[str, np.ndarray], measure_set: MeasureSet) -> None:
    """Convert a format 1 ensemble's arrays in place.

    Format 1 separated the view from the array name with a space, and had a final zero weight for unknown terms.
    """
    for view in ("words", "characters"):
        if f"{view} terms" in arrays:
            width = max(len(arrays[f"{view} terms"]), 1)
            arrays[f"{view} weights"] = arrays[f"{view} weights"][:width]
    for view in ("words", "characters", "vectors", "measures"):
        if f"{view} weights" in arrays:
            arrays[f"{view} neutral"] = np.zeros(1)  # it was folded into the intercept
    if "measures weights" in arrays:
        arrays["measures definition"] = measure_set.to_array()
    for name in list(arrays):
        arrays[name.replace(" ", KEY_SEPARATOR)] = arrays.pop(name)
