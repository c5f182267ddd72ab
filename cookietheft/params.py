"""The typed model of params.yaml. `StudyParams`, at the end, is the whole file, and each class above it is a section.

The defaults here are the product's defaults. Fields that have a description become command-line options.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cookietheft.errors import UserError
from cookietheft.runtime.headings import find_role, is_baseline_heading
from cookietheft.schema import PARTICIPANT_COLUMNS, Speech
from cookietheft.settings import AsList, NameList, Precision, Settings, define_option, get_params_entry, split_names
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget, Target

_CHANNEL_BY_SIDE = {"left": 1, "right": 2}


class ASRSpec(Settings):
    """The settings for automatic speech recognition (ASR)."""

    recogniser: str = "openai/whisper-small"
    """A Whisper model's Hugging Face name or local directory."""
    revision: str | None = None
    language: str | None = None
    """The language of the speech. With None, the ASR model detects it for each recording."""
    voices: str
    """`one`, `confirmed`, `two`, `turns`, or the participant's channel: `left`, `right` or a number from 1."""
    participant: str | None = None
    """The participant's name in the speaker-turn files, if it cannot be inferred."""

    @field_validator("voices")
    @classmethod
    def _validate_voices(cls, raw_value: str) -> str:
        voices = raw_value.strip().lower()
        if voices not in ("one", "confirmed", "two", "turns", *_CHANNEL_BY_SIDE) and not (
            voices.isdecimal() and int(voices) > 0
        ):
            raise ValueError(
                f"invalid value {raw_value!r}: "
                "expected one, confirmed, two, turns, or a channel (left, right or a number from 1)"
            )
        return voices

    @property
    def channel(self) -> int | None:
        """The participant's channel, numbered from 1, or None if `voices` is not a channel."""
        return int(self.voices) if self.voices.isdecimal() else _CHANNEL_BY_SIDE.get(self.voices)


VOICES_OPTION_HINT = "--voices, to specify the speakers: one, the participant's channel (left or right), or turns"


def _split_conditions(value: Any) -> Any:
    """Return a list with one condition per item. `site=Leeds,York,age>=65` holds two conditions."""
    items = [value] if isinstance(value, str) else value or []
    return [part.strip() for item in items for part in re.split(r",(?=[^,]*[=<>])", str(item)) if part.strip()]


FilterConditions = Annotated[list[str], BeforeValidator(_split_conditions)]


class ReadOptions(BaseModel):
    """How to parse a transcript. A corpus record and a model card inherit these fields."""

    participant: str | None = None
    """The label of the speaker under study."""
    language: str | None = None
    """The language, which determines the fillers in formats that mark none. None infers it from the text."""
    monologue: bool = False
    speakers: NameList = []
    """The only labels that start a turn in a plain-text transcript."""

    @property
    def read_options(self) -> ReadOptions:
        """A copy of these options, without the fields of a subclass."""
        return ReadOptions.model_validate({name: getattr(self, name) for name in ReadOptions.model_fields})

    @property
    def declares_structure(self) -> bool:
        """Whether `monologue` or `speakers` replaces the detection of speakers, headers and footers."""
        return self.monologue or bool(self.speakers)

    def copy_with_structure(self, monologue: bool, speakers: str | Sequence[str]) -> Self:
        """Return a copy with `monologue` and `speakers` (a list, or `A,B`), if either is given."""
        labels = [label.strip() for label in split_names(speakers) if label.strip()]
        if monologue and labels:
            raise UserError("--monologue and --speakers are mutually exclusive; pass only one")
        return self.model_copy(update={"monologue": monologue, "speakers": labels} if monologue or labels else {})


