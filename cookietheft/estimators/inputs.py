"""Reading a corpus as a DataFrame, and converting an estimator's `X` to the table that methods take."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cookietheft.corpora.audio import read_and_transcribe
from cookietheft.corpora.layouts import apply_layout_defaults
from cookietheft.corpora.metadata.corpus_table import get_custom_columns
from cookietheft.corpora.metadata.variables import read_demographics
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.tasks import build_transcript_row, select_task
from cookietheft.errors import UserError
from cookietheft.features.grammar import add_grammar_measures, load_tagger
from cookietheft.params import CorpusSpec, ReadOptions
from cookietheft.schema import (
    COUNT_COLUMNS,
    CUSTOM_COLUMN_PREFIX,
    DEMOGRAPHICS,
    METHOD_INPUT_COLUMNS,
    SPEECH_COLUMNS,
    VISIT_KEY_COLUMN,
)
from cookietheft.transcripts.language import (
    detect_script,
    get_expected_script,
    infer_corpus_language,
    normalize_language_code,
)
from cookietheft.transcripts.read import parse_transcript_bytes
from cookietheft.transcripts.transcript import Transcript

type Inputs = pd.DataFrame | Iterable[Transcript | str]
_REQUIRED_COLUMNS = [*SPEECH_COLUMNS, *COUNT_COLUMNS, "language"]
_ALLOWED_COLUMNS = ["id", "speaker", "group", *METHOD_INPUT_COLUMNS]
"""The only columns that reach a method, because any other column could leak the label."""
_ACCEPTED_INPUTS = "the table from read_corpus, a list of transcripts, or a list of strings"


def read_corpus(path: str | Path, *, exclude: str | Iterable[str] = (), **options: Any) -> pd.DataFrame:
    """Return a table with a row for each transcript of the corpus at `path`.

    `options` are those of `cookietheft check`, with `_` for `-`. `exclude` names files or participants to exclude.
    """
    options |= {name: Path(options[name]).expanduser() for name in ("labels", "audio") if options.get(name)}
    spec = apply_layout_defaults(CorpusSpec.parse(options | {"path": Path(path).expanduser()}, "read_corpus"))
    excluded_names = [exclude] if isinstance(exclude, str | Path) else exclude
    corpus = read_and_transcribe(spec, [str(name) for name in excluded_names])
    corpus.validate_exclusions_matched()
    table, custom_columns = corpus.table.rename(columns={"id": "file"}), get_custom_columns(corpus.table)
    if spec.tagger:
        table = add_grammar_measures(table, load_tagger(spec.tagger, table["language"].iloc[0]))
    table = table.drop(
        columns=[
            "listed_as",
            *table.filter(regex="^confound "),
            *(CUSTOM_COLUMN_PREFIX + heading for heading in custom_columns),
        ]
    )
    return table.join(custom_columns.drop(columns=custom_columns.columns.intersection(["id", *table.columns])))


def build_input_table(inputs: Inputs, language: str | None) -> pd.DataFrame:
    """Return the table that methods take. If `language` is None, it is read or inferred from `inputs`."""
    if isinstance(inputs, str | Transcript):
        raise UserError("X is a single transcript; wrap it in a list")
    items = inputs if isinstance(inputs, pd.DataFrame) else list(inputs)
    if not len(items):
        raise UserError(f"X is empty; expected {_ACCEPTED_INPUTS}")
    language = normalize_language_code(language) if language else None
    table = _convert_frame(items, language) if isinstance(items, pd.DataFrame) else _convert_items(items, language)
    _validate_scripts(table)
    return table


def _convert_frame(frame: pd.DataFrame, language: str | None) -> pd.DataFrame:
    if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in frame]:
        raise UserError(f"X has no column {missing_columns[0]}; expected {_ACCEPTED_INPUTS}")
    languages = sorted(set(frame["language"]))
    if languages != [language or languages[0]]:
        raise UserError(
            f"X is in {' and '.join(languages)}, but the model supports only {language or 'one language'}; "
            "pass the same language to read_corpus and to the estimator"
        )
    if VISIT_KEY_COLUMN in frame and frame["task"].nunique() > 1:
        raise UserError("X has several tasks, but a model uses one; fit one per task, or read them with task='all'")
    renamed_frame = frame if "id" in frame else frame.rename(columns={"file": "id"})
    columns = [name for name in _ALLOWED_COLUMNS if name in renamed_frame]
    return renamed_frame[columns].reset_index(drop=True)


def _convert_items(items: list[Any], language: str | None) -> pd.DataFrame:
    for index, item in enumerate(items):
        if not isinstance(item, str | Transcript):
            raise UserError(f"X[{index}] is a {type(item).__name__}; expected {_ACCEPTED_INPUTS}")
        if isinstance(item, str) and _is_file_name(item):
            raise UserError(f"X[{index}] is a file name, not speech; load it with read_transcript")
    language = language or _infer_language(items)
    records = [_build_record(index, item, language) for index, item in enumerate(items)]
    rows = [_build_row(record) for record in records]
    demographics = {name: values for name, values in read_demographics(records).columns.items() if name in DEMOGRAPHICS}
    return pd.DataFrame(rows).assign(language=language, **demographics)


def _infer_language(items: list[Transcript | str]) -> str:
    transcripts = [_build_record(index, item, None).transcript for index, item in enumerate(items[:200])]
    header_languages = [transcript.header.get("language", "") for transcript in transcripts if transcript]
    utterances = (utterance for transcript in transcripts if transcript for utterance in transcript.utterances)
    return infer_corpus_language(
        header_languages, " ".join(word for utterance in utterances for word in utterance.words)
    )


def _build_record(index: int, item: Transcript | str, language: str | None) -> TranscriptRecord:
    name = PurePosixPath(f"X[{index}]")
    if isinstance(item, Transcript):
        return TranscriptRecord(name, item)
    try:
        # Parse the text as bytes, so that line endings and byte order marks are handled as in a file.
        return TranscriptRecord(
            name, parse_transcript_bytes(item.encode("utf-8-sig"), "", ReadOptions(language=language))
        )
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _build_row(record: TranscriptRecord) -> dict[str, Any]:
    assert record.transcript
    try:
        task = select_task(record.transcript.gems, None)
    except UserError:
        raise UserError(
            f"{record.path}: the transcript has several tasks; select one with read_corpus(path, task=...)"
        ) from None
    try:
        return build_transcript_row(record.transcript, task, use_times=True)
    except UserError as error:
        raise UserError(f"{record.path}: {error}") from None


def _validate_scripts(table: pd.DataFrame) -> None:
    language = table["language"].iloc[0]
    expected_script = get_expected_script(language)
    for index, text in enumerate(table["dialogue"]):
        script = detect_script(text)
        if expected_script and script and script != expected_script:
            raise UserError(f"X[{index}] is in {script} script, but the language is {language}; fix `language`")


def _is_file_name(text: str) -> bool:
    try:
        return bool(Path(text).suffix) and Path(text).is_file()
    except OSError:  # the text is too long to be a file name
        return False
