"""Synthetic speech recordings whose classes differ only in their pauses."""

import random
import subprocess
from pathlib import Path

from cookietheft.corpora.synthetic import SCENES

_LONG_PAUSE_PROBABILITIES = {"HC": 0.15, "AD": 0.7}
"""The probability, by class, of a long pause before each predicate and between sentences."""


def synthesize_recording(path: Path, group: str, seed: int, sentences: int = 6) -> None:
    """Write a WAV file with espeak-ng. The words, voice and speech rate do not depend on the class `group`."""
    rng = random.Random(seed)

    def sample_pause() -> str:
        is_long = rng.random() < _LONG_PAUSE_PROBABILITIES[group]
        return f'<break time="{rng.randint(900, 1800)}ms"/>' if is_long else ""

    scenes = [english for english, _ in rng.sample(SCENES, sentences)]
    ssml = " ".join(
        f"{subject} {sample_pause()} {rng.choice(predicates)}. {sample_pause()}" for subject, *predicates in scenes
    )
    voice = rng.choice(["en-us", "en-us+m3", "en-us+f3", "en-gb"])
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["espeak-ng", "-m", "-v", voice, "-s", str(rng.randint(135, 160)), "-w", path, ssml], check=True)


def write_recordings(directory: Path, participant_count: int, sentences: int = 6) -> Path:
    """Write one recording per participant, alternating between HC/ and AD/, and return `directory`."""
    for participant in range(participant_count):
        group = ("HC", "AD")[participant % 2]
        synthesize_recording(directory / group / f"{participant}.wav", group, participant, sentences)
    return directory
