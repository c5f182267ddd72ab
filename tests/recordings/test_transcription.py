"""Tests of transcription into CHAT. Most encode each word as a tone of its own pitch, so that all times are known."""

import shutil
import socket
import subprocess
import tracemalloc
from itertools import groupby, pairwise

import numpy as np
import pylangacq
import pytest
from safetensors.numpy import save_file

from cookietheft.errors import UserError
from cookietheft.features.hub import ModelSnapshot, resolve_model
from cookietheft.params import ASRSpec
from cookietheft.recordings import transcription, vad
from cookietheft.recordings.asr import recognize_recording, remove_repetition_loops
from cookietheft.recordings.chat_writer import format_chat
from cookietheft.recordings.media import FRAME_SAMPLES, AsrResult, Span, Word, compute_frame_decibels, iter_audio_blocks
from cookietheft.recordings.transcription import pin_asr_revision, transcribe_recordings
from cookietheft.recordings.whisper import DecodingResult, Whisper, ensure_converted_model
from cookietheft.transcripts.formats.chat import read_chat
from tests.support.recordings import SAMPLE_RATE, TINY_SPEC, VOICES_LEFT, VOICES_ONE, VOICES_TURNS, make_tone, write_wav

WORDS = ["The", "boy", "um,", "falls.", "What", "else?"]
STEP_SECONDS = 16 * FRAME_SAMPLES / SAMPLE_RATE  # 0.512 s


def synthesize_tones(script):
    """Return a waveform with one step of tone per word of `script`, and one step of silence per dash."""
    return np.concatenate(
        [make_tone(STEP_SECONDS, 0 if word == "-" else 500 * (1 + WORDS.index(word))) for word in script.split()]
    )


class FakeWhisper:
    """A fake ASR model that decodes tones. Like Whisper, it starts each word where the previous word ended."""

    probabilities = {"en": 0.9}

    def __init__(self):
        self.windows = []

    def compute_language_probabilities(self, waveform):
        return self.probabilities

    def decode(self, waveform, language):
        self.windows.append(len(waveform) / SAMPLE_RATE)
        spectra = abs(
            np.fft.rfft(waveform[: len(waveform) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES))
        )[:, 16:97:16]
        words, frame_count = [], 0
        for index, run in groupby(np.where(spectra.max(axis=1) > 1, spectra.argmax(axis=1), -1)):
            frame_count += (length := len(list(run)))
            if index >= 0 and length > 4:
                words.append(
                    Word(WORDS[index], words[-1].end if words else 0, frame_count * FRAME_SAMPLES / SAMPLE_RATE)
                )
        return DecodingResult(words)


@pytest.fixture
def fake_whisper(monkeypatch, tmp_path):
    fake_whisper = FakeWhisper()
    monkeypatch.setattr(
        vad, "iter_speech_probabilities", lambda blocks: (compute_frame_decibels(block) > -50 for block in blocks)
    )
    monkeypatch.setattr(transcription, "find_second_speaker_start", lambda path: None)
    monkeypatch.setattr(transcription, "Whisper", lambda directory: fake_whisper)
    monkeypatch.setattr(transcription, "ensure_converted_model", lambda model: None)
    directory = tmp_path / "private" / "my-whisper"
    monkeypatch.setattr(
        transcription, "_resolve_asr_model", lambda spec: ModelSnapshot(str(directory), spec.revision or "1", directory)
    )
    return fake_whisper


def get_utterance_lines(chat):
    return [line.replace("\x15", "|") for line in chat.splitlines() if line.startswith("*")]


def join_word_texts(result):
    return " ".join(word.text for word in result.words)


def test_transcribe_recordings_writes_valid_chat_with_pauses_and_times(tmp_path, fake_whisper):
    path = write_wav(tmp_path / "visit 1.wav", synthesize_tones("- - The boy - - - um, falls. - What else? -"))
    (chat,) = transcribe_recordings([path], VOICES_ONE, None)
    assert get_utterance_lines(chat) == [
        "*PAR:\tthe boy (1.5) &-um falls . |1024_4608|",
        "*PAR:\twhat else ? |5120_6144|",
    ]
    assert "@Transcriber:\tcookietheft recogniser my-whisper\n" in chat and "private" not in chat
    assert "@Languages:\teng\n" in chat and "@Media:\tvisit_1, audio\n" in chat
    assert len(pylangacq.CHAT.from_strs([chat], strict=True).utterances()) == 2
    assert [read_chat(chat).build_speech_row()[count] for count in ("words", "fillers", "pauses")] == [6, 1, 1]


def test_recognize_recording_preserves_times_across_windows(tmp_path, fake_whisper):
    script = "The boy - - - - " * 40 + "The boy falls. " * 30
    result = recognize_recording(write_wav(tmp_path / "a.wav", synthesize_tones(script)), fake_whisper, "en")
    start_times = [word.start for word in result.words if word.text == "The"]
    assert start_times[:41] == pytest.approx([6 * STEP_SECONDS * n for n in range(41)], abs=0.01)
    assert result.words[-1].end == pytest.approx(330 * STEP_SECONDS, abs=0.01)
    assert len(fake_whisper.windows) > 3 and max(fake_whisper.windows) <= 30


