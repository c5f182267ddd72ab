"""The interface that every method implements, and the functions that filter its inputs and validate its scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from cookietheft.errors import UserError
from cookietheft.features.store import TokenVectors
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.params import RunSpec
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.schema import METHOD_INPUT_COLUMNS, RECORDING_COLUMNS, Speech
from cookietheft.settings import Settings
from cookietheft.targets import BINARY_TARGET, BinaryTarget, MulticlassTarget, RegressionTarget, Target, Threshold

_SCORE_FORMATS = {
    BinaryTarget: "one number from 0 to 1",
    MulticlassTarget: "a row of class probabilities that sum to 1",
    RegressionTarget: "one number",
}


class RowIndexable(Protocol):
    """An array, or any other object that has one row per transcript and supports indexing by rows."""

    def __getitem__(self, rows: np.ndarray, /) -> RowIndexable: ...


@dataclass(frozen=True)
class Dataset:
    """A table with one row per transcript, and the token vectors of each kind of speech that was embedded."""

    table: pd.DataFrame
    embedded: Mapping[str, TokenVectors] = field(default_factory=dict)
    source: Dataset | None = None
    """The source corpus for cross-lingual transfer. All of its rows are training data."""
    parallel: ParallelVectors | None = None
    word_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    target: Target = BINARY_TARGET
    prepared: Mapping[str, Any] = field(default_factory=dict)
    """The result of `Method.prepare` for these rows, if it was called. Clear it after changing their text."""
    tasks: Mapping[str, Task] = field(default_factory=dict)
    """Each task's data, if there are several. Each row is then a visit. A method receives one task at a time."""
    sensitivity: float | None = None
    """The proportion of cases that the decision threshold must detect."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def labels(self) -> np.ndarray:
        """The labels as encoded by `target`: for two classes, 1 for a case and 0 for a control."""
        if "label" not in self.table:
            raise UserError("labels are not available in a method's `score`; read them in `fit`")
        return self.table["label"].to_numpy()

    @property
    def language(self) -> str:
        """The language code of the transcripts."""
        return self.table["language"].iloc[0]

    def vectors(self, speech: Speech) -> TokenVectors:
        """Return the token vectors of `speech`, or raise `UserError` if it was not embedded."""
        if speech not in self.embedded:
            raise UserError(f"speech {speech!r} was not embedded; add it to features.<name>.speech")
        return self.embedded[speech]

    def get_source(self) -> Dataset:
        """Return the source corpus, or raise `UserError` if there is none."""
        if self.source is None:
            raise UserError("this method needs a source corpus; pass --source")
        return self.source

    def get_parallel_vectors(self, speech: Speech) -> ParallelVectors:
        """Return the parallel text's vectors, after validating that each side used the same encoder as its corpus."""
        if self.parallel is None:
            raise UserError("this method needs parallel text; pass --parallel")
        self.parallel.validate_encoder("source", self.get_source().vectors(speech))
        self.parallel.validate_encoder("target", self.vectors(speech))
        return self.parallel

    def take(self, rows: np.ndarray) -> Self:
        """Return a dataset of the rows at the indices `rows`."""
        embedded = {speech: vectors.take(rows) for speech, vectors in self.embedded.items()}
        prepared = {name: features[rows] for name, features in self.prepared.items()}
        tasks = {name: task.take(rows) for name, task in self.tasks.items()}
        return replace(self, table=self.table.iloc[rows], embedded=embedded, prepared=prepared, tasks=tasks)

    def select_layer(self, position: int) -> Self:
        """Return the dataset with one of the encoder layers that its vectors concatenate."""
        return replace(
            self,
            embedded={speech: vectors.select_layer(position) for speech, vectors in self.embedded.items()},
            source=None if self.source is None else self.source.select_layer(position),
            parallel=self.parallel and self.parallel.select_layer(position),
        )