class CorpusSpec(Settings):
    """An entry of `corpora`: how to read a corpus. Each field except `path` is an option of the same name."""

    path: Path
    language: str | None = define_option(
        None, "The language of the speech, such as en, zh or pt. CHAT files declare their language."
    )
    cases: NameList = define_option(
        [], "The labels that count as cases, such as AD,MCI. Common labels for dementia are recognised by default."
    )
    controls: NameList = define_option([], "The labels that count as controls, such as HC.")
    classes: NameList = define_option(
        [], "Predict several classes. List them from least to most impaired, as in HC,MCI,AD."
    )
    target: str | None = define_option(None, "Predict the continuous outcome in this column, such as mmse.")
    covariates: NameList = define_option(
        [], "Test whether language adds predictive value to these columns. The default is age,sex,education."
    )
    match: NameList = define_option(
        [], "Analyse the largest subset of cases and controls that is balanced on these columns, such as age,education."
    )
    labels: Path | None = define_option(
        None, "A table of diagnoses and other metadata, in CSV, Excel, SPSS, Stata, Parquet or JSON format."
    )
    speaker_id: str | None = define_option(
        None,
        "A regular expression that captures the participant's id in a file name, such as '^(.*)_'. "
        "Use `folder` if each directory is one participant, or `file` if each file is.",
    )
    ids_restart: bool | None = define_option(
        None,
        "For an id that occurs in two classes: `yes` if it is two participants, `no` if one participant changed class.",
    )
    task: str | None = define_option(
        None, "Read only this task, such as cookie. Use a,b to combine several tasks, or `all` to treat them as one."
    )
    sensitivity: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Set the decision threshold to detect this proportion of the cases, such as 0.9.",
    )
    follows_diagnosis: NameList = define_option(
        [], "Columns that are consequences of the diagnosis, and so are not treated as confounds."
    )
    tagger: str | None = define_option(
        None, "A spaCy model's name or directory, for adding grammar measures to the report."
    )
    participant: str | None = define_option(None, "The name of the speaker under study, if it is not PAR.")
    monologue: bool = define_option(
        False, "Treat the whole of each plain-text file or table cell as the participant's speech."
    )
    speakers: NameList = define_option(
        [], "The only speaker labels that start a turn in a plain-text file, such as Doctor,Patient."
    )
    where: FilterConditions = define_option(
        [], "Keep only the rows that match a condition, such as site=London or 'age>=65'. Can be repeated."
    )
    matched_only: bool = define_option(False, "Exclude files that have no row in --labels, and rows that have no file.")
    times: bool = define_option(True, "With `no`, ignore the timestamps in the transcripts.")
    voices: str | None = define_option(
        None,
        "The speakers in the recordings: `one` (a single speaker), `confirmed` (a single speaker, verified by "
        "listening), `left` or `right` (the participant's channel), or `turns` (read from speaker-turn files).",
    )
    audio: Path | None = define_option(
        None, "The directory of recordings to align with the manual transcripts, for word timestamps."
    )
    recogniser: str | None = define_option(
        None, "The ASR model: a Whisper model's name or directory. The default is openai/whisper-small."
    )
    file_column: str | None = define_option(None, "The heading of the column that holds each transcript's file name.")
    person_column: str | None = define_option(
        None, "The heading of the column, or of the header line, that identifies the participant."
    )
    label_column: str | None = define_option(None, "The heading of the column that holds the labels.")
    text_column: str | None = define_option(None, "The heading of the column that holds the transcript text.")
    date_column: str | None = define_option(
        None, "The heading of the column, or of the header line, that holds each visit's date, to measure change."
    )
    sheet: NameList = define_option([], "The workbook sheet to read, or several sheets as A,B.")
    is_speech: NameList = define_option(
        [], "Confirm that these words, which alone separate the classes, are real speech and not leaked labels."
    )
    decimal: Literal["point", "comma"] | None = define_option(
        None, "The decimal separator, `point` or `comma`, for ambiguous numbers such as 1,025."
    )
    is_missing: NameList = define_option(
        [], "Treat these codes as missing values, such as 999,-4. Use moca=88 for a single column."
    )
    is_real: NameList = define_option([], "Confirm that these outliers are real measurements.")

    @field_validator("is_missing", "is_real")
    @classmethod
    def _validate_numbers(cls, items: list[str]) -> list[str]:
        for item in items:
            if not re.fullmatch(r"(.*=)? *[-+]?\d+(\.\d+)?", item):
                raise ValueError(
                    f"invalid value {item!r}: expected a number such as 999, or moca=999 for a single column"
                )
        return items

    @field_validator("speaker_id")
    @classmethod
    def _validate_speaker_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern not in (None, "file", "folder") and not re.compile(pattern or "").groups:
                raise ValueError(r"--speaker-id needs parentheses around the participant's id, as in '^(\d+)_'")
        except re.error as error:
            raise ValueError(f"--speaker-id {pattern!r} is not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        if self.classes and (self.cases or self.controls):
            raise ValueError("pass either --classes, or --cases and --controls, but not both")
        if len(self.classes) == 1:
            raise ValueError("--classes needs two or more classes, from least to most impaired, as in Control,MCI,AD")
        if self.monologue and self.speakers:
            raise ValueError("--monologue and --speakers are mutually exclusive; pass only one")
        if self.sensitivity and (self.target or len(self.classes) > 2):
            raise ValueError("--sensitivity needs two classes; omit it, or pass --cases and --controls")
        if reserved := [name for name in self.match if find_role(name, ("label", "person", "file"))]:
            raise ValueError(
                f"cannot match on {reserved[0]}, the outcome or an id; pass a column such as age to --match"
            )
        if self.match and (self.target or len(self.classes) > 2):
            raise ValueError("--match needs two classes; omit it, or pass --cases and --controls")
        if (self.voices or "").strip().lower() == "two":
            raise ValueError(
                "--voices two needs a manual review of the speaker labels; "
                "run `cookietheft transcribe --voices two` first"
            )
        if self.audio and not self.times:
            raise ValueError("--audio and --times no are mutually exclusive; pass only one")
        return self

    @property
    def read_options(self) -> ReadOptions:
        """The options for parsing each transcript."""
        return ReadOptions.model_validate(self, from_attributes=True)

    @property
    def asr_spec(self) -> ASRSpec:
        """The ASR settings for the corpus's recordings."""
        if not self.language:
            raise UserError("recordings need --language, such as en")
        values = self.model_dump(include={"language", "voices", "participant", "recogniser"}, exclude_none=True)
        return ASRSpec.parse({"voices": "confirmed"} | values, "corpus")  # alignment does not use `voices`

    @property
    def uses_audio(self) -> bool:
        """Whether recordings are transcribed or aligned."""
        return bool(self.voices or self.audio)

    @property
    def needs_labels(self) -> bool:
        """Whether each transcript needs a diagnosis label."""
        return not self.target or bool(self.classes or self.cases or self.controls)

    @property
    def prediction_target(self) -> Target:
        """The target that `target` and `classes` select."""
        if self.target:
            return RegressionTarget(name=self.target)
        return MulticlassTarget(names=tuple(self.classes)) if len(self.classes) > 2 else BINARY_TARGET

    @property
    def variable_columns(self) -> list[str]:
        """The columns of the continuous outcome and of the covariates, including those to match on."""
        return list(filter(None, dict.fromkeys((self.target, *self.covariates, *self.match))))

    @property
    def variable_roles(self) -> dict[str, str | None]:
        """The demographic that each of `variable_columns` denotes, or None for any other variable.

        Of two names for one demographic, the second is another variable. So is a baseline value.
        """
        roles: dict[str, str | None] = {}
        for name in self.variable_columns:
            role = None if is_baseline_heading(name) else find_role(name, PARTICIPANT_COLUMNS)
            roles.setdefault(name, None if role in roles.values() else role)
        return roles

    @property
    def column_headings(self) -> dict[str, str]:
        """The column headings that the user specified, by role."""
        headings = {
            "file": self.file_column,
            "person": self.person_column,
            "label": self.label_column,
            "text": self.text_column,
        }
        return {role: heading for role, heading in headings.items() if heading}

    @property
    def requested_columns(self) -> list[str]:
        """The columns that the column options, `target` and `covariates` name."""
        return [*self.column_headings.values(), *filter(None, [self.date_column]), *self.variable_columns]


# OPUS-MT has Portuguese only in its Romance-language models. A multi-target model needs a target-language prefix.
_OPUS_MT_LANGUAGE_PAIRS = {("en", "pt"): "en-roa", ("pt", "en"): "roa-en"}
_OPUS_MT_PREFIXES = {("en", "pt"): ">>por<< ", ("en", "zh"): ">>cmn_Hans<< "}


class EncoderSpec(Settings):
    """A pretrained encoder and the layer to read from it."""

    encoder: str = "auto"
    """A Hugging Face name or a local directory. `auto` selects a model by language."""
    revision: str | None = None
    layer: int | Annotated[tuple[int, ...], Field(min_length=2)] = -2
    """The layer index: 0 is the embedding layer, and -2 the penultimate. Several layers are concatenated."""
    precision: Precision = "auto"

    @staticmethod
    def from_manifest(manifest: Mapping[str, Any]) -> EncoderSpec:
        """Return the spec of the encoder that wrote a vector store."""
        return EncoderSpec(**{key: manifest[key] for key in EncoderSpec.model_fields})


class FeatureSpec(EncoderSpec):
    """An entry of `features`: the embeddings of one corpus."""

    corpus: str
    speech: Annotated[list[Speech], AsList] = ["dialogue", "participant"]


class TranslatorSpec(Settings):
    """A machine translation model and its target language."""

    to: str
    translator: str = "auto"
    """A Hugging Face name or a local directory. `auto` is the OPUS-MT model for the two languages."""
    revision: str | None = None
    prefix: str = ""
    """The text that the model needs before each sentence, such as T5's `translate English to German: `."""

    def resolve_model_name(self, language: str) -> str:
        """Return the name of the model that translates from `language`."""
        if self.translator != "auto":
            return self.translator
        return f"Helsinki-NLP/opus-mt-{_OPUS_MT_LANGUAGE_PAIRS.get((language, self.to), f'{language}-{self.to}')}"

    def resolve_prefix(self, language: str) -> str:
        """Return the prefix for each sentence when translating from `language`."""
        is_default = self.translator == "auto" and not self.prefix
        return _OPUS_MT_PREFIXES.get((language, self.to), "") if is_default else self.prefix


class TranslationSpec(TranslatorSpec):
    """An entry of `translations`: one corpus in another language."""

    corpus: str
    given: Path | None = None
    """The path of user-supplied translations, which are used instead of a model."""


class ParallelSpec(Settings):
    """An entry of `parallel`: parallel text and how to divide it into chunks."""

    path: Path
    """A Moses zip, a directory of aligned files, a two-column table, or one file of an aligned pair."""
    second: Path | None = None
    """The other file of an aligned pair."""
    languages: Annotated[tuple[str, str], AsList]
    """The languages of the source corpus and of the target corpus, in that order."""
    lines: PositiveInt = 50
    max_chunks: Annotated[int, Field(ge=4)] | None = None
    """The maximum size of the seeded sample of chunks."""
    max_text_mb: PositiveFloat | None = None
    """The maximum size of the sample's text in UTF-8, which bounds the disk use of chunks of long lines."""
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    seed: NonNegativeInt = 0


class ParallelFeatures(Settings):
    """An entry of `parallel_features`. `source` and `target` name the `features` entry that embeds each side."""

    parallel: str
    source: str
    target: str


class RunSpec(Settings):
    """An entry of `runs`. Each field except `word_vectors` names an entry of another section."""

    corpus: str
    method: str
    features: str | None = None
    texts: str | None = None
    """The corpus or translation that a cross-lingual transfer method reads."""
    source: str | None = None
    source_features: str | None = None
    parallel: str | None = None
    word_vectors: Path | None = None

    @property
    def run_group(self) -> str:
        """The subsection of `runs` whose stage depends on exactly this run's inputs."""
        if self.source:
            return "parallel" if self.parallel else "source"
        return "vectors" if self.features else "text"

    def get_label(self, name: str) -> str:
        """Return the display label of the run called `name`."""
        return name.removeprefix(f"{self.corpus}-")


class FitSpec(Settings):
    """An entry of `fit`: the main method, which is fitted on the whole corpus."""

    method: str


class PermutationSpec(Settings):
    """An entry of `permutations`: a permutation test of one method."""

    method: str
    count: int = Field(ge=1, le=100_000)


class ExternalSpec(Settings):
    """An entry of `external`: a test on `corpus` of the model that was fitted on `fitted_on`."""

    corpus: str
    fitted_on: str
    method: str
    across_languages: bool = False


Split = Literal["speaker", "transcript", "site", "official"]


class CVConfig(Settings):
    """The `cv` section: the cross-validation settings."""

    folds: int = Field(default=10, ge=2)
    repeats: PositiveInt = 10
    split: Split = "speaker"
    beside: Split | None = None
    """A second split, under which every method is also evaluated."""
    seed: NonNegativeInt = 0


class CurveSpec(Settings):
    """An entry of `figures`: the settings of a learning curve or a masking curve."""

    repeats: PositiveInt = 1
    seed: NonNegativeInt = 0


DEFAULT_MIN_GROUP_SIZE = 5


class ReportSettings(Settings):
    """The `report` section: the prevalence for predictive values, the bootstrap settings, and what is shown."""

    prevalence: float = Field(default=0.1, gt=0, lt=1)
    draws: int = Field(default=2000, ge=200, le=100_000)
    seed: NonNegativeInt = 0
    min_group: PositiveInt = DEFAULT_MIN_GROUP_SIZE
    """The number of participants in the smallest group that the report shows."""
    ci_width: float = Field(default=0.1, gt=0, lt=1)
    """The width of the confidence interval for which the report gives the sample size."""


INHERIT = "inherit"
GRID_KEY = "tune"
"""The key of a method's entry that maps each tuned parameter to its candidate values."""


class StudyParams(Settings):
    """The whole of params.yaml, with its sections in the order in which they are written."""

    demo: dict[str, dict[str, Any]] = {}
    corpora: dict[str, CorpusSpec] = {}
    cv: CVConfig
    features: dict[str, FeatureSpec] = {}
    parallel: dict[str, ParallelSpec] = {}
    parallel_features: dict[str, ParallelFeatures] = {}
    translations: dict[str, TranslationSpec] = {}
    methods: dict[str, dict[str, Any] | None] = {}
    """The settings of each method. Its class validates them, so that parsing params.yaml imports no method."""
    runs: dict[Literal["text", "vectors", "source", "parallel"], dict[str, RunSpec]] = {}
    shortcuts: list[str]
    fit: dict[str, FitSpec] = {}
    external: dict[str, ExternalSpec] = {}
    permutations: dict[str, PermutationSpec] = {}
    figures: dict[Literal["shrinking", "masking"], dict[str, CurveSpec]] = {}
    report: ReportSettings

    @property
    def all_runs(self) -> dict[str, RunSpec]:
        """The runs of every group, by name."""
        return {name: run for group in self.runs.values() for name, run in group.items()}

    def get_cv_config(self, corpus: str) -> CVConfig:
        """Return a corpus's CV settings. A corpus that is only a source or an external test set needs no sites."""
        is_cross_validated = corpus in self.shortcuts or any(run.corpus == corpus for run in self.all_runs.values())
        without_sites = {key: "speaker" for key in ("split", "beside") if getattr(self.cv, key) == "site"}
        return self.cv if is_cross_validated else self.cv.model_copy(update=without_sites)

    def get_main_run_name(self, corpus: str) -> str:
        """Return the name of the run whose method is fitted on `corpus`."""
        return f"{corpus}-{self.fit[corpus].method}"

    def resolve_method_settings(self, name: str, descendants: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return an entry of `methods` with its `model`, and with its `parent`'s value for each unset key."""
        if name in descendants:
            raise UserError(f"methods.{name} is its own parent; correct its `parent`")
        values = get_params_entry({"methods": self.methods}, "methods", name) or {}
        if "parent" not in values:
            return {"model": name} | values
        overrides = {key: value for key, value in values.items() if key != "parent" and value != INHERIT}
        inherited = self.resolve_method_settings(str(values["parent"]), (*descendants, name))
        tuned_keys = overrides[GRID_KEY] if isinstance(overrides.get(GRID_KEY), dict) else {}
        return {key: value for key, value in inherited.items() if key not in tuned_keys} | overrides