def test_transcribe_recordings_assigns_speakers_and_excludes_speech_outside_turns(tmp_path, fake_whisper):
    path = write_wav(tmp_path / "a.wav", synthesize_tones("What else? The boy falls. - - um, boy"))
    (tmp_path / "a.csv").write_text("speaker,begin,end\nINV,0,1024\nPAR,1024,2560\n")
    (chat,) = transcribe_recordings([path], VOICES_TURNS, None)
    assert get_utterance_lines(chat) == ["*INV:\twhat else ? |0_1024|", "*PAR:\tthe boy falls . |1024_2560|"]
    assert "1 s of speech outside its turns" in chat


@pytest.mark.parametrize("crosstalk_gain", [0, 0.2])
def test_transcribe_recordings_separates_channels_despite_crosstalk_and_overlap(tmp_path, fake_whisper, crosstalk_gain):
    left, right = synthesize_tones("- - - The boy um, falls. -"), synthesize_tones("What else? - - else? - - -")
    (chat,) = transcribe_recordings(
        [write_wav(tmp_path / "a.wav", left + crosstalk_gain * right, right + crosstalk_gain * left)], VOICES_LEFT, None
    )
    row = read_chat(chat).build_speech_row()
    assert (row["participant"], row["interviewer"]) == ("the boy um falls .", "what else . else .")


def test_transcribe_recordings_recomputes_only_changed_inputs(tmp_path, fake_whisper, monkeypatch):
    paths = [write_wav(tmp_path / f"{n}.wav", synthesize_tones("The boy falls." + " -" * n)) for n in range(3)]

    def count_decoded_windows(paths, spec=VOICES_ONE):
        fake_whisper.windows.clear()
        assert len(list(transcribe_recordings(paths, spec, tmp_path / "cache"))) == len(paths)
        return len(fake_whisper.windows)

    next(transcribe_recordings(paths, VOICES_ONE, tmp_path / "cache"))
    assert [
        count_decoded_windows(paths[:2]),
        count_decoded_windows(paths),
        count_decoded_windows([shutil.copy(paths[0], tmp_path / "renamed.wav")]),
    ] == [1, 1, 0]
    assert count_decoded_windows(paths, ASRSpec(voices="one", revision="2")) == 3
    for end, expected in ((1000, 1), (1000, 0), (1500, 1)):
        (tmp_path / "0.csv").write_text(f"speaker,begin,end\nPAR,0,{end}\n")
        assert count_decoded_windows(paths[:1], VOICES_TURNS) == expected
    for cache_path in transcription.get_cache_directory(paths[1], tmp_path / "cache").iterdir():
        cache_path.write_text("[[")
    assert count_decoded_windows(paths) == 1
    monkeypatch.setattr(transcription, "Whisper", None)
    assert list(transcribe_recordings(paths[:1], VOICES_ONE, tmp_path / "cache"))


def test_transcribe_recordings_validates_all_files_before_decoding(tmp_path, fake_whisper):
    (tmp_path / "b.wav").touch()
    with pytest.raises(UserError, match=r"b\.wav: the file is empty"):
        next(
            transcribe_recordings(
                [write_wav(tmp_path / "a.wav", synthesize_tones("boy")), tmp_path / "b.wav"], VOICES_ONE, None
            )
        )
    assert not fake_whisper.windows


def test_recognize_recording_keeps_low_confidence_speech_with_warning(tmp_path, fake_whisper, monkeypatch):
    probabilities = np.repeat([0.6] * 5 + [0.2] * 3, 16)
    monkeypatch.setattr(vad, "iter_speech_probabilities", lambda blocks: [probabilities])
    result = recognize_recording(
        write_wav(tmp_path / "a.wav", synthesize_tones("The boy um, falls. What else? The boy")), fake_whisper, "en"
    )
    assert len(result.words) == 8 and "so noisy" in result.warnings[0]


def test_recognize_recording_reports_uncertain_or_mismatched_language(tmp_path, fake_whisper):
    path = write_wav(tmp_path / "a.wav", synthesize_tones("boy"))
    fake_whisper.probabilities = {"de": 0.4, "nl": 0.4}
    with pytest.raises(UserError, match="specify --language"):
        recognize_recording(path, fake_whisper, None)
    fake_whisper.probabilities = {"de": 0.99}
    assert recognize_recording(path, fake_whisper, None).language == "de"
    assert "sounds like the language de" in recognize_recording(path, fake_whisper, "en").warnings[0]


