"""Block-wise decoding of audio files, and the types for speech spans and words.

Times are in seconds from the start of the recording. Error messages omit the file's path, which the caller adds.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cookietheft.errors import UserError
from cookietheft.schema import RecordingConditions

PARTICIPANT = "PAR"
INTERVIEWER = "INV"
MAX_HOURS = 3
SAMPLE_RATE = 16_000
FRAME_SAMPLES = 512
"""The number of samples in one frame of voice activity detection."""
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
_BLOCK_SAMPLES = 256 * FRAME_SAMPLES
_TARGET_LOUDNESS_DB, _MAX_GAIN_DB = -20, 40
# FFmpeg detects the format from the content, so a playlist with any extension could make it open other files or URLs.
_CONTAINER_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "wav,w64,mp3,mov,flac,ogg,aac,asf,aiff,amr,amrnb,amrwb,gsm,matroska,avi,mpeg,mpegts",
}
_MIN_PLACEHOLDER_WAV_SIZE = 0x7FFF0000  # a WAV written to a pipe declares at least this size
_TIMESTAMP_TOLERANCE_SECONDS = 0.1  # a larger jump in the timestamps is treated as silence
_MAX_BAD_PACKET_PROPORTION = 0.05
_DAMAGED_MESSAGE = "the file is damaged, truncated or not a recording; copy or export it again"
_TOO_LONG_MESSAGE = f"the recording is longer than the limit of {MAX_HOURS} hours; trim it to the task"


class Span(NamedTuple):
    """A time interval of one speaker's speech."""

    speaker: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        """The duration of the span."""
        return self.end - self.start


class Word(NamedTuple):
    """A word with its start time, end time and speaker."""

    text: str
    """The word, including any punctuation from the ASR model."""
    start: float
    end: float
    speaker: str = PARTICIPANT


class AsrResult(NamedTuple):
    """The ASR output for one recording."""

    words: list[Word]
    language: str
    warnings: list[str]
    """Predicates that complete the sentence "The recording ..."."""


class MediaInfo(NamedTuple):
    """The properties of a recording's first audio stream."""

    seconds: float
    channel_count: int
    sample_rate: int
    codec: str
    warnings: tuple[str, ...] = ()


def require_audio_extra() -> None:
    """Raise `UserError` unless the packages of the `audio` extra are installed."""
    if not all(map(find_spec, ("av", "faster_whisper"))):
        raise UserError("recordings require the audio extra; in a clone of cookietheft, run pip install '.[audio]'")


def probe_media(path: Path) -> MediaInfo:
    """Return the recording's properties. The whole stream is decoded to detect damage, and the result is cached."""
    require_audio_extra()
    if not path.is_file():
        raise UserError("the file is missing or is not a regular file")
    file_stat = path.stat()
    return _probe_media_cached(path.absolute(), file_stat.st_size, file_stat.st_mtime_ns)


@lru_cache(maxsize=1 << 16)
def _probe_media_cached(path: Path, size: int, _mtime_ns: int) -> MediaInfo:
    if not size:
        raise UserError("the file is empty; copy or export it again")
    with _open_audio_stream(path) as stream:
        declared_seconds = float((stream.duration or 0) * stream.time_base)
        if declared_seconds > MAX_HOURS * 3600:
            raise UserError(_TOO_LONG_MESSAGE)
        seconds, channel_count, packet_counts = 0.0, 0, Counter[str]()
        for gap_seconds, frame in _iter_decoded_frames(stream, packet_counts):
            seconds += gap_seconds + frame.samples / frame.sample_rate
            channel_count = max(channel_count, frame.layout.nb_channels)
            if seconds > MAX_HOURS * 3600:
                raise UserError(_TOO_LONG_MESSAGE)
        is_duration_estimated = stream.container.format.name in (
            "mp3",
            "aac",
            "amr",
            "amrnb",
            "amrwb",
            "mpeg",
            "mpegts",
        )
        is_truncated = seconds < 0.95 * declared_seconds - 1 and not is_duration_estimated
        if (
            is_truncated
            or packet_counts["bad"] > _MAX_BAD_PACKET_PROPORTION * packet_counts.total()
            or _is_truncated_wav(path, size)
        ):
            raise UserError(_DAMAGED_MESSAGE)
        if not seconds:
            raise UserError("the file contains no audio samples; copy or export it again")
        codec = stream.codec_context
        warnings = ["has more than one sound track, and only the first was heard"] * (
            len(stream.container.streams.audio) > 1
        )
        # Concatenating or padding a file produces one bad packet, which is harmless.
        warnings += ["has some damaged sound, which was passed over"] * (packet_counts["bad"] > 2)
        return MediaInfo(seconds, channel_count, codec.sample_rate, codec.codec.canonical_name, tuple(warnings))


