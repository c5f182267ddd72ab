"""The reader for the Mandarin transcripts of the iFLYTEK 2019 challenge."""

import re

from cookietheft.transcripts import markup
from cookietheft.transcripts.speakers import normalize_speaker_code
from cookietheft.transcripts.transcript import Transcript
from cookietheft.transcripts.turns import parse_timestamp

HEADER_PATTERN = re.compile(r"^\W*no\W+start_time\W+end_time\W+speaker\W+value\W*?$", re.I | re.M)
_CHAT_SUBSTITUTIONS = [
    (re.compile(r"<[A-Za-z_]+>|(?<![A-Za-z])sil(?![A-Za-z])|[{}]"), " "),
    (re.compile(r"\(([^()]*)\)\s*(/{1,2})"), r" <\1> [\2] "),
    (re.compile(r"&(那个|这个|(\w)\2*)"), r" &-\1 "),
]


def read_iflytek(text: str, participant: str | None = None) -> Transcript:
    """Return the transcript in `text`. Speaker <A> is the doctor, and <B> is the default participant."""
    lines, times = [], []
    for row in HEADER_PATTERN.split(text, maxsplit=1)[-1].split("\n"):
        _, start, end, speaker, value, *_ = re.split(r"[\t,;]", row, maxsplit=4) + [""] * 4
        speaker = speaker.strip('<> "').upper()
        if speaker not in ("", "SIL", "DEAF", "NOISE"):
            for pattern, replacement in _CHAT_SUBSTITUTIONS:
                value = pattern.sub(replacement, value)
            lines.append((speaker, value))
            times.append((parse_timestamp(start.strip('"')), parse_timestamp(end.strip('"'))))
    utterances = markup.parse_utterances(lines)
    for utterance, (start_seconds, end_seconds) in zip(utterances, times):
        utterance.start, utterance.end = start_seconds, end_seconds
    requested = normalize_speaker_code(participant or "")
    participant_code = requested if requested in {speaker for speaker, _ in lines} else "B"
    header = {"language": "zh", "corpus": "iflytek"}
    return Transcript([u for u in utterances if u.tokens], participant_code, header, "iFLYTEK", has_timed_silences=True)
