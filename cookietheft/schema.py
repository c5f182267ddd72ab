"""Names that several packages use: the transcript table's columns, and the suffixes of recordings and tables.

The suffixes of transcripts are defined with their readers, in `transcripts/read.py`.
"""

from typing import Literal, NamedTuple, get_args

Speech = Literal["dialogue", "participant", "interviewer"]
SPEECH_COLUMNS: tuple[Speech, ...] = get_args(Speech)
"""The columns of text that models read."""
COUNT_COLUMNS = ("utterances", "words", "pauses", "fillers", "retracings")
"""The columns that count the participant's speech."""
Demographic = Literal["age", "education", "sex"]
DEMOGRAPHICS: tuple[Demographic, ...] = get_args(Demographic)
PARTICIPANT_COLUMNS = ("age", "sex", "education", "mmse")
"""The demographics and the MMSE score. No method may read the MMSE, because it follows from the diagnosis."""
VISIT_LEVEL_COLUMNS = ("age", "mmse")
"""The participant columns that change between visits."""
CUSTOM_COLUMN_PREFIX = "column "
"""The prefix of each column that comes from the user's metadata table."""
GRAMMAR_COLUMN_PREFIX = "grammar "
"""The prefix of each measure that a tagger computed."""
VISIT_KEY_COLUMN = "occasion"
"""The column that identifies one participant's visit, when several tasks are read."""
TIME_COLUMN = "time_since_first"
"""The years, or the visits, since the participant's first visit. Only a corpus with repeat visits has it."""
FOLLOW_UP_COLUMN = "follow_up"
"""The position of a visit among the participant's visits, from 0. It is missing where the time is."""

AUDIO_SUFFIXES = (
    ".wav",
    ".mp3",
    ".m4a",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".aac",
    ".wma",
    ".aif",
    ".aiff",
    ".amr",
    ".gsm",
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".mts", ".3gp")
RECORDING_SUFFIXES = AUDIO_SUFFIXES + VIDEO_SUFFIXES
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".xlsx",
    ".xls",
    ".sav",
    ".zsav",
    ".dta",
    ".parquet",
    ".jsonl",
    ".ndjson",
    ".json",
)


class Timing(NamedTuple):
    """The timing measures of a transcript, which are also columns. NaN means unknown."""

    speech_rate: float = float("nan")
    """Words per minute, including silences."""
    articulation_rate: float = float("nan")
    """Words per minute, excluding silences."""
    silences: float = float("nan")
    silence_length: float = float("nan")
    silence_share: float = float("nan")
    answer_delay: float = float("nan")


class RecordingConditions(NamedTuple):
    """The technical properties of a recording. The fields are columns, which only the `recording` baseline may read."""

    recording_format: str
    recording_rate: float
    recording_channels: float
    recording_loudness: float
    """The level of the loudest frames, in dB."""
    recording_noise: float
    """The level of the quietest frames, in dB."""


TIMING_COLUMNS = Timing._fields
RECORDING_COLUMNS = RecordingConditions._fields
METHOD_INPUT_COLUMNS = (*SPEECH_COLUMNS, "language", "format", *COUNT_COLUMNS, *TIMING_COLUMNS, *DEMOGRAPHICS)
"""The only columns that a method's `score` receives. Any other, even a file name, could leak the diagnosis."""
