"""WAV files of pure tones, and ASR settings for the tests of recordings."""

import wave

import numpy as np

from cookietheft.params import ASRSpec

TINY_SPEC = ASRSpec(recogniser="openai/whisper-tiny", voices="one")
SAMPLE_RATE = 16_000
VOICES_ONE, VOICES_TURNS, VOICES_LEFT = (ASRSpec(voices=voices) for voices in ("one", "turns", "left"))


def make_tone(seconds, frequency=440, rate=SAMPLE_RATE):
    """Return a sine wave of amplitude 0.1, of shape (samples,). `frequency` and `rate` are in Hz."""
    return 0.1 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)


def write_wav(path, *channels):
    """Write the `channels`, with samples in [-1, 1], as a 16-bit WAV file, and return `path`."""
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((np.stack(channels, axis=1) * 32767).astype("<i2").tobytes())
    return path
