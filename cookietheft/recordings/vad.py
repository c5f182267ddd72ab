"""Voice activity detection (VAD). Pauses are measured here, because Whisper's word times extend over them.

Silero VAD, which faster-whisper ships, adapts to a loud speaker and then misses a quiet one entirely. Its state is
therefore reset for each window of a few seconds, which is first high-pass filtered and loudness-normalized.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from pathlib import Path

import numpy as np

from cookietheft.recordings.media import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    SAMPLE_RATE,
    Span,
    compute_frame_decibels,
    downmix_to_mono,
    iter_audio_blocks,
    normalize_loudness,
    probe_media,
)

# onnxruntime sends telemetry to Microsoft unless this is set before it is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_HOP_SAMPLES = 64 * FRAME_SAMPLES  # 2 s; a window is two hops, and a block is a whole number of hops
_CONTEXT_SAMPLES = 64  # preceding samples that the model receives with each frame
_HIGHPASS_CUTOFF_HZ = 80  # removes rumble
_DEFAULT_THRESHOLDS = 0.5, 0.35  # Silero's defaults
_LOW_CONFIDENCE_THRESHOLDS = 0.25, 0.1  # in heavy noise, the defaults would miss half of the speech
_MIN_MEDIAN_PROBABILITY = 0.8
_MIN_CONFIDENCE_CHECK_SECONDS = 2.0  # with less speech than this, confidence is not assessed
_MIN_SILENCE_SECONDS, _MIN_SPEECH_SECONDS, _TURN_MARGIN_SECONDS = 0.25, 0.15, 0.2
_CROSSTALK_MARGIN_DB, _DIRECT_SPEECH_MARGIN_DB = 8, 4
MAX_SPAN_SECONDS = 20.0


def iter_speech_probabilities(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each hop's speech probabilities, of shape (frames,): the maximum over the two windows that contain it."""
    hops = (block[start : start + _HOP_SAMPLES] for block in blocks for start in range(0, len(block), _HOP_SAMPLES))
    previous_overlap = None
    for hop, next_hop in pairwise(chain(hops, [np.zeros(0, np.float32)])):
        current, overlap = np.split(
            _compute_speech_probabilities(np.concatenate([hop, next_hop])), [len(hop) // FRAME_SAMPLES]
        )
        yield current if previous_overlap is None else np.maximum(current, previous_overlap)
        previous_overlap = overlap


def _compute_speech_probabilities(waveform: np.ndarray) -> np.ndarray:
    from faster_whisper.vad import get_vad_model
    from scipy.signal import butter, sosfilt

    filtered = sosfilt(
        butter(2, _HIGHPASS_CUTOFF_HZ, "highpass", fs=SAMPLE_RATE, output="sos"), waveform - waveform.mean()
    )
    return get_vad_model()(normalize_loudness(filtered), FRAME_SAMPLES, _CONTEXT_SAMPLES).ravel()


@dataclass(frozen=True)
class Track:
    """A mono downmix of selected channels of a recording."""

    path: Path
    channels: list[int]
    mute_mask: np.ndarray | None = None
    """True for each frame to silence, of shape (frames,)."""

    @classmethod
    def from_all_channels(cls, path: Path) -> Track:
        """Return the track that mixes all channels of the recording at `path`."""
        return cls(path, list(range(probe_media(path).channel_count)))

    def iter_blocks(self) -> Iterator[np.ndarray]:
        """Yield the audio in blocks of shape (samples,), with muted frames set to zero."""
        end = 0
        for block in iter_audio_blocks(self.path):
            waveform = downmix_to_mono(block[self.channels])
            start, end = end, end + len(waveform) // FRAME_SAMPLES
            yield (
                waveform if self.mute_mask is None else waveform * np.repeat(~self.mute_mask[start:end], FRAME_SAMPLES)
            )

    def iter_masked_blocks(self, frame_mask: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the audio in blocks of shape (samples,), omitting the frames for which `frame_mask` is False."""
        end = 0
        for waveform in self.iter_blocks():
            start, end = end, end + len(waveform) // FRAME_SAMPLES
            yield waveform[np.repeat(frame_mask[start:end], FRAME_SAMPLES)]


@dataclass(frozen=True)
class VoiceActivity:
    """The VAD result for a track. Both arrays have shape (frames,)."""

    track: Track
    frame_decibels: np.ndarray
    speech_mask: np.ndarray
    is_low_confidence: bool


def detect_voice_activity(track: Track) -> VoiceActivity:
    """Return the voice activity of `track`, using lower thresholds if the detector's confidence is low."""
    decibels = np.concatenate([compute_frame_decibels(block) for block in track.iter_blocks()])
    probabilities = np.concatenate(list(iter_speech_probabilities(track.iter_blocks())))
    speech_mask = _apply_hysteresis(probabilities, *_DEFAULT_THRESHOLDS)
    is_low_confidence = (
        speech_mask.sum() > _convert_seconds_to_frames(_MIN_CONFIDENCE_CHECK_SECONDS)
        and np.median(probabilities[speech_mask]) < _MIN_MEDIAN_PROBABILITY
    )
    return VoiceActivity(
        track,
        decibels,
        _apply_hysteresis(probabilities, *_LOW_CONFIDENCE_THRESHOLDS) if is_low_confidence else speech_mask,
        bool(is_low_confidence),
    )


def _apply_hysteresis(probabilities: np.ndarray, high_threshold: float, low_threshold: float) -> np.ndarray:
    """Return a mask of the runs of frames that stay at or above `low_threshold` and reach `high_threshold`."""
    speech_mask = np.zeros(len(probabilities), bool)
    for start, end in _find_true_runs(probabilities >= low_threshold):
        speech_mask[start:end] = probabilities[start:end].max() >= high_threshold
    return speech_mask


def remove_crosstalk(activity: VoiceActivity, other_activity: VoiceActivity) -> VoiceActivity:
    """Return `activity` without the speech that its microphone picked up from the other speaker.

    Crosstalk is attenuated by a constant amount, so speech that is well above the crosstalk level is kept.
    """
    level_difference = _smooth_decibels(other_activity.frame_decibels) - _smooth_decibels(activity.frame_decibels)
    is_other_dominant = other_activity.speech_mask & (level_difference > 0)
    if not is_other_dominant.any():
        return activity
    crosstalk_threshold = max(float(np.median(level_difference[is_other_dominant])) - _CROSSTALK_MARGIN_DB, 0)
    is_crosstalk = other_activity.speech_mask & (level_difference > crosstalk_threshold)
    speech_mask = np.zeros_like(activity.speech_mask)
    for start, end in _find_true_runs(activity.speech_mask & ~is_crosstalk):
        # The two tracks' VAD results differ at speech boundaries, which leaves short runs of residual crosstalk.
        speech_mask[start:end] = level_difference[start:end].min() < crosstalk_threshold - _DIRECT_SPEECH_MARGIN_DB
    return replace(
        activity, track=replace(activity.track, mute_mask=activity.speech_mask & ~speech_mask), speech_mask=speech_mask
    )


def _smooth_decibels(decibels: np.ndarray) -> np.ndarray:
    power = np.pad(10 ** (decibels / 10), 2, "edge")
    return 10 * np.log10(np.convolve(power, np.ones(5) / 5, "valid"))


def compute_frame_speakers(turns: Sequence[Span], frame_count: int) -> np.ndarray:
    """Return each frame's speaker, of shape (frame_count,), with an empty string outside all turns.

    Where turns overlap, the longer takes precedence and the shorter is treated as a backchannel.
    """
    speakers = np.full(frame_count, "", "U3")
    for margin in (_TURN_MARGIN_SECONDS, 0):
        for turn in sorted(turns, key=lambda turn: turn.seconds):
            speakers[
                _convert_seconds_to_frames(max(turn.start - margin, 0)) : _convert_seconds_to_frames(turn.end + margin)
            ] = turn.speaker
    return speakers


def find_speech_spans(activity: VoiceActivity, speakers: np.ndarray) -> list[Span]:
    """Return the spans of continuous speech by one speaker, in order, each at most `MAX_SPAN_SECONDS` long."""
    speech_mask = activity.speech_mask.copy()
    for (_, end), (start, _) in pairwise(_find_true_runs(activity.speech_mask)):
        speech_mask[end:start] = start - end < _convert_seconds_to_frames(_MIN_SILENCE_SECONDS)
    spans = []
    end = 0
    for speaker, frames in groupby(np.where(speech_mask, speakers, "")):
        start, end = end, end + sum(1 for _ in frames)
        if speaker and end - start >= _convert_seconds_to_frames(_MIN_SPEECH_SECONDS):
            boundaries = _find_split_frames(activity.frame_decibels, start, end)
            spans += [
                Span(str(speaker), span_start * FRAME_SECONDS, span_end * FRAME_SECONDS)
                for span_start, span_end in pairwise(boundaries)
            ]
    return spans


def _find_split_frames(decibels: np.ndarray, start: int, end: int) -> list[int]:
    """Return frame boundaries from `start` to `end` that split overlong speech at its quietest points."""
    max_frames = _convert_seconds_to_frames(MAX_SPAN_SECONDS)
    boundaries = [start]
    while end - boundaries[-1] > max_frames:
        earliest = boundaries[-1] + max_frames // 2
        boundaries.append(
            earliest
            + int(
                _smooth_decibels(
                    decibels[earliest : boundaries[-1] + max_frames - _convert_seconds_to_frames(1)]
                ).argmin()
            )
        )
    return [*boundaries, end]


def _find_true_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2]))


def _convert_seconds_to_frames(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)