@pytest.mark.parametrize("failure_mode", ["loop", "early end", "overflow"])
def test_recognize_recording_retries_failed_window(tmp_path, fake_whisper, failure_mode):
    class FailingWhisper(FakeWhisper):
        def decode(self, waveform, language):
            words = super().decode(waveform, language).words
            if len(words) < 8:
                return DecodingResult(words)
            loop_words = [Word("boy", words[3].end, words[3].end)] * 50 * (failure_mode == "loop")
            return DecodingResult(words[:4] + loop_words, failure_mode == "overflow")

    result = recognize_recording(
        write_wav(tmp_path / "a.wav", synthesize_tones("The boy um, falls. - - What else? The boy")),
        FailingWhisper(),
        "en",
    )
    assert (join_word_texts(result), result.warnings) == ("The boy um, falls. What else? The boy", [])


def test_remove_repetition_loops_keeps_natural_repetitions():
    repeated_words = [Word(text, 0.3 * n, 0.3 * n + 0.3) for n, text in enumerate(["the", "boy"] * 10)]
    assert remove_repetition_loops(repeated_words) == repeated_words
    assert [word.text for word in remove_repetition_loops(repeated_words, is_truncated=True)] == ["the", "boy", "xxx"]
    looped = repeated_words[:2] + [word._replace(start=1, end=1) for word in repeated_words] + [Word("falls", 1, 2)]
    assert [word.text for word in remove_repetition_loops(looped)] == ["the", "boy", "xxx", "falls"]


def test_format_chat_marks_fillers_by_language_and_strips_punctuation():
    def format_utterance(language, *words):
        result = AsrResult([Word(text, 70 * n, 70 * n + 1) for n, text in enumerate(words)], language, [])
        return get_utterance_lines(format_chat(result, "a", "b"))[0].split("\t")[1].split(" |")[0]

    assert format_utterance("pt", "Hum... um [menino]") == "&-hum um menino ."
    assert format_utterance("en", "I’m", "Mr.") == "I'm (1:09.0) mr ."
    assert format_utterance("zh", "呃，男孩？") == "&-呃 男 孩 ?"


def test_recognize_recording_memory_is_independent_of_duration(tmp_path, fake_whisper):
    def measure_peak_memory(repeats):
        path = write_wav(tmp_path / f"{repeats}.wav", np.tile(synthesize_tones("The boy" + " -" * 8), repeats))
        tracemalloc.start()
        assert len(recognize_recording(path, fake_whisper, "en", turns=[Span("PAR", 0, 9999)]).words) == 2 * repeats
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(120) < 1.3 * measure_peak_memory(40)  # the longer recording's audio alone is 39 MB


def test_whisper_transcribes_speech_and_pause_and_ignores_noise(tmp_path, monkeypatch):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    text = '<speak>The mother is washing the dishes <break time="1500ms"/> and the water is running.</speak>'
    subprocess.run(["espeak-ng", "-m", "-v", "en-us", "-s", "140", "-w", tmp_path / "a.wav", text], check=True)
    noise = write_wav(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 10 * SAMPLE_RATE))
    spec = pin_asr_revision(TINY_SPEC)
    assert len(spec.revision) == 40
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: attempts.append(address) or [])
    speech_chat, noise_chat = transcribe_recordings([tmp_path / "a.wav", noise], spec, None)
    first, *_ = utterances = read_chat(speech_chat).utterances
    assert "washing" in first.words and utterances[-1].words[0] == "and" and "@Languages:\teng" in speech_chat
    assert (get_utterance_lines(noise_chat), attempts) == ([], [])
    words = recognize_recording(
        tmp_path / "a.wav", Whisper(ensure_converted_model(resolve_model(spec.recogniser))), "en"
    ).words
    gaps = {b.text.lower(): b.start - a.end for a, b in pairwise(words) if b.start - a.end > 0.5}
    assert gaps == {"and": pytest.approx(1.5, abs=0.3)}


def test_detect_voice_activity_finds_quiet_speaker_after_loud_speaker(public_data, tmp_path):
    loud, faint = (
        np.concatenate(list(iter_audio_blocks(public_data / f"audio/mfa/{name}_corpus.wav")), axis=1)[0]
        for name in ("acoustic", "cold")
    )
    activity = vad.detect_voice_activity(
        vad.Track(write_wav(tmp_path / "a.wav", np.concatenate([loud, faint / 5])), [0])
    )
    assert activity.speech_mask[len(loud) // FRAME_SAMPLES :].mean() > 0.6  # words fill three quarters of it


def test_pin_asr_revision_rejects_non_whisper_model_and_unknown_language(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    save_file({"weight": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="not a Whisper model"):
        pin_asr_revision(ASRSpec(recogniser=str(tmp_path), voices="one"))
    with pytest.raises(UserError, match="does not support the language"):
        pin_asr_revision(TINY_SPEC.model_copy(update={"language": "klingon"}))
    assert pin_asr_revision(TINY_SPEC.model_copy(update={"language": "tur"})).revision
