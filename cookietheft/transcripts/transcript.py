"""The format-independent representation of a transcript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from math import isnan
from typing import Any, NamedTuple, Self

from cookietheft.errors import UserError
from cookietheft.schema import Timing
from cookietheft.transcripts.gaps import set_word_times
from cookietheft.transcripts.timing import TurnSegmenter, compute_timing, insert_pause_marks
from cookietheft.transcripts.utterance import Utterance

DECLARE_STRUCTURE_HINT = (
    "Alternatively, declare the structure: --monologue if all of the text is the participant's speech, "
    "or --speakers A,B to list the speaker labels"
)
PLAIN_FORMATS = ("plain text", "Word")


class RecordingIssue(StrEnum):
    """The warnings about a recording that affect behaviour. Each value is the phrase stored in CHAT drafts."""

    SECOND_VOICE = "has a second voice"
    OTHER_LANGUAGE = "sounds like the language"


class RecordingWarning(NamedTuple):
    """A warning about a transcript's recording."""

    text: str
    """A predicate whose subject is the recording, as it is stored in a CHAT draft."""
    issue: RecordingIssue | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the warning that a CHAT draft or a cached alignment stores as `text`."""
        return cls(text, next((issue for issue in RecordingIssue if issue in text), None))

    def format_message(self) -> str:
        """Return the warning as a message about the transcript."""
        return f"the recording {self.text}"


class Omission(NamedTuple):
    """A part of a file that was not read as speech, such as a header or a note."""

    kind: str
    text: str


@dataclass(slots=True)
class Transcript:
    """The utterances and metadata of one transcript."""

    utterances: list[Utterance]
    participant: str | None = "PAR"
    """The code of the speaker under study, or None if it is ambiguous."""
    header: dict[str, Any] = field(default_factory=dict)
    """The fields that the file has, among language, corpus, diagnosis, age, sex, education, mmse and recogniser.

    `other` holds the remaining `key: value` lines, with their keys unchanged.
    """
    format: str = "plain text"
    warnings: list[str] = field(default_factory=list)
    """Messages about omitted or ambiguous content. Each is a complete clause without the file's path."""
    has_speaker_labels: bool = True
    """False for a monologue without speaker labels."""
    question_counts: Mapping[str, int] = field(default_factory=dict)
    """The number of questions by speaker. Every speaker has an entry, in order of first appearance."""
    has_timed_silences: bool = False
    """True if the timestamps leave a gap wherever there was a silence."""
    omitted: list[Omission] = field(default_factory=list)
    has_word_times: bool = False
    recording_warnings: list[RecordingWarning] = field(default_factory=list)

    def format_speaker_list(self) -> str:
        """Return up to six speaker codes, sorted and separated by commas."""
        return ", ".join(sorted({utterance.speaker for utterance in self.utterances})[:6])

    def format_unknown_participant_error(self) -> str:
        """Return the error message for a transcript whose participant is unknown."""
        if not self.utterances:
            return "the transcript has no speech"
        hint = f"pass --participant. {DECLARE_STRUCTURE_HINT}" if self.format in PLAIN_FORMATS else "pass --participant"
        if "recogniser" in self.header:
            hint = "listen to the recording, and change that speaker's role from Unidentified to Participant"
        return (
            f"the transcript does not specify which speaker is the participant ({self.format_speaker_list()}); {hint}"
        )

    @property
    def gems(self) -> set[str]:
        """The names of the transcript's tasks (CHAT gems)."""
        return {gem for utterance in self.utterances for gem in utterance.gems}

    def apply_word_times(self, word_times: Sequence[tuple[str, float, float]]) -> None:
        """Set the utterances' times from `word_times`, which has a (word, start, end) for every word, in order."""
        remaining = iter(word_times)
        for utterance in self.utterances:
            set_word_times(utterance, list(islice(remaining, len(utterance.words))))
        self.has_timed_silences = self.has_word_times = True

    def add_recording_warnings(self, texts: Iterable[str]) -> None:
        """Add stored warnings about the recording to `recording_warnings` and to `warnings`."""
        parsed = list(map(RecordingWarning.parse, texts))
        self.recording_warnings += parsed
        self.warnings += [warning.format_message() for warning in parsed]

    def has_recording_issue(self, issue: RecordingIssue) -> bool:
        """Return whether any warning about the recording is of the kind `issue`."""
        return any(warning.issue is issue for warning in self.recording_warnings)

    def validate_no_second_voice(self) -> None:
        """Raise `UserError` if the transcript is a draft that attributes a second voice to the participant."""
        for warning in self.recording_warnings:
            if warning.issue is RecordingIssue.SECOND_VOICE:
                message = warning.format_message().partition(". ")[0]
                raise UserError(
                    f"{message}; provide the speaker turns, or correct the CHAT draft and delete the comment with this "
                    "warning. If the recording has only the participant's voice, pass --voices confirmed"
                )

    def build_speech_row(self, gems: set[str] | None = None, times: bool = False) -> dict[str, Any]:
        """Return the model input texts and the participant's speech counts, restricted to `gems` if it is not None.

        With `times`, the timing columns are filled in, and silences between timestamps are marked as pauses.
        """
        selected = [u for u in self.utterances if u.tokens and (gems is None or gems.intersection(u.gems))]
        if not selected:
            raise UserError("the transcript has no speech")
        if self.participant is None:
            raise UserError(self.format_unknown_participant_error())
        timing = Timing()
        if times and any(u.end or u.silences for u in selected):
            selected_ids = set(map(id, selected))
            segmenter = TurnSegmenter([u if id(u) in selected_ids else None for u in self.utterances], self.participant)
            timing, with_pauses = compute_timing(segmenter, self.has_timed_silences), insert_pause_marks(segmenter)
            selected = [with_pauses.get(id(u), u) for u in selected]
        texts = [(u.speaker == self.participant, " ".join(u.tokens) + " .") for u in selected]
        participant_utterances = [u for u in selected if u.speaker == self.participant]
        pause_count = sum(u.pauses for u in participant_utterances)
        return {
            "dialogue": " ".join(text for _, text in texts),
            "participant": " ".join(text for is_participant, text in texts if is_participant),
            "interviewer": " ".join(text for is_participant, text in texts if not is_participant),
            "utterances": len(participant_utterances),
            "words": sum(len(u.tokens) for u in participant_utterances) - pause_count,
            "pauses": pause_count,
            "fillers": sum(u.fillers for u in participant_utterances),
            "retracings": sum(u.retracings for u in participant_utterances),
            **timing._asdict(),
            "timed": not all(map(isnan, timing)),
        }
