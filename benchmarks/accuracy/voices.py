"""The accuracy of second-speaker detection, diarization, forced alignment and French ASR, on the clips in `audio/`."""

import re
import tempfile
import time
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.accuracy.transcription import DEFAULT_ASR_MODEL, compute_word_error_rate
from benchmarks.common import speech
from benchmarks.common.sizes import select_size
from benchmarks.common.speech import Clip
from benchmarks.common.timing import print_measurement
from cookietheft.features.hub import resolve_model
from cookietheft.recordings.alignment import MIN_MEAN_WORD_PROBABILITY, Alignment, Passage, align_recording
from cookietheft.recordings.asr import recognize_recording
from cookietheft.recordings.diarization import diarize_words, find_second_speaker_start
from cookietheft.recordings.media import PARTICIPANT, Word
from cookietheft.recordings.whisper import Whisper, ensure_converted_model
from cookietheft.transcripts.formats.chat import UNIDENTIFIED_SPEAKER_CODES


def main() -> None:
    """Print the results of second-speaker detection, diarization, forced alignment and French ASR."""
    whisper = Whisper(ensure_converted_model(resolve_model(DEFAULT_ASR_MODEL)))
    with tempfile.TemporaryDirectory() as directory:
        dialogues = [*speech.load_meeting_clips(), speech.build_call_clips(Path(directory))[0]][: select_size(None, 1)]
        monologues = speech.load_monologue_clips()[: select_size(None, 1)]
        french_clips = _load_french_clips()[: select_size(None, 1)]
        _evaluate_second_speaker_detection(
            [clip.path for clip in monologues + french_clips], [clip.path for clip in dialogues]
        )
        _evaluate_diarization(whisper, dialogues)
        _evaluate_alignment(whisper, monologues, dialogues, french_clips)
        hypotheses = [recognize_recording(clip.path, whisper, "fr").words for clip in french_clips]
    print_measurement("French: word error rate", compute_word_error_rate(french_clips, hypotheses), "%")
    actual_counts, detected_counts = (
        [_count_french_fillers(words) for words in transcripts]
        for transcripts in ([clip.words for clip in french_clips], hypotheses)
    )
    print_measurement(
        f"French: correct fillers ({sum(detected_counts)} detected, {sum(actual_counts)} actual)",
        sum(map(min, actual_counts, detected_counts)),
        "",
    )


def _load_french_clips() -> list[Clip]:
    """Return the French clips, without SPPAS's markup. Of the two alternatives in `<a,b>`, the first is used."""
    clips = []
    for path in sorted(speech.AUDIO_DIRECTORY.glob("french/*.wav")):
        raw_text = " ".join(re.findall(r'text = "(.*)"', path.with_suffix(".TextGrid").read_text()))
        text = re.sub(r"<(\w+),\w+>", r"\1", raw_text).replace("' ", "'")
        clips.append(Clip(path, [Word(word, 0, 0) for word in re.findall(r"\w[\w'-]*", text)]))
    return clips


def _count_french_fillers(words: list[Word]) -> int:
    return sum(word.text in ("euh", "heu") for word in speech.normalize_words(words))


def _evaluate_second_speaker_detection(monologue_paths: list[Path], dialogue_paths: list[Path]) -> None:
    monologue_paths += sorted(speech.AUDIO_DIRECTORY.glob("harper-valley/*.wav"))[: select_size(None, 0)]
    for label, paths in (("one speaker", monologue_paths), ("two speakers", dialogue_paths)):
        print_measurement(
            f"second speaker detected, of {len(paths)} clips with {label}",
            sum(find_second_speaker_start(path) is not None for path in paths),
            "",
        )


def _evaluate_diarization(whisper: Whisper, clips: list[Clip]) -> None:
    correct_count = majority_count = word_count = 0
    for clip in clips:
        words = diarize_words(recognize_recording(clip.path, whisper, "en").words, clip.path)
        pairs = speech.find_matching_words(clip.words, words)
        agreement_count = sum(
            (reference.speaker == PARTICIPANT) == (hypothesis.speaker == UNIDENTIFIED_SPEAKER_CODES[0])
            for reference, hypothesis in pairs
        )
        participant_word_count = sum(reference.speaker == PARTICIPANT for reference, _ in pairs)
        correct_count += max(agreement_count, len(pairs) - agreement_count)
        majority_count += max(participant_word_count, len(pairs) - participant_word_count)
        word_count += len(pairs)
    print_measurement(
        f"diarization: speaker accuracy on {word_count} correct words", 100 * correct_count / word_count, "%"
    )
    print_measurement("diarization: majority-speaker baseline", 100 * majority_count / word_count, "%")


def _evaluate_alignment(
    whisper: Whisper, monologues: list[Clip], dialogues: list[Clip], french_clips: list[Clip]
) -> None:
    def align_clip(audio_clip: Clip, transcript_clip: Clip) -> Alignment:
        words = [word.text for word in sorted(transcript_clip.words, key=lambda word: word.start)]
        return align_recording(
            audio_clip.path, [Passage(words, 0, np.inf)], whisper, "fr" if audio_clip in french_clips else "en"
        )

    start = time.perf_counter()
    alignments = [align_clip(clip, clip) for clip in monologues]
    asr_start = time.perf_counter()
    for clip in monologues:
        recognize_recording(clip.path, whisper, "en")
    print_measurement(
        "alignment: speedup over ASR", (time.perf_counter() - asr_start) / (asr_start - start), "x", at_least=1
    )
    actual_pauses, detected_pauses = (
        [speech.find_pause_intervals(transcript.words) for transcript in transcripts]
        for transcripts in (monologues, alignments)
    )
    match_count = sum(map(speech.count_interval_matches, actual_pauses, detected_pauses))
    actual_count, detected_count = (sum(map(len, pauses)) for pauses in (actual_pauses, detected_pauses))
    print_measurement(
        f"alignment: pauses, F1 ({match_count} correct, {detected_count} detected, {actual_count} actual)",
        2 * match_count / (actual_count + detected_count),
        "",
        0.85,
    )
    matched_fits = [alignment.fit for alignment in alignments]
    matched_fits += [align_clip(clip, clip).fit for clip in dialogues + french_clips]
    mismatched_pairs = [pair for clips in (monologues + dialogues, french_clips) for pair in permutations(clips, 2)]
    mismatched_fits = [align_clip(*pair).fit for pair in mismatched_pairs[::2]]
    print_measurement(
        f"matched transcripts rejected, of {len(matched_fits)} (lowest fit {min(matched_fits):.2f})",
        sum(fit < MIN_MEAN_WORD_PROBABILITY for fit in matched_fits),
        "",
    )
    print_measurement(
        f"mismatched transcripts rejected, of {len(mismatched_fits)} (highest fit {max(mismatched_fits):.2f})",
        sum(fit < MIN_MEAN_WORD_PROBABILITY for fit in mismatched_fits),
        "",
    )
