"""Construction and parsing of small transcripts."""

from cookietheft.params import ReadOptions
from cookietheft.transcripts.read import (
    parse_transcript_bytes,
)


def parse_utterance_tuples(data, participant=None):
    """Return the (speaker, words, start, end) of each utterance in `data`."""
    transcript = parse_transcript_bytes(
        data.encode() if isinstance(data, str) else data, options=ReadOptions(participant=participant)
    )
    return [(u.speaker, " ".join(u.words), u.start, u.end) for u in transcript.utterances]


def make_textgrid(**tiers):
    """Return the text of a short-format Praat TextGrid. Each tier is a list of (start, end, label)."""
    text = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n9\n<exists>\n{len(tiers)}\n'
    for name, spans in tiers.items():
        text += f'"IntervalTier"\n"{name}"\n0\n9\n{len(spans)}\n' + "".join(
            f'{start}\n{end}\n"{label}"\n' for start, end, label in spans
        )
    return text
