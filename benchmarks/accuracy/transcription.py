"""The accuracy of ASR transcripts, measured against verbatim, timed reference transcripts.

The clips are in `audio/` under COOKIETHEFT_DATA, and are listed in docs/development.md. To evaluate another ASR model,
run `python -m benchmarks.accuracy.transcription MODEL`.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import speech
from benchmarks.common.sizes import select_size
from benchmarks.common.speech import Clip
from benchmarks.common.timing import print_measurement
from cookietheft.features.hub import resolve_model
from cookietheft.params import ASRSpec
from cookietheft.recordings.asr import recognize_recording
from cookietheft.recordings.media import SAMPLE_RATE, Word, probe_media
from cookietheft.recordings.whisper import Whisper, ensure_converted_model

DEFAULT_ASR_MODEL = select_size(ASRSpec(voices="one").recogniser, "openai/whisper-tiny")


def main(model_name: str = DEFAULT_ASR_MODEL) -> None:
    """Print the accuracy of `model_name` on short clips, on non-speech audio and on a long recording."""
    whisper = Whisper(ensure_converted_model(resolve_model(model_name)))
    with tempfile.TemporaryDirectory() as directory:
        for evaluate in (_evaluate_clips, _evaluate_non_speech, _evaluate_long_recording):
            evaluate(whisper, Path(directory))


def _evaluate_clips(whisper: Whisper, directory: Path) -> None:
    clips_by_label = {
        "monologues": speech.load_monologue_clips(),
        "in noise": [speech.add_white_noise(clip, directory) for clip in speech.load_monologue_clips()],
        "loud, then quiet": [speech.build_attenuated_clip(speech.load_monologue_clips(), directory / "fading.wav")],
        "meetings": speech.load_meeting_clips(),
        "call": speech.build_call_clips(directory),
    }
    for label, clips in clips_by_label.items():
        clips = clips[: select_size(None, 1)]
        hypotheses = [recognize_recording(clip.path, whisper, "en", clip.channel, clip.turns).words for clip in clips]
        print_measurement(
            f"{label}: word error rate",
            compute_word_error_rate(clips, hypotheses),
            "%",
            at_most=8 if label == "monologues" else None,
        )
        pairs = [
            pair for clip, words in zip(clips, hypotheses) for pair in speech.find_matching_words(clip.words, words)
        ]
        if label in ("meetings", "call"):
            correct_count = sum(reference.speaker == hypothesis.speaker for reference, hypothesis in pairs)
            print_measurement(
                f"{label}: speaker accuracy on {len(pairs)} correct words", 100 * correct_count / len(pairs), "%"
            )
        if label == "call":
            print_measurement(
                "call: hallucinated fillers",
                sum(len(speech.find_filler_intervals(words)) for words in hypotheses),
                "",
                at_most=0,
            )
            continue
        fillers = [speech.find_filler_intervals(clip.words) for clip in clips]
        _print_matches(f"{label}: fillers", fillers, [speech.find_filler_intervals(words) for words in hypotheses])
        pauses = [speech.find_pause_intervals(clip.words) for clip in clips]
        _print_matches(f"{label}: pauses", pauses, [speech.find_pause_intervals(words) for words in hypotheses])


def _evaluate_non_speech(whisper: Whisper, directory: Path) -> None:
    time_axis = np.arange(30 * SAMPLE_RATE) / SAMPLE_RATE
    white_noise = np.random.default_rng(0).normal(size=len(time_axis))
    waveforms = {
        "silence": 0 * white_noise,
        "faint hiss": 0.001 * white_noise,
        "loud hiss": 0.2 * white_noise,
        "rumble": 0.01 * np.convolve(white_noise, np.ones(100), "same"),
        "hum": np.sum([0.1 / n * np.sin(2 * np.pi * 50 * n * time_axis) for n in range(1, 8)], axis=0),
        "knocks": 0.3 * white_noise * np.exp(-30 * (time_axis % 0.7)),
        "beeps": 0.2 * np.sin(2 * np.pi * 1000 * time_axis) * (time_axis % 2 < 0.3),
        "gusts": 0.01 * np.convolve(white_noise, np.ones(10), "same") * np.sin(time_axis) ** 8,
        "tune": 0.2 * np.sin(2 * np.pi * 220 * 2 ** (np.floor(3 * time_axis) % 8 / 8) * time_axis),
    }
    paths = [speech.write_wav(directory / f"{name}.wav", waveform) for name, waveform in waveforms.items()]
    paths = paths[: select_size(None, 1)]
    word_count = sum(len(recognize_recording(path, whisper, "en").words) for path in paths)
    print_measurement(
        f"hallucinated words in {len(paths)} kinds of silence and noise, 30 s each", word_count, "", at_most=0
    )


def _evaluate_long_recording(whisper: Whisper, directory: Path) -> None:
    clip = speech.concatenate_clips(
        [*speech.load_monologue_clips(), *speech.load_meeting_clips()[:2]], select_size(600, 20), directory / "long.wav"
    )
    reference, hypothesis = (
        speech.find_filler_intervals(clip.words),
        speech.find_filler_intervals(recognize_recording(clip.path, whisper, "en").words),
    )
    _print_matches("ten minutes: fillers", [reference], [hypothesis])
    final_fillers = [filler for filler in reference if filler[0] > probe_media(clip.path).seconds - 120]
    print_measurement(
        f"last two minutes: fillers, recall ({len(final_fillers)} actual)",
        100 * speech.count_interval_matches(final_fillers, hypothesis) / len(final_fillers),
        "%",
        75,
    )


def compute_word_error_rate(clips: Sequence[Clip], hypotheses: Sequence[list[Word]]) -> float:
    """Return the word error rate of `hypotheses`, pooled over `clips`, as a percentage."""
    error_count = sum(speech.count_word_errors(clip.words, words) for clip, words in zip(clips, hypotheses))
    return 100 * error_count / sum(len(speech.normalize_words(clip.words)) for clip in clips)


def _print_matches(
    label: str, references: Sequence[speech.TimeIntervals], hypotheses: Sequence[speech.TimeIntervals]
) -> None:
    """Print the recall if `label` ends with "fillers", and the F1 score otherwise."""
    match_count = sum(map(speech.count_interval_matches, references, hypotheses))
    actual_count, detected_count = sum(map(len, references)), sum(map(len, hypotheses))
    counts = f"{match_count} correct, {detected_count} detected, {actual_count} actual"
    if label.endswith("fillers"):
        print_measurement(f"{label}, recall ({counts})", 100 * match_count / actual_count, "%", at_least=75)
    else:
        print_measurement(
            f"{label}, F1 ({counts})", 2 * match_count / (actual_count + detected_count), "", at_least=0.8
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