@dataclass(frozen=True)
class Task:
    """The transcripts of one task, in a dataset whose rows are visits."""

    visit_mask: np.ndarray
    """True for each visit that includes this task."""
    data: Dataset
    """One transcript for each visit that includes this task."""

    def get_row_indices(self, visits: np.ndarray) -> np.ndarray:
        """Return the row indices in `data` of `visits`, skipping the visits that do not include this task."""
        return (self.visit_mask.cumsum() - 1)[visits][self.visit_mask[visits]]

    def take(self, visits: np.ndarray) -> Task:
        """Return this task restricted to the visits at the indices `visits`."""
        return Task(self.visit_mask[visits], self.data.take(self.get_row_indices(visits)))


class Recalibration(NamedTuple):
    """An affine correction of scores, on the scale of `Target.to_linear`."""

    slope: float
    intercept: float | list[float]

    def apply(self, scores: np.ndarray, target: Target) -> np.ndarray:
        """Return the recalibrated scores, in the shape of `scores`."""
        return target.from_linear(self.slope * target.to_linear(scores) + np.asarray(self.intercept))


@dataclass
class Fitted:
    """The state that a method learned, held as plain arrays so that it can be saved without pickle."""

    arrays: dict[str, np.ndarray]
    log: dict[str, float] = field(default_factory=dict)
    """Training statistics for the report, such as the number of steps."""
    threshold: Threshold = 0.5
    spread: float = 1.0
    """The scale of this model's margins. Dividing by it makes the margins of all folds comparable."""
    held_out: np.ndarray | None = None
    """Each training row's score from a model trained without that participant, if fitting produced such scores."""
    sensitivity_threshold: float | None = None
    """The decision threshold for a requested sensitivity: higher scores are cases. Margins still use `threshold`."""
    tasks: dict[str, Fitted] = field(default_factory=dict)
    """The model of each task. `arrays` then holds only the parameters that combine their scores."""
    recalibration: Recalibration | None = None


@dataclass(frozen=True)
class Needs:
    """The inputs that a method requires besides the text, and its constraints. A study plans its runs from these."""

    vectors: bool = False
    """True if the method reads token vectors through `Dataset.vectors`."""
    encoder: str = "auto"
    """The encoder that must produce the token vectors, or "auto" for the study's encoder."""
    layers: tuple[int, ...] = ()
    """The encoder layers that the token vectors must concatenate, for a method that chooses among them."""
    word_vectors: bool = False
    """True if the method reads a file of word vectors when the user supplies one."""
    source: bool = False
    """True if the method requires a source corpus."""
    parallel: bool = False
    """True if the method requires parallel text."""
    recording: bool = False
    """True if the method reads `RECORDING_COLUMNS`, which are hidden from all other methods."""
    translate: Literal["source", "target"] | None = None
    """The corpus to translate into the other corpus's language before fitting."""
    repeats: int | None = None
    """The maximum number of cross-validation repeats, for a method that is expensive to train."""
    two_classes: bool = True
    """True if the method supports only binary targets."""
    probabilities: bool = False
    """True if the method's class scores are probabilities, so that their calibration is reported."""
    content_units: Sequence[str] = ()
    """The content units that the method's measures count, if they differ from the default."""
    pooled_only: bool = False
    """True if the method reads only each text's mean vector and summary token, so other tokens need not be kept."""

    def find_missing_input(self, run: RunSpec) -> str | None:
        """Return a description of the first required input that `run` lacks, or None if it lacks none."""
        if self.vectors and not run.features:
            return "features"
        if self.source and not run.source:
            return "a source"
        return "parallel text" if self.parallel and not run.parallel else None


