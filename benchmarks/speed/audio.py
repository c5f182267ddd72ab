"""The speed of transcription, including second-speaker detection, compared with the transformers pipeline."""

import time

from benchmarks.accuracy.transcription import DEFAULT_ASR_MODEL, compute_word_error_rate
from benchmarks.common import speech
from benchmarks.common.sizes import select_size
from benchmarks.common.speech import Clip
from benchmarks.common.timing import print_measurement
from cookietheft.features.hub import resolve_model
from cookietheft.recordings.asr import recognize_recording
from cookietheft.recordings.diarization import find_second_speaker_start
from cookietheft.recordings.media import Word, probe_media
from cookietheft.recordings.whisper import Whisper, ensure_converted_model


def main() -> None:
    """Print the speedup over the pipeline and over real time, and both word error rates."""
    if not speech.AUDIO_DIRECTORY.is_dir():
        print("skipped: COOKIETHEFT_DATA has no audio directory")
        return
    from transformers import pipeline

    clips = speech.load_monologue_clips()[select_size(0, -1) :]
    model = resolve_model(DEFAULT_ASR_MODEL)
    whisper = Whisper(ensure_converted_model(model))
    baseline = pipeline("automatic-speech-recognition", str(model.directory), device="cpu")

    def transcribe_with_baseline(clip: Clip, **overrides: int) -> list[Word]:
        output = baseline(
            speech.load_waveform(clip.path), return_timestamps="word", generate_kwargs=generation_settings | overrides
        )
        return [Word(chunk["text"], 0, 0) for chunk in output["chunks"]]

    # By default, the pipeline uses five beams, which is even slower.
    generation_settings = {"language": "en", "num_beams": 1}
    transcribe_with_baseline(clips[0], max_new_tokens=4)
    recognize_recording(clips[-1].path, whisper, "en")
    find_second_speaker_start(clips[-1].path)
    start = time.perf_counter()
    hypotheses = [
        recognize_recording(clip.path, whisper, "en").words
        for clip in clips
        if find_second_speaker_start(clip.path) is None
    ]
    baseline_start = time.perf_counter()
    baseline_hypotheses = [transcribe_with_baseline(clip) for clip in clips]
    seconds, baseline_seconds = baseline_start - start, time.perf_counter() - baseline_start
    baseline_error_rate = compute_word_error_rate(clips, baseline_hypotheses)
    print_measurement(
        f"{DEFAULT_ASR_MODEL}: speedup over transformers, both greedy", baseline_seconds / seconds, "x", at_least=2
    )
    print_measurement(
        "speed relative to real time", sum(probe_media(clip.path).seconds for clip in clips) / seconds, "x", at_least=1
    )
    print_measurement("word error rate, transformers", baseline_error_rate, "%")
    print_measurement(
        "word error rate, cookietheft",
        compute_word_error_rate(clips, hypotheses),
        "%",
        at_most=round(baseline_error_rate, 1),
    )
