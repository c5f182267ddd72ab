"""Clips of real speech with verbatim, timed reference transcripts, and the scoring of ASR transcripts against them."""

import csv
import os
import re
import wave
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from praatio import textgrid

from cookietheft.params import ASRSpec
from cookietheft.recordings.media import INTERVIEWER, PARTICIPANT, SAMPLE_RATE, Span, Word, iter_audio_blocks
from cookietheft.recordings.speaker_turns import read_turns

AUDIO_DIRECTORY = Path(os.environ.get("COOKIETHEFT_DATA", "data")) / "audio"
TimeIntervals = list[tuple[float, float]]
_NORMALIZED_SPELLINGS = {"yknow": "you know", "alright": "all right", "ok": "okay"}
_FILLER_TOLERANCE_SECONDS = 0.3
_AGENT_DELAY_SECONDS = 2.051


class Clip(NamedTuple):
    """A recording with its reference words, and optionally its speaker turns or the participant's channel."""

    path: Path
    words: list[Word]
    turns: list[Span] | None = None
    channel: int | None = None


def load_monologue_clips() -> list[Clip]:
    """Return the English monologues."""
    clips = []
    for path in sorted(AUDIO_DIRECTORY.glob("mfa/*_corpus.wav")):
        tier = textgrid.openTextgrid(str(path.with_suffix(".TextGrid")), False).getTier("words")
        clips.append(Clip(path, [Word(label, start, end) for start, end, label in tier.entries]))
    return clips


def load_meeting_clips() -> list[Clip]:
    """Return the AMI meetings. The first speaker of each is the participant."""
    clips = []
    for path in sorted(AUDIO_DIRECTORY.glob("ami/*.wav")):
        rows = sorted(_read_tsv(path.with_suffix(".words.tsv")), key=lambda row: float(row["start"]))
        first_speaker = rows[0]["speaker"]
        words = [
            Word(row["word"], float(row["start"]), float(row["end"]), _get_role(row["speaker"] == first_speaker))
            for row in rows
        ]
        clips.append(Clip(path, words, read_turns(path, ASRSpec(voices="turns", participant=first_speaker))))
    return clips


def build_call_clips(directory: Path) -> list[Clip]:
    """Return three versions of one call: mono with speaker turns, stereo, and stereo with crosstalk."""
    turns, words = [], []
    for row in _read_tsv(AUDIO_DIRECTORY / "harper-valley/turns.tsv"):
        start, seconds = int(row["offset_ms"]) / 1000, int(row["duration_ms"]) / 1000
        turns.append(turn := Span(_get_role(row["speaker"] == "caller"), start, start + seconds))
        words += [Word(text, start, turn.end, turn.speaker) for text in row["text"].split() if text != "[noise]"]
    caller = load_waveform(AUDIO_DIRECTORY / "harper-valley/caller.wav")
    agent = np.pad(
        load_waveform(AUDIO_DIRECTORY / "harper-valley/agent.wav"),
        (round(_AGENT_DELAY_SECONDS * SAMPLE_RATE), SAMPLE_RATE),
    )[: len(caller)]
    return [
        Clip(write_wav(directory / "mixed.wav", (caller + agent) / 2), words, turns),
        Clip(write_wav(directory / "apart.wav", caller, agent), words, channel=1),
        Clip(write_wav(directory / "leaking.wav", caller + agent / 5, agent + caller / 5), words, channel=1),
    ]


def add_white_noise(clip: Clip, directory: Path) -> Clip:
    """Return a copy of `clip` in `directory`, with white noise at a tenth of the recording's power."""
    samples = load_waveform(clip.path)
    noise = np.random.default_rng(0).normal(0, samples.std() / np.sqrt(10), len(samples))
    return clip._replace(path=write_wav(directory / clip.path.name, samples + noise))


def build_attenuated_clip(clips: Sequence[Clip], path: Path) -> Clip:
    """Return two clips concatenated. The second, which is already the quieter, is attenuated by a further 14 dB."""
    first, second = clips
    offset = len(first_waveform := load_waveform(first.path)) / SAMPLE_RATE
    return Clip(
        write_wav(path, np.concatenate([first_waveform, load_waveform(second.path) / 5])),
        first.words + _shift_words(second, offset),
    )