class Method(Settings):
    """The base class of all methods.

    A subclass declares its parameters as fields, and defines `score` and either `fit` or `fit_folds`.
    """

    speech: Speech = "dialogue"
    """Whose speech the method reads: `participant`, `interviewer`, or `dialogue` for both."""

    def needs(self) -> Needs:
        """Return the inputs that this method requires, and its constraints."""
        return Needs()

    def prepare(self, data: Dataset) -> Mapping[str, RowIndexable]:
        """Return features that cross-validation computes once and passes to every fold as `data.prepared`.

        Each row's features must depend only on that row's transcript. `data` has the same columns as in `score`.
        """
        return {}

    def fit(self, data: Dataset) -> Fitted:
        """Return a model fitted on all rows of `data`."""
        return next(self.fit_folds(data, [np.arange(len(data))]))

    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        """Yield the result of `fit` on each array of row indices in `train_indices`. Override it to share work."""
        return (self.fit(data.take(train)) for train in train_indices)

    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        """Return each transcript's score, in the format that `data.target` defines.

        A score must not depend on the other rows. `data` has only the columns in `schema.METHOD_INPUT_COLUMNS`.
        """
        raise NotImplementedError

    def contributions(self, fitted: Fitted, data: Dataset) -> dict[str, np.ndarray]:
        """Return named terms that sum to each row's log-odds, logits or continuous outcome, for `predict --explain`.

        "baseline" is the intercept. Every other term is zero for a row where it provides no evidence.
        """
        return {}

    def describe(self) -> str:
        """Return a short summary of the settings that are needed to interpret the results."""
        return ""

    def check(self, data: Dataset) -> None:
        """Raise `UserError` if the inputs in `data` do not match this method's parameters."""


class LimitedRepeats(Method):
    """A method that can be limited to the first cross-validation repeats."""

    repeats: PositiveInt | None = None
    """The maximum number of cross-validation repeats to run. `null` runs all of them."""


def select_scoring_inputs(method: Method, data: Dataset) -> Dataset:
    """Return the part of `data` that `method.score` may read: input columns, token vectors and prepared features."""
    allowed_columns = METHOD_INPUT_COLUMNS + RECORDING_COLUMNS if method.needs().recording else METHOD_INPUT_COLUMNS
    columns = [name for name in allowed_columns if name in data.table]
    # A corpus is often sorted by class, so the index would leak the labels.
    table = data.table[columns].reset_index(drop=True)
    tasks = {name: Task(task.visit_mask, select_scoring_inputs(method, task.data)) for name, task in data.tasks.items()}
    return Dataset(table, data.embedded, target=data.target, prepared=data.prepared, tasks=tasks)


def select_training_inputs(method: Method, data: Dataset) -> Dataset:
    """Return `data` without the recording conditions' columns, unless `method` requires them."""
    if method.needs().recording:
        return data
    table = data.table.drop(columns=list(RECORDING_COLUMNS), errors="ignore")
    return replace(
        data, table=table, source=None if data.source is None else select_training_inputs(method, data.source)
    )


def prepare_dataset(method: Method, data: Dataset) -> Dataset:
    """Return the training inputs of `data`, with `prepared` set by `method.prepare` unless it is already set."""
    data = select_training_inputs(method, data)
    if data.tasks:
        tasks = {name: Task(task.visit_mask, prepare_dataset(method, task.data)) for name, task in data.tasks.items()}
        return replace(data, tasks=tasks)
    return data if data.prepared else replace(data, prepared=method.prepare(select_scoring_inputs(method, data)))


def compute_validated_scores(method: Method, fitted: Fitted, data: Dataset) -> np.ndarray:
    """Return the scores of `method`, or raise `UserError` if they are not finite or have the wrong format."""
    scores = np.asarray(method.score(fitted, select_scoring_inputs(method, data)))
    if not np.isfinite(scores).all():
        hint = "training diverged, so lower its lr" if hasattr(method, "lr") else "training may have diverged"
        raise UserError(f"{type(method).__name__} returned NaN or infinite scores; {hint}")
    if not data.target.is_valid_scores(scores, len(data)):
        raise UserError(
            f"{type(method).__name__}.score must return {_SCORE_FORMATS[type(data.target)]} for each transcript"
        )
    return scores
