"""The metadata that a stage records about a corpus or a run, for later stages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pyarrow import ArrowException
from pydantic import BaseModel, ValidationError

from cookietheft.errors import UserError
from cookietheft.params import GRID_KEY, ASRSpec, EncoderSpec, ReadOptions, RunSpec, TranslatorSpec
from cookietheft.targets import BINARY_TARGET, Target

_MIN_RETRIEVAL = 0.2
"""The minimum retrieval accuracy, on a scale from chance (0) to perfect (1).

Collapsed spaces reach 0.02 to 0.07, and useful ones over 0.35.
"""
_DAMAGED_FILE_MESSAGE = "{} is damaged; delete it and .dvc/cache, and run `cookietheft run`"
COVARIATES = "covariates"
CONFOUNDS = "confounds"
CHOICE_PREFIX = "chosen "
"""Starts the key of each candidate in a tuned method's training log. The value is 1 if it was chosen, and else 0."""
MAX_MATCHED_DIFFERENCE = 0.1
"""The largest standardized difference that matching allows."""


def get_combined_model_name(kind: str) -> str:
    """Return the name of the model that combines the main method's score with the covariates or the confounds."""
    return f"{kind}_and_language"


COMBINED_MODEL_KINDS = {get_combined_model_name(kind): kind for kind in (COVARIATES, CONFOUNDS)}


def get_choice_frequencies(log: Mapping[str, float]) -> dict[str, float]:
    """Return the proportion of training sets that chose each candidate. It is empty for an untuned method."""
    return {key.removeprefix(CHOICE_PREFIX): value for key, value in log.items() if key.startswith(CHOICE_PREFIX)}


def read_parquet(path: Path | str) -> pd.DataFrame:
    """Return a table that a stage wrote, or raise `UserError` if the file is damaged."""
    try:
        return pd.read_parquet(path)
    except ArrowException:
        raise UserError(_DAMAGED_FILE_MESSAGE.format(path)) from None


class Record(BaseModel):
    """Metadata that is stored as a JSON file."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the record stored at `path`, or raise `UserError` if the file is damaged."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UserError(_DAMAGED_FILE_MESSAGE.format(path)) from None

    def write(self, path: Path) -> None:
        """Write the record to `path`, creating its parent directories."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.model_dump_json(indent=2), encoding="utf-8")


class MatchingVariable(BaseModel):
    """A variable that was matched on. Each participant's value is listed under their class."""

    name: str
    is_proportion: bool
    before: dict[str, list[float | None]]
    after: dict[str, list[float | None]]


class TimeScale(BaseModel):
    """The origin and the unit of the time between a participant's visits."""

    source: Literal["date", "age", "visit"]
    unit: Literal["year", "visit"] = "year"
    is_rounded: bool = False
    """True if the times are differences between ages in whole years."""
    person_pattern: str | None = None
    """The regular expression that captured each participant's id in the file names, if there was one."""

    @property
    def description(self) -> str:
        """A noun phrase that names the source of the times."""
        if self.source == "visit":
            return "the visit numbers" if self.unit == "visit" else "the scheduled times in the visits' names"
        return (
            "the visit dates"
            if self.source == "date"
            else f"the age at each visit{', in whole years' * self.is_rounded}"
        )


class CorpusRecord(Record, ReadOptions):
    """How a corpus was read. It contains no file names."""

    target: Target = BINARY_TARGET
    covariates: dict[str, str] = {}
    """The table column of each covariate, by name. A column holds numbers, or text for categories."""
    layout: str = "own"
    task: str | None = None
    """The CHAT gem (task section) that was extracted from each file, or `all`."""
    tasks: list[str] = []
    """The tasks that were read, if known. With several tasks, each has a separate model."""
    same_content: list[list[str]] = []
    labels: dict[str, list[str]] = {}
    """The diagnoses in each class, as spelled in the corpus."""
    confounds: dict[str, str] = {}
    """The table column of each variable that is associated with the outcome, by name."""
    tagger: str | None = None
    where: list[str] = []
    cases: list[str] = []
    controls: list[str] = []
    left_out: dict[str, int] = {}
    """The number of excluded transcripts, by reason."""
    left_out_people: dict[str, int] = {}
    """The number of participants who have an excluded transcript, by reason."""
    lost_people: dict[str, int] = {}
    """The number of participants who have no transcript left, each under one reason."""
    match: list[str] = []
    matching: list[MatchingVariable] = []
    unread: list[str] = []
    """The demographic variables that had an implausible value."""
    recogniser: ASRSpec | None = None
    recogniser_name: str | None = None
    """The ASR model's name, as recorded in the transcripts."""
    aligned: bool = False
    """True if the ASR model aligned manual transcripts with their recordings."""
    doubts: dict[str, int] = {}
    """The number of participants with each recording issue."""
    translator: TranslatorSpec | None = None
    translated_from: str | None = None
    time_scale: TimeScale | None = None
    """None unless some participant has visits at different times."""

    @property
    def has_several_tasks(self) -> bool:
        """Whether more than one task was read."""
        return len(self.tasks) > 1


class RunRecord(Record):
    """The settings and provenance of a directory of scores."""

    run: RunSpec | None = None
    """The run's entry in params.yaml, or None for a baseline or an external test."""
    model: str = ""
    parameters: dict[str, Any] = {}
    changed_parameters: dict[str, Any] = {}
    """The parameters that differ from the method's defaults."""
    settings: str = ""
    """A short description of the parameters that a reader of the results needs."""
    training: dict[str, float] = {}
    encoder: EncoderSpec | None = None
    sensitivity: float | None = None
    """The target sensitivity for which the threshold was set."""
    source_language: str | None = None
    source_transcripts: int = 0
    overlap: int = 0
    """The number of participants who were excluded because they are in both corpora."""
    unscored: int = 0
    """The number of participants with a transcript that an external test, like `predict`, did not score."""
    shortcut: bool = False
    column: str | None = None
    """The confound that a baseline reads."""
    probabilities: bool = False
    transcripts: str = ""
    """A hash of the transcript table to whose rows the scores refer."""
    inputs: str = ""
    """A hash of the run's data and code, so that later stages need to depend only on this record."""

    @property
    def grid(self) -> dict[str, list[Any]]:
        """The candidate values of each tuned parameter. It is empty unless the method was tuned."""
        return self.parameters[GRID_KEY] if get_choice_frequencies(self.training) else {}

    def omit_grid(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `parameters` that had the same value in every fold."""
        return {key: value for key, value in parameters.items() if not (self.grid and key == GRID_KEY)}

    @property
    def collapse_warning(self) -> str | None:
        """A warning if retrieval of held-out translations in the run's shared space is near chance, or else None."""
        if "retrieval" not in self.training:
            return None
        accuracy, candidate_count = self.training["retrieval"], self.training["retrieval_among"]
        if accuracy >= 1 / candidate_count + _MIN_RETRIEVAL * (1 - 1 / candidate_count):
            return None
        is_unscaled = False in (self.parameters.get("whiten"), self.parameters.get("centre"))
        hint = (
            "Set whiten and centre to true" if is_unscaled else "Provide more parallel text, or use the aligned method"
        )
        if not self.parameters.get("loss_ae", True):
            hint = "That is expected without loss_ae"
        return (
            f"its shared space has collapsed: it retrieves only {accuracy:.0%} of held-out translations among "
            f"{candidate_count:.0f} candidates, so this score says little about cross-lingual transfer. {hint}"
        )


class PermutationRecord(Record):
    """The result of repeating a method's cross-validation with the labels permuted among participants."""

    method: str
    metric: str
    observed: float
    shuffled: list[float]
    p: float
