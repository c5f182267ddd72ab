"""The utterance and silence records."""

from dataclasses import dataclass
from typing import Any, NamedTuple

PAUSE = "..."
MIN_SILENCE_SECONDS = 0.5
"""The shortest gap that counts as a silence. Shorter gaps are part of fluent speech."""


class Silence(NamedTuple):
    """A silence of known duration within an utterance."""

    word_index: int
    """The number of words in the utterance that precede the silence."""
    seconds: float
    start: float | None = None
    """The start time of a gap between two timestamps, or None for an annotated pause such as `(1.2)`."""


@dataclass(slots=True)
class Utterance:
    """One speaker's utterance, with its disfluency counts and timestamps."""

    speaker: str
    tokens: list[str]
    """The spoken words, with `PAUSE` where the transcriber marked a pause."""
    fillers: int = 0
    retracings: int = 0
    gems: tuple[str, ...] = ()
    """The names of the tasks (CHAT gems) that contain the utterance."""
    start: float | None = None
    end: float | None = None
    """Like `start`, in seconds from the start of the recording, or None if the format has no timestamps."""
    silences: tuple[Silence, ...] = ()
    """The silences of known duration within the utterance."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Return the constructor and its arguments, which pickle several times faster than the default state."""
        counts = self.fillers, self.retracings
        return Utterance, (self.speaker, self.tokens, *counts, self.gems, self.start, self.end, self.silences)

    @property
    def words(self) -> list[str]:
        """The tokens without the pause marks."""
        return [token for token in self.tokens if token != PAUSE]

    @property
    def pauses(self) -> int:
        """The number of pause marks."""
        return self.tokens.count(PAUSE)


def is_silence(seconds: float) -> bool:
    """Return whether a gap of `seconds` is long enough to be a silence.

    The tolerance is needed because 2.3 - 1.8 is slightly less than 0.5 in floating point.
    """
    return seconds > MIN_SILENCE_SECONDS - 1e-6