def _iter_decoded_frames(stream: Any, packet_counts: Counter[str]) -> Iterator[tuple[float, Any]]:
    """Yield (gap in seconds, frame) pairs, where the gap is the silence that the timestamps imply before the frame.

    Undecodable packets are skipped, as in media players. `packet_counts` is updated with the good and bad packets.
    """
    import av

    expected_time = (stream.container.start_time or 0) / av.time_base
    for packet in stream.container.demux(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            packet_counts["bad"] += 1
            continue
        packet_counts["good"] += 1
        for frame in frames:
            time_difference = 0 if frame.time is None else frame.time - expected_time
            gap_seconds = time_difference if time_difference > _TIMESTAMP_TOLERANCE_SECONDS else 0
            expected_time += gap_seconds + frame.samples / frame.sample_rate
            yield gap_seconds, frame


def _is_truncated_wav(path: Path, size: int) -> bool:
    """Return whether a WAV file is smaller than its header declares. FFmpeg reads such a file without an error."""
    with path.open("rb") as file:
        header = file.read(8)
    return header.startswith(b"RIFF") and 1.01 * size < int.from_bytes(header[4:], "little") < _MIN_PLACEHOLDER_WAV_SIZE


@contextmanager
def _open_audio_stream(path: Path) -> Iterator[Any]:
    import av

    try:
        with av.open(str(path.absolute()), container_options=_CONTAINER_OPTIONS) as container:
            if not container.streams.audio:
                raise UserError("the file has no audio track; export it again with audio")
            if container.streams.audio[0].codec_context is None:
                raise UserError("the audio track has an unknown codec; export it as WAV")
            yield container.streams.audio[0]
    except PermissionError:
        raise UserError("the file cannot be read (permission denied)") from None
    except av.FFmpegError, ValueError:
        raise UserError(_DAMAGED_MESSAGE) from None


def iter_audio_blocks(path: Path) -> Iterator[np.ndarray]:
    """Yield blocks of shape (channels, samples) at `SAMPLE_RATE`. The last is zero-padded to whole frames."""
    buffer = np.zeros((probe_media(path).channel_count, 0), np.float32)
    for samples in _iter_resampled_audio(path):
        # A mono section of a stereo file is copied to both channels.
        buffer = np.concatenate([buffer, samples[np.arange(len(buffer)) % len(samples)]], axis=1)
        while buffer.shape[1] >= _BLOCK_SAMPLES:
            yield buffer[:, :_BLOCK_SAMPLES]
            buffer = buffer[:, _BLOCK_SAMPLES:]
    if buffer.size:
        yield np.pad(buffer, [(0, 0), (0, -buffer.shape[1] % FRAME_SAMPLES)])


def _iter_resampled_audio(path: Path) -> Iterator[np.ndarray]:
    """Yield arrays of shape (channels, samples) at `SAMPLE_RATE`. A gap or a format change starts a new resampler."""
    import av

    with _open_audio_stream(path) as stream:
        resampler, input_format = av.AudioResampler(), None
        for gap_seconds, frame in _iter_decoded_frames(stream, Counter()):
            if gap_seconds or input_format != (frame.format.name, frame.layout.name, frame.sample_rate):
                yield from map(_convert_frame_to_array, resampler.resample(None) if input_format else ())
                gap_samples = round(gap_seconds * SAMPLE_RATE)
                for start in range(0, gap_samples, _BLOCK_SAMPLES):
                    yield np.zeros((1, min(_BLOCK_SAMPLES, gap_samples - start)), np.float32)
                resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=_BLOCK_SAMPLES)
                input_format = frame.format.name, frame.layout.name, frame.sample_rate
            frame.pts = None  # the timestamp is already accounted for in gap_seconds
            yield from map(_convert_frame_to_array, resampler.resample(frame))
        yield from map(_convert_frame_to_array, resampler.resample(None))


def _convert_frame_to_array(frame: Any) -> np.ndarray:
    return np.nan_to_num(frame.to_ndarray(), posinf=0, neginf=0).reshape(frame.samples, -1).T


def downmix_to_mono(channels: np.ndarray) -> np.ndarray:
    """Return the mean of `channels` (channels, samples), of shape (samples,).

    A channel in opposite phase to the first is inverted, so that the two do not cancel.
    """
    power = np.einsum("cs,cs->c", channels, channels)
    is_inverted = channels @ channels[0] < -0.5 * np.sqrt(power * power[0])
    return np.where(is_inverted[:, None], -channels, channels).mean(axis=0)


def compute_frame_decibels(samples: np.ndarray) -> np.ndarray:
    """Return each frame's power in dB relative to full scale, with a floor of -100, of shape (frames,)."""
    return 10 * np.log10(samples.reshape(-1, FRAME_SAMPLES).var(axis=1) + 1e-10)


def normalize_loudness(samples: np.ndarray) -> np.ndarray:
    """Return `samples` scaled to a standard loudness, to compensate for the distance from the microphone."""
    loudness = np.percentile(compute_frame_decibels(samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES]), 98)
    gain = min(_TARGET_LOUDNESS_DB - loudness, _MAX_GAIN_DB)
    return (samples * 10 ** (gain / 20)).astype(np.float32)


def measure_recording_conditions(path: Path) -> RecordingConditions:
    """Return the recording's codec, sample rate, channel count, loudness and noise level."""
    media_info = probe_media(path)
    levels = np.concatenate([compute_frame_decibels(downmix_to_mono(block)) for block in iter_audio_blocks(path)])
    noise, loudness = np.percentile(levels, [2, 98]).round(1).tolist()
    return RecordingConditions(
        media_info.codec, float(media_info.sample_rate), float(media_info.channel_count), loudness, noise
    )
