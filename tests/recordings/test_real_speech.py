"""Tests of forced alignment and second-speaker detection on real speech, and of parsing draft transcripts."""

import json
import shutil

import numpy as np
import pytest

from benchmarks.common import speech
from cookietheft.corpora.tasks import build_transcript_row
from cookietheft.errors import UserError
from cookietheft.features.hub import resolve_model
from cookietheft.recordings.chat_writer import format_chat
from cookietheft.recordings.diarization import find_second_speaker_start
from cookietheft.recordings.media import SAMPLE_RATE, AsrResult, Word
from cookietheft.recordings.transcription import align_transcripts, transcribe_recordings
from cookietheft.recordings.whisper import _merge_word_fragments
from cookietheft.transcripts.read import parse_transcript_text
from tests.support.factories import TESTS_DIRECTORY
from tests.support.recordings import TINY_SPEC

pytest.importorskip("faster_whisper")
ENGLISH_SPEC = TINY_SPEC.model_copy(update={"language": "en"})


def test_align_transcripts_times_words_and_rejects_mismatched_transcript(public_data, tmp_path):
    first, second = speech.load_monologue_clips()
    clip = speech.concatenate_clips([first, second, first], 60, tmp_path / "long.wav")
    matching, mismatched = (
        parse_transcript_text(" ".join(word.text for word in source_clip.words)) for source_clip in (clip, second)
    )
    manual_words = list(matching.utterances[0].words)
    alignment, failed_alignment = align_transcripts(
        [(clip.path, matching), (first.path, mismatched)], ENGLISH_SPEC, tmp_path / "cache"
    )
    assert sum(
        abs(word.start - reference_word.start) < 0.5 for word, reference_word in zip(alignment.words, clip.words)
    ) > 0.9 * len(manual_words)
    alignment.apply_to_transcript(matching, "long.wav")
    assert matching.utterances[0].words == manual_words
    assert matching.build_speech_row(times=True)["silences"] == pytest.approx(
        len(speech.find_pause_intervals(clip.words)), abs=2
    )
    with pytest.raises(UserError, match="does not match its recording, a.wav"):
        failed_alignment.apply_to_transcript(mismatched, "a.wav")


def test_draft_with_second_speaker_is_rejected_until_corrected(public_data):
    assert find_second_speaker_start(speech.load_monologue_clips()[0].path) is None
    (draft,) = transcribe_recordings([speech.load_meeting_clips()[2].path], ENGLISH_SPEC, None)
    with pytest.raises(UserError, match="has a second voice .* --voices confirmed"):
        build_transcript_row(parse_transcript_text(draft), None, True)
    corrected = "\n".join(line for line in draft.split("\n") if "second voice" not in line)
    assert build_transcript_row(parse_transcript_text(corrected), None, True)["words"] > 20


@pytest.mark.parametrize("speakers", [("SP1", "SP2"), ("SP1", "SP1")])
def test_two_speaker_draft_requires_participant_role(speakers):
    draft = format_chat(
        AsrResult([Word("Why?", 0, 1, speakers[1]), Word("So.", 2, 3, speakers[0])], "en", []), "a", "w"
    )
    with pytest.raises(UserError, match="change that speaker's role"):
        parse_transcript_text(draft).build_speech_row()
    assert parse_transcript_text(draft.replace("SP1 Unidentified", "SP1 Participant")).participant == "SP1"


@pytest.mark.parametrize("case", ["opposite-phase", "stream-changes"])
def test_transcribe_recordings_handles_unusual_audio(case):
    (draft,) = transcribe_recordings(
        list((TESTS_DIRECTORY / "cases/misread" / case / "audio").iterdir()), ENGLISH_SPEC, None
    )
    assert parse_transcript_text(draft).build_speech_row()["words"] >= 8


def test_transcribe_recordings_supports_distilled_model_with_incomplete_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config_path = (
        shutil.copytree(resolve_model(TINY_SPEC.recogniser).directory, tmp_path / "model") / "generation_config.json"
    )
    spec = ENGLISH_SPEC.model_copy(update={"recogniser": str(config_path.parent)})
    paths = list((TESTS_DIRECTORY / "cases/misread/opposite-phase/audio").iterdir())
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"alignment_heads": [[31, 0]]}))
    assert parse_transcript_text(next(transcribe_recordings(paths, spec, None))).build_speech_row()["words"] >= 8
    config_path.unlink()
    assert parse_transcript_text(next(transcribe_recordings(paths, spec, None))).build_speech_row()["words"] >= 8


def test_asr_words_are_tokenized_like_manual_words():
    fragments = [" C", "'est", " là", "-bas", ",", " qu", "’elle", " va", "."]
    words = _merge_word_fragments([Word(text, index / 10, (index + 1) / 10) for index, text in enumerate(fragments)])
    [utterance] = parse_transcript_text(format_chat(AsrResult(words, "fr", []), "a", "w")).utterances
    assert (
        utterance.words
        == parse_transcript_text("c'est là-bas, qu’elle va.").utterances[0].words
        == ["c'est", "là-bas", "qu'elle", "va"]
    )


def test_draft_preserves_warnings_and_speech_rate_of_split_line():
    words = [Word(text, index, index + 1) for index, text in enumerate("the boy falls down".split())]
    draft = format_chat(AsrResult(words, "en", ["is so noisy"]), "a", "w")
    assert parse_transcript_text(draft).warnings == ["the recording is so noisy"]
    assert (
        parse_transcript_text(draft.replace("boy ", "boy .\n*PAR:\t")).build_speech_row(times=True)["speech_rate"] == 60
    )


def test_build_speech_row_finds_silences_from_wor_tier():
    line = "*PAR:\tthe &-uh boy [/] boy falls .\n%wor:\tthe \x150_500\x15 boy \x151500_2000\x15 boy \x152000_2500\x15"
    row = parse_transcript_text(f"@Begin\n{line}\n\tfalls \x155500_6000\x15 .\n@End\n").build_speech_row(times=True)
    assert (row["silences"], row["silence_length"], row["speech_rate"]) == (1, 3, 50)
    assert row["participant"] == "the uh boy boy ... falls ."


def test_find_second_speaker_start_detects_speaker_after_long_silence(public_data, tmp_path):
    first, second = (
        speech.load_waveform(speech.AUDIO_DIRECTORY / "harper-valley/agent.wav"),
        speech.load_waveform(speech.load_monologue_clips()[0].path),
    )
    waveform = np.concatenate(
        [first[3 * SAMPLE_RATE : 10 * SAMPLE_RATE], np.zeros(12 * SAMPLE_RATE), second[: 12 * SAMPLE_RATE]]
    )
    assert find_second_speaker_start(speech.write_wav(tmp_path / "a.wav", waveform)) is not None


def test_parse_draft_rejects_par_line_that_conflicts_with_participant():
    draft = format_chat(AsrResult([Word("Why?", 0, 1, "SP1"), Word("So.", 2, 3, "SP2")], "en", []), "a", "w")
    edited_draft = draft.replace("SP2 Unidentified", "SP2 Participant").replace("@End", "*PAR:\tyes .\n@End")
    with pytest.raises(UserError, match="but its participant is SP2"):
        parse_transcript_text(edited_draft)
    assert parse_transcript_text(draft.replace("*SP2", "*PAR")).build_speech_row()["participant"] == "so ."
