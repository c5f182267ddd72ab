"""Speaker diarization with pyannote's segmentation model (Plaquet and Bredin, 2023).

The model labels up to three speakers independently in each 10 s window, which suffices to detect a second speaker.
To assign words to speakers it runs on longer windows, whose labels are matched where consecutive windows overlap.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np

from cookietheft.features.hub import resolve_model_file
from cookietheft.recordings.media import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    SAMPLE_RATE,
    Word,
    normalize_loudness,
    probe_media,
)
from cookietheft.recordings.vad import Track, detect_voice_activity
from cookietheft.transcripts.formats.chat import UNIDENTIFIED_SPEAKER_CODES

SEGMENTATION_MODEL = (
    "onnx-community/pyannote-segmentation-3.0",
    "733a93b6473d019a773298e08cefa686894b1854",
    "onnx/model.onnx",
)
_MODEL_FRAME_SAMPLES = 270
_MODEL_FRAME_SECONDS = _MODEL_FRAME_SAMPLES / SAMPLE_RATE
_DETECTION_WINDOW, _DIARIZATION_WINDOW = (600, 75), (1800, 300)
"""Window and hop lengths, in model frames: about 10 s and 1.3 s, and 30 s and 5 s."""
_BATCH_SIZE = 4
_MIN_SPEECH_SECONDS, _MIN_SPLICED_SPEECH_SECONDS, _SPEECH_MARGIN_SECONDS = 1.0, 2.0, 1.25
_POWERSET_MAPPING = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])
"""The active speakers in each of the model's seven classes, of shape (7, 3)."""


@cache
def _load_onnx_session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # spinning slows the ASR model
    return onnxruntime.InferenceSession(resolve_model_file(*SEGMENTATION_MODEL), options, ["CPUExecutionProvider"])


def _compute_speaker_activities(waveforms: np.ndarray) -> np.ndarray:
    """Return the probability that each speaker is active, of shape (windows, frames, 3)."""
    (logits,) = _load_onnx_session().run(
        None, {"input_values": np.pad(waveforms, ((0, 0), (360, 360 + _MODEL_FRAME_SAMPLES)))[:, None]}
    )
    return (np.exp(logits) @ _POWERSET_MAPPING)[:, : waveforms.shape[1] // _MODEL_FRAME_SAMPLES]


def _iter_sliding_windows(blocks: Iterable[np.ndarray], size: int, hop: int) -> Iterator[np.ndarray]:
    """Yield overlapping, loudness-normalized windows of `size` samples. The last may be shorter."""
    buffer = np.zeros(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > size:
            yield normalize_loudness(buffer[:size])
            buffer = buffer[hop:]
    yield normalize_loudness(np.pad(buffer, (0, max(SAMPLE_RATE - len(buffer), 0))))


def _iter_top_two_activities(
    blocks: Iterable[np.ndarray], window_frames: int, hop_frames: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each window's start frame and its two most active speakers' activity, of shape (frames, 2).

    The less active speaker is in column 0.
    """
    windows_by_length = groupby(
        _iter_sliding_windows(blocks, window_frames * _MODEL_FRAME_SAMPLES, hop_frames * _MODEL_FRAME_SAMPLES), len
    )
    batches = (batch for _, windows in windows_by_length for batch in batched(windows, _BATCH_SIZE, strict=False))
    activities = (activity for batch in batches for activity in _compute_speaker_activities(np.stack(batch)))
    for index, activity in enumerate(activities):
        yield index * hop_frames, activity[:, activity.sum(0).argsort()[1:]]


def find_second_speaker_start(path: Path) -> float | None:
    """Return the start, in seconds, of the first window in which a second speaker says at least a sentence, or None.

    A question and a delayed answer may not share a window, so a second pass runs with long silences removed.
    One speaker can be mistaken for two across a splice, so that pass requires a longer sentence.
    """
    track = Track.from_all_channels(path)
    margin_frames = round(_SPEECH_MARGIN_SECONDS / FRAME_SECONDS)
    is_near_speech = (
        np.convolve(detect_voice_activity(track).speech_mask, np.ones(2 * margin_frames + 1))[
            margin_frames:-margin_frames
        ]
        > 0
    )
    start = _find_second_speaker_in_frames(track, np.ones_like(is_near_speech), _MIN_SPEECH_SECONDS)
    if start is None and (~is_near_speech).sum() * FRAME_SECONDS > _SPEECH_MARGIN_SECONDS:
        return _find_second_speaker_in_frames(track, is_near_speech, _MIN_SPLICED_SPEECH_SECONDS)
    return start


def _find_second_speaker_in_frames(track: Track, frame_mask: np.ndarray, min_seconds: float) -> float | None:
    """Return the start of the first window in which a second speaker is active for `min_seconds`, or None.

    Consecutive windows are averaged, since the model occasionally splits one speaker in two for a moment.
    """
    frame_indices = np.flatnonzero(frame_mask)
    is_single_window, previous_seconds = (
        len(frame_indices) * FRAME_SAMPLES <= _DETECTION_WINDOW[0] * _MODEL_FRAME_SAMPLES,
        0.0,
    )
    for start_frame, activity in _iter_top_two_activities(track.iter_masked_blocks(frame_mask), *_DETECTION_WINDOW):
        seconds = (activity[:, 0] > 0.5).sum() * _MODEL_FRAME_SECONDS
        if (seconds if is_single_window else (seconds + previous_seconds) / 2) >= min_seconds:
            return float(frame_indices[start_frame * _MODEL_FRAME_SAMPLES // FRAME_SAMPLES]) * FRAME_SECONDS
        previous_seconds = seconds
    return None


def diarize_words(words: Sequence[Word], path: Path) -> list[Word]:
    """Return `words`, each assigned to one of two unidentified speakers."""
    speaker_scores = np.zeros(round(probe_media(path).seconds / _MODEL_FRAME_SECONDS) + _DIARIZATION_WINDOW[0])
    for start_frame, activity in _iter_top_two_activities(
        Track.from_all_channels(path).iter_blocks(), *_DIARIZATION_WINDOW
    ):
        difference, window_scores = (
            activity[:, 1] - activity[:, 0],
            speaker_scores[start_frame : start_frame + len(activity)],
        )
        window_scores += difference if difference @ window_scores >= 0 else -difference
    word_scores = (
        speaker_scores[round(word.start / _MODEL_FRAME_SECONDS) : round(word.end / _MODEL_FRAME_SECONDS) + 1].sum()
        for word in words
    )
    return [
        word._replace(speaker=UNIDENTIFIED_SPEAKER_CODES[int(score < 0)]) for word, score in zip(words, word_scores)
    ]
