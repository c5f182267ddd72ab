"""A method fitted on a whole corpus, with everything that it needs to score new files.

A model directory contains only data. The code of a custom method is loaded from its study.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cookietheft import paths
from cookietheft.corpora.classes import normalize_label
from cookietheft.corpora.visits import get_visit_indices
from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.features.embedding import DiskCache, compute_token_vectors
from cookietheft.methods.base import Dataset, Fitted, Method, prepare_dataset, select_scoring_inputs
from cookietheft.methods.fitting import compute_scores, fit_fold_models
from cookietheft.methods.registry import CUSTOM_METHODS_PACKAGE, get_model_name, load_method
from cookietheft.methods.tasks import split_by_task
from cookietheft.methods.tuning import get_untuned_method
from cookietheft.params import ReadOptions, TranslatorSpec
from cookietheft.prediction.change import add_change_columns, validate_visit_options
from cookietheft.prediction.inputs import NO_SCORE_PREFIX, RecordingOptions, read_inputs
from cookietheft.prediction.model_card import (
    ModelCard,
    build_model_card,
    flatten_fitted_arrays,
    read_model,
    write_model,
)
from cookietheft.runtime import fingerprints
from cookietheft.runtime.checkpoints import Checkpoints, unflatten_arrays
from cookietheft.runtime.fingerprints import hash_custom_files
from cookietheft.runtime.hashing import hash_values
from cookietheft.targets import BinaryTarget, RegressionTarget, Target, Threshold
from cookietheft.transcripts.language import is_same_language

if TYPE_CHECKING:  # these import torch, which takes seconds and is not needed by every model
    from cookietheft.features.encoder import Encoder
    from cookietheft.features.translator import Translator

RESEARCH_USE_NOTICE = "cookietheft is a research tool. Its scores are not a diagnosis."
OFF_TOPIC_REASON = "the vocabulary does not match the task that the model was trained on"


@dataclass
class Detector:
    """A fitted model: the method, its learned parameters, and the model card that describes its inputs."""

    method: Method
    fitted: Fitted
    card: ModelCard

    @classmethod
    def fit(
        cls,
        method: Method,
        data: Dataset,
        task: str | None = None,
        read_options: ReadOptions | None = None,
        translator: TranslatorSpec | None = None,
        translated_from: str | None = None,
        methods_directory: Path | None = None,
        study_root: Path | None = None,
    ) -> Self:
        """Return `method` fitted on all of `data`.

        `translator` is the model that translated the texts of `data`, if any; it is then applied to new files too.
        `methods_directory` is the directory of the study's custom methods.
        """
        fitted = next(fit_fold_models(method, prepare_dataset(method, data), [np.arange(len(data))]))
        card = build_model_card(
            method,
            fitted,
            data,
            task=task,
            read_options=read_options or ReadOptions(),
            translator=translator,
            language=translated_from or data.language,
            own_code=hash_custom_method(method, methods_directory),
        )
        if card.own_code and methods_directory:
            card.own_files = hash_custom_files(
                card.parameters, methods_directory, study_root or methods_directory.parent, card.model
            )
        return cls(method, fitted, card)

    def save(self, directory: str | Path) -> None:
        """Write the model to `directory`, which must be absent or empty."""
        write_model(Path(directory), self.card, flatten_fitted_arrays(self.fitted))

    @property
    def identifier(self) -> str:
        """A short hash of the learned parameters, which identifies the model in reports."""
        arrays = {
            name: sha256(array.tobytes()).hexdigest() for name, array in flatten_fitted_arrays(self.fitted).items()
        }
        return hash_values(arrays, self.card.decision_threshold, self.card.recalibration)[:12]

    def get_task_detector(self, name: str) -> Detector:
        """Return the single-task model for the task `name` of a multi-task model."""
        task_fields: dict[str, Any] = dict(self.card.tasks[name]) | {
            "sensitivity": None,
            "cut": None,
            "recalibration": None,
            "tasks": {},
        }
        return Detector(self.method, self.fitted.tasks[name], self.card.model_copy(update=task_fields))

    def adapt_to_language(self, language: str) -> Detector:
        """Return this model for another `language`: that of its source corpus, or any that its encoder supports.

        The vocabulary and topic profiles describe the training language, so the result screens with neither.
        """
        card, fitted = self.card, self.fitted
        uses_embeddings = card.encoder and card.parameters.get("input", "vectors") == "vectors"
        if card.source_language and is_same_language(language, card.source_language):
            encoder, fitted = card.source_encoder, _select_source_arrays(fitted)
        elif card.encoder and uses_embeddings and not hub.is_monolingual(card.encoder.encoder):
            encoder = card.encoder
        else:
            raise UserError(
                f"this {card.model} model does not support the language {language}; {hub.MULTILINGUAL_HINT}"
            )
        updates = dict.fromkeys(("translator", "familiar", "topic"), None) | {"language": language, "encoder": encoder}
        tasks = {name: task.model_copy(update={"topic": None}) for name, task in card.tasks.items()}
        return Detector(self.method, fitted, card.copy_for_new_population(**updates, tasks=tasks))

    def score(self, data: Dataset) -> np.ndarray:
        """Return the scores of prepared `data`: one per transcript or, with several tasks, per visit."""
        return compute_scores(self.method, self.fitted, split_by_task(data))

    def compute_contributions(self, data: Dataset) -> dict[str, np.ndarray]:
        """Return the additive components of the linear scores by name, or an empty dict if there are none."""
        contributions = (
            self.method.contributions(self.fitted, select_scoring_inputs(self.method, data))
            if self.card.has_parts
            else {}
        )
        if contributions and (recalibration := self.fitted.recalibration):
            intercept = np.zeros_like(next(iter(contributions.values()))) + recalibration.intercept
            contributions = {name: recalibration.slope * contribution for name, contribution in contributions.items()}
            contributions["baseline"] = contributions.get("baseline", 0) + intercept
        return contributions

    def predict(
        self,
        files: Iterable[str | Path] | str | Path,
        voices: str | None = None,
        mix: bool = False,
        *,
        speaker_id: str | None = None,
        same_person: bool = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Return a row of predictions per file or, with several tasks, per visit. `note` explains a missing score.

        `speaker_id` and `same_person` identify one participant's visits, as in `add_change_columns`.
        """
        if isinstance(files, pd.DataFrame):
            raise UserError(
                "predict received a DataFrame, but expects paths; pass the transcript files or their directory"
            )
        files = [files] if isinstance(files, str | Path) else list(files)
        validate_visit_options(files, speaker_id, same_person)
        table = self.read_files(files, voices, mix, **read_options)
        return add_change_columns(self.predict_table(table), self.card, speaker_id, same_person)

    def predict_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the predictions for a `table` from `read_files`."""
        rows = []
        # Score one visit at a time, so that a score does not depend on the other files, even in its last digit.
        for _, visit in table.groupby(get_visit_indices(table), sort=False):
            notes = visit["note"].to_numpy(object, copy=True)
            if len(readable_indices := np.flatnonzero(notes == "")):
                data = self.prepare_dataset(visit.iloc[readable_indices])
                is_off_topic = self.detect_off_topic(data)
                notes[readable_indices[is_off_topic]] = NO_SCORE_PREFIX + OFF_TOPIC_REASON
                if not is_off_topic.all():
                    rows.append(self._predict_visit(data.take(np.flatnonzero(~is_off_topic))))
            empty_prediction = build_prediction_row(self.card.target, self.card.decision_threshold, None)
            rows += [
                {"file": file, **empty_prediction, "note": note} for file, note in zip(visit["file"], notes) if note
            ]
        return build_predictions_table(rows, self.card)

    def _predict_visit(self, data: Dataset) -> dict[str, Any]:
        """Return the prediction row of one visit."""
        table = data.table
        row = {"file": "; ".join(table["file"].unique())}
        notes = list(dict.fromkeys(warning for warnings in table["warnings"] for warning in warnings))
        if self.card.tasks:
            row["tasks"] = ", ".join(sorted(table["task"]))
            notes += [f"scored without the task {task}" for task in self.card.tasks if task not in set(table["task"])]
        if self.card.synthetic:
            notes.append("the model was trained on synthetic data")
        try:
            prediction = build_prediction_row(self.card.target, self.card.decision_threshold, self.score(data))
            probabilities = [value for name, value in prediction.items() if name.startswith("probability_")]
            if probabilities and prediction["probability"] < max(probabilities):
                notes.append("the label weights the classes equally, so it is not the most probable class")
            return row | prediction | {"note": "; ".join(notes)}
        except KeyError, AttributeError:
            # A custom method need not declare its columns. If it fails with demographics too, that error propagates.
            self.score(replace(data, table=table.assign(age=70.0, education=12.0, sex="female")))
            raise UserError(
                f"the method {self.card.model} reads age, sex or education, but predict provides only speech; "
                "fit another method, or test this one on a corpus with `cookietheft validate`"
            ) from None

    def detect_off_topic(self, data: Dataset) -> np.ndarray:
        """Return whether each transcript is off topic, as a boolean array of shape (transcripts,).

        `data` must come from `prepare_dataset`, because a translating model's topic profile is in the target language.
        """
        card, texts = self.card, data.table["participant"]
        topics = [card.tasks[task].topic for task in data.table["task"]] if card.tasks else repeat(card.topic)
        return np.array([bool(topic and topic.is_off_topic(text)) for topic, text in zip(topics, texts)], bool)

    def read_files(
        self,
        files: Iterable[str | Path],
        voices: str | None = None,
        mix: bool = False,
        *,
        monologue: bool = False,
        speakers: str | Sequence[str] = (),
        task: str | None = None,
        audio: str | Path | None = None,
    ) -> pd.DataFrame:
        """Return `files` as a table of transcripts.

        Plain text is read with the training corpus's options, unless `monologue` or `speakers` is passed.
        """
        card = self.card.copy_with_structure(monologue, speakers)
        if task and task not in card.tasks:
            hint = f"expected one of {', '.join(card.tasks)}" if card.tasks else "the model has one task; omit --task"
            raise UserError(f"invalid --task {task!r}: {hint}")
        if audio and not (card.aligned and Path(audio).is_dir()):
            raise UserError(f"invalid --audio {audio}: expected a directory, and a model that was trained with --audio")
        return read_inputs(files, card, RecordingOptions(voices, mix, Path(audio) if audio else None), task)

    def prepare_dataset(self, table: pd.DataFrame, study_root: Path | None = None, keep_tokens: bool = True) -> Dataset:
        """Return `table` translated and embedded as in training. Only with `study_root` are results cached on disk.

        Without `keep_tokens`, the result suffices for scoring but may lack the token vectors that explanations need.
        """
        if self._translator:
            table = self._translator.translate_table(
                table, Checkpoints(study_root and study_root / paths.TRANSLATION_CACHE)
            )
        if not (encoder := self.encoder):
            return Dataset(table, target=self.card.target)
        cache = DiskCache(study_root / paths.VECTOR_CACHE) if study_root else None
        pooled = self.method.needs().pooled_only and not keep_tokens
        vectors = compute_token_vectors(encoder, table[self.method.speech].tolist(), cache, pooled)
        vectors.manifest["summary_index"] = self.card.summary_index
        return Dataset(table, {self.method.speech: vectors}, target=self.card.target)

    @cached_property
    def encoder(self) -> Encoder | None:
        """The text encoder, loaded on first use, or None if the model has none."""
        if not self.card.encoder:
            return None
        from cookietheft.features.encoder import Encoder

        # A model that was trained in reduced precision runs in float32 on hardware without support for it.
        precision = "float32" if self.card.encoder.precision == "float32" else "auto"
        return Encoder(self.card.encoder.model_copy(update={"precision": precision}))

    @cached_property
    def _translator(self) -> Translator | None:
        if not self.card.translator:
            return None
        from cookietheft.features.translator import Translator

        return Translator(self.card.translator, self.card.language)


def _select_source_arrays(fitted: Fitted) -> Fitted:
    tasks = {name: _select_source_arrays(task) for name, task in fitted.tasks.items()}
    return replace(fitted, arrays=fitted.arrays | unflatten_arrays(fitted.arrays).get("source", {}), tasks=tasks)


def load_model(folder: str | Path, methods: str | Path | None = None) -> Detector:
    """Return the model that the fit stage wrote to the directory `folder`.

    A custom method is loaded from the directory `methods`, or by default from the current study.
    """
    card, arrays = read_model(Path(folder))
    method = load_card_method(card, Path(folder), Path(methods) if methods else None)
    return Detector(method, card.build_fitted(arrays), card)


def build_prediction_row(target: Target, threshold: Threshold, scores: np.ndarray | None) -> dict[str, Any]:
    """Return the prediction columns of one transcript. `scores` has one row, or is None if it has no score."""
    if isinstance(target, RegressionTarget):
        return {"prediction": np.nan if scores is None else float(scores[0]), "target": target.name}
    class_index = None if scores is None else int(target.predict_labels(scores, threshold)[0])
    label = None if class_index is None else target.names[class_index]
    if isinstance(target, BinaryTarget):
        return {"probability": np.nan if scores is None else float(scores[0]), "label": label, "threshold": threshold}
    probabilities = [np.nan] * len(target.names) if scores is None else scores[0].tolist()
    class_columns = {f"probability_{name}": probability for name, probability in zip(target.names, probabilities)}
    return {
        "probability": np.nan if class_index is None else probabilities[class_index],
        "label": label,
    } | class_columns


def build_predictions_table(rows: list[dict[str, Any]], card: ModelCard) -> pd.DataFrame:
    """Return `rows` as a table with the prediction columns of the model's target."""
    table = pd.DataFrame(
        rows, columns=["file", *build_prediction_row(card.target, 0, None), *["tasks"] * bool(card.tasks), "note"]
    )
    if "label" in table:  # pandas would turn None into NaN
        table["label"] = pd.Series([row["label"] for row in rows], dtype=object)
    return table