def _shift_words(clip: Clip, seconds: float) -> list[Word]:
    return [Word(word.text, word.start + seconds, word.end + seconds) for word in clip.words]


def concatenate_clips(clips: Sequence[Clip], seconds: float, path: Path) -> Clip:
    """Return a clip of at least `seconds`, which cycles through `clips` at equal loudness."""
    waveforms: list[np.ndarray] = []
    words: list[Word] = []
    for clip in cycle(clips):
        if (offset := sum(map(len, waveforms)) / SAMPLE_RATE) >= seconds:
            break
        words += _shift_words(clip, offset)
        samples = load_waveform(clip.path)
        waveforms.append(0.04 * samples / samples.std())
    return Clip(write_wav(path, np.concatenate(waveforms)), words)


def load_waveform(path: Path) -> np.ndarray:
    """Return the recording mixed down to mono, of shape (samples,)."""
    return np.concatenate([block.mean(axis=0) for block in iter_audio_blocks(path)])


def write_wav(path: Path, *channels: np.ndarray) -> Path:
    """Write `channels` to a 16-bit WAV file, and return `path`."""
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((np.stack(channels, axis=1).clip(-1, 1) * 32767).astype("<i2").tobytes())
    return path


def _read_tsv(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def _get_role(is_participant: bool) -> str:
    return PARTICIPANT if is_participant else INTERVIEWER


def normalize_words(words: Sequence[Word]) -> list[Word]:
    """Return `words` sorted by time, in lower case and without punctuation. Fillers and repetitions are retained."""
    return [
        word._replace(text=text)
        for word in sorted(words, key=lambda word: word.start)
        for token in re.findall(r"[\w']+", word.text.lower())
        for text in _NORMALIZED_SPELLINGS.get(token, token).split()
    ]


def count_word_errors(reference: Sequence[Word], hypothesis: Sequence[Word]) -> int:
    """Return the Levenshtein distance between the normalized words of `reference` and `hypothesis`."""
    texts = [word.text for word in normalize_words(hypothesis)]
    row = list(range(len(texts) + 1))
    for word in normalize_words(reference):
        previous_row, row = row, [row[0] + 1]
        for index, text in enumerate(texts):
            row.append(min(previous_row[index] + (text != word.text), previous_row[index + 1] + 1, row[-1] + 1))
    return row[-1]


def find_matching_words(reference: Sequence[Word], hypothesis: Sequence[Word]) -> list[tuple[Word, Word]]:
    """Return a (reference, hypothesis) pair of normalized words for each correctly transcribed word."""
    reference, hypothesis = normalize_words(reference), normalize_words(hypothesis)
    matcher = SequenceMatcher(
        None, [word.text for word in reference], [word.text for word in hypothesis], autojunk=False
    )
    return [
        (reference[reference_start + offset], hypothesis[hypothesis_start + offset])
        for reference_start, hypothesis_start, size in matcher.get_matching_blocks()
        for offset in range(size)
    ]


def find_filler_intervals(words: Sequence[Word]) -> TimeIntervals:
    """Return the interval of each English filler, widened by `_FILLER_TOLERANCE_SECONDS` at both ends."""
    fillers = (word for word in normalize_words(words) if word.text in ("uh", "um", "er", "erm", "ah", "eh"))
    return [(word.start - _FILLER_TOLERANCE_SECONDS, word.end + _FILLER_TOLERANCE_SECONDS) for word in fillers]


def find_pause_intervals(words: Sequence[Word]) -> TimeIntervals:
    """Return the intervals of 0.5 s or more that contain no word of any speaker."""
    sorted_words = sorted(words, key=lambda word: word.start)
    ends = np.maximum.accumulate([word.end for word in sorted_words])
    return [(end, word.start) for end, word in zip(ends, sorted_words[1:]) if round(word.start - end, 3) >= 0.5]


def count_interval_matches(reference: TimeIntervals, hypothesis: TimeIntervals) -> int:
    """Return the number of one-to-one matches between overlapping intervals of `reference` and `hypothesis`."""
    unmatched = list(hypothesis)
    for start, end in reference:
        if match := next((other for other in unmatched if other[0] < end and start < other[1]), None):
            unmatched.remove(match)
    return len(hypothesis) - len(unmatched)