def has_prediction(row: dict[str, Any]) -> bool:
    """Return whether a prediction row has a score."""
    return not np.isnan(row["prediction" if "prediction" in row else "probability"])


def describe_target(target: Target) -> str:
    """Return a noun phrase that describes `target`, for messages and reports."""
    if isinstance(target, RegressionTarget):
        return f"the continuous outcome {target.name}"
    return "cases against controls" if isinstance(target, BinaryTarget) else f"the classes {', '.join(target.names)}"


def is_same_target(first: Target, second: Target) -> bool:
    """Return whether two targets have the same type and names. Names are normalized as labels: `ADs` equals `ad`."""
    return type(first) is type(second) and _normalize_target_names(first) == _normalize_target_names(second)


def _normalize_target_names(target: Target) -> list[str]:
    return [normalize_label(name) for name in ([target.name] if isinstance(target, RegressionTarget) else target.names)]


def hash_custom_method(method: Method, methods_directory: Path | None) -> str | None:
    """Return the hash of a custom method's code, or None for a built-in method."""
    if methods_directory and type(get_untuned_method(method)).__module__.startswith(f"{CUSTOM_METHODS_PACKAGE}."):
        return fingerprints.hash_custom_code(get_model_name(method), methods_directory.resolve())
    return None


def load_card_method(card: ModelCard, model_directory: Path, methods_directory: Path | None) -> Method:
    """Return the method of the model in `model_directory`.

    A custom method is imported only after its hash has been checked against `card`.
    """
    if card.own_code is None:
        return load_method(card.model, card.parameters)
    methods_directory = methods_directory or _find_methods_directory(excluded_directory=model_directory)
    name = f"{card.model}.py"
    if methods_directory is None or not (methods_directory / name).is_file():
        raise UserError(
            f"the model in {model_directory} needs the custom method {CUSTOM_METHODS_PACKAGE}/{name}; "
            "run this in the model's study, or pass its methods directory as --methods (in Python, methods=)"
        )
    if any(
        path.resolve().is_relative_to(model_directory.resolve())
        for path in (methods_directory, methods_directory / name)
    ):
        raise UserError(
            f"code inside a model directory is never run; if you trust {name}, move it out of {model_directory}"
        )
    if fingerprints.hash_custom_code(card.model, methods_directory.resolve()) != card.own_code:
        raise UserError(
            f"{methods_directory / name} has changed since {model_directory} was fitted; restore it, or refit the model"
        )
    for name, expected_hash in card.own_files.items():
        # A method may resolve a relative path against the study or against the working directory.
        candidates = [methods_directory.resolve().parent / name]
        candidates += [Path(name)] if Path(name).exists() and not name.startswith(f"{CUSTOM_METHODS_PACKAGE}/") else []
        if not all(path.exists() and fingerprints.hash_data_path(path) == expected_hash for path in candidates):
            raise UserError(f"{name} has changed since {model_directory} was fitted; restore it, or refit the model")
    return load_method(card.model, card.parameters, methods_directory)


def _find_methods_directory(excluded_directory: Path) -> Path | None:
    working_directory = Path.cwd().resolve()
    for directory in (working_directory, *working_directory.parents):
        is_study = (directory / "dvc.yaml").is_file() and (directory / "stages").is_dir()
        if is_study and not directory.is_relative_to(excluded_directory.resolve()):
            return directory / CUSTOM_METHODS_PACKAGE
    return None
