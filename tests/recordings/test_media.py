"""Tests of reading and validating recordings and turn files."""

import wave

import numpy as np
import pytest

from cookietheft.errors import UserError
from cookietheft.params import ASRSpec
from cookietheft.recordings import media
from cookietheft.recordings.media import Span
from cookietheft.recordings.speaker_turns import read_turns
from cookietheft.recordings.transcription import find_recording_errors
from tests.support.recordings import SAMPLE_RATE, VOICES_LEFT, VOICES_ONE, VOICES_TURNS, make_tone, write_wav

av = pytest.importorskip("av")


def encode_media(path, codec, seconds=4, has_video=False):
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if has_video else None
        audio = container.add_stream(codec, rate=48_000, layout="mono") if codec else None
        if video:
            container.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode(None)])
        if audio:
            frame = av.AudioFrame.from_ndarray(make_tone(seconds, rate=48_000)[None].astype("f4"), "flt", "mono")
            frame.sample_rate = 48_000
            container.mux([*audio.encode(frame), *audio.encode(None)])
    return path


@pytest.mark.parametrize(
    "name, codec",
    [("a.wav", "pcm_s24le"), ("a:b é.mp3", "mp3"), ("a.m4a", "aac"), ("a.flac", "flac"), ("a.mp4", "aac")],
)
def test_media_decodes_same_audio_from_each_format(tmp_path, name, codec):
    path = encode_media(tmp_path / name, codec, has_video=name == "a.mp4")
    assert media.probe_media(path) == (pytest.approx(4, abs=0.1), 1, 48_000, codec, ())
    (waveform,) = np.concatenate(list(media.iter_audio_blocks(path)), axis=1)
    assert abs(np.fft.rfft(waveform[SAMPLE_RATE : 2 * SAMPLE_RATE])).argmax() == 440
    assert media.measure_recording_conditions(path).recording_loudness == pytest.approx(
        10 * np.log10(0.1**2 / 2), abs=1
    )


def test_measure_recording_conditions_reports_noise_floor(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.001, 4 * SAMPLE_RATE)
    actual = media.measure_recording_conditions(
        write_wav(tmp_path / "a.wav", noise + np.pad(make_tone(3), (0, SAMPLE_RATE)))
    )
    assert actual.recording_noise == pytest.approx(-60, abs=1)


def test_find_recording_errors_reports_each_invalid_file(tmp_path):
    valid_path = write_wav(tmp_path / "good.wav", make_tone(4))
    contents = {
        "empty.wav": b"",
        "prose.mp3": b"not a recording " * 100,
        "playlist.mp3": b"ffconcat version 1.0\nfile good.wav\n",
        "cut.wav": valid_path.read_bytes()[:50_000],
        "cut.flac": (flac := encode_media(tmp_path / "a.flac", "flac").read_bytes())[: len(flac) // 2],
        "cut.m4a": encode_media(tmp_path / "a.m4a", "aac").read_bytes()[:5000],
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    encode_media(tmp_path / "mute.mp4", None, has_video=True)
    write_wav(tmp_path / "header.wav", make_tone(0))
    expected = dict.fromkeys(contents, "the file is damaged")
    expected |= {"empty.wav": "the file is empty", "absent.wav": "the file is missing"}
    expected |= {"mute.mp4": "the file has no audio track", "header.wav": "the file contains no audio samples"}
    actual = find_recording_errors([valid_path, *(tmp_path / name for name in expected)], VOICES_ONE)
    assert {path.name: text[: len(expected[path.name])] for path, text in actual.items()} == expected


def test_media_reports_duration_limit_and_missing_audio_extra(tmp_path, monkeypatch):
    with wave.open(str(path := tmp_path / "long.wav"), "wb") as file:
        file.setparams((1, 2, 10, 0, "NONE", ""))
        file.writeframes(bytes(2 * 10 * (3 * 3600 + 5)))
    with pytest.raises(UserError, match="limit of 3 hours"):
        media.probe_media(path)
    monkeypatch.setattr(media, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install '\.\[audio\]'"):
        find_recording_errors([path], VOICES_ONE)


@pytest.mark.parametrize("values", [{}, {"voices": "auto"}, {"voices": 0}])
def test_asr_spec_requires_valid_voices(values):
    with pytest.raises(UserError, match="audio.voices"):
        ASRSpec.parse(values, "audio")


RTTM = "SPEAKER a 1 0.0 1.5 <NA> <NA> {} <NA> <NA>\nSPEAKER a 1 2.0 1.25 <NA> <NA> {} <NA> <NA>\n"


@pytest.mark.parametrize(
    "name, data, participant",
    [
        ("a.rttm", RTTM.format("SPEAKER_00", "SPEAKER_01").encode(), "speaker_01"),
        ("a.RTTM", RTTM.format("doctor", "Ana").encode(), None),
        ("a.csv", b'"","speaker","begin","end"\n"1","INV",0,1500\n"2","PAR",2000,3250\n', None),
        (
            "a.csv",
            "Visit 1;;\r\nSpeaker;Start (s);End (s)\r\nINV;0;1,5\r\nPAR;2;3,25\r\n;;\r\n".encode("utf-8-sig"),
            None,
        ),
        ("a.csv", "Speaker;Start (s);End (s)\r\nINV;0;1,5\r\nPAR;2;3,25\r\n;;\r\n".encode("utf-8-sig"), None),
        ("a.tsv", "end\tbegin\tspeaker\n3250\t2000\tpatient\n1500\t0\tA\n".encode("utf-16"), None),
    ],
)
def test_read_turns_supports_each_format_and_encoding(tmp_path, name, data, participant):
    (tmp_path / name).write_bytes(data)
    turns = read_turns(write_wav(tmp_path / "a.wav", make_tone(4)), ASRSpec(voices="turns", participant=participant))
    assert turns == [Span("INV", 0, 1.5), Span("PAR", 2, 3.25)]


@pytest.mark.parametrize(
    "name, text, expected_message",
    [
        ("b.rttm", RTTM, "has no turn file"),
        ("a.rttm", RTTM.format("SPEAKER_00", "SPEAKER_01"), "specify --participant"),
        ("a.rttm", RTTM.format("SPEAKER_00", "SPEAKER_00"), "specify --participant"),
        ("a.rttm", RTTM.format("INV", "PAR").replace(" a ", " b ", 1), "several recordings"),
        ("a.csv", "speaker,begin,end\n", "lists no turns"),
        ("a.csv", "who,from,to\nPAR,0,1\n", "speaker, begin and end"),
        ("a.csv", "speaker,begin,end\nPAR,0:01,0:02\n", "not a number"),
        ("a.csv", "speaker,begin,end\nPAR,900,100\n", "ends before it begins"),
        ("a.csv", "speaker,begin,end\nPAR,0,60000\n", "end at 60 s, but the recording is 4 s long"),
        ("a.csv", "speaker,begin,end\nPAR,0,60\n", "belong together"),
    ],
)
def test_find_recording_errors_rejects_invalid_turn_file(tmp_path, name, text, expected_message):
    (tmp_path / name).write_text(text)
    assert (
        expected_message
        in find_recording_errors([path := write_wav(tmp_path / "a.wav", make_tone(4))], VOICES_TURNS)[path]
    )


def test_find_recording_errors_requires_separated_channels(tmp_path):
    first, second = np.pad(make_tone(2), (0, 2 * SAMPLE_RATE)), np.pad(make_tone(2, 600), (2 * SAMPLE_RATE, 0))
    both = first + second
    channels_by_name = {
        "apart": (first + second / 5, second + first / 5),
        "mono": (both,),
        "copied": (both, both / 4),
        "side by side": (both, np.roll(both, 8)),
    }
    actual = find_recording_errors(
        [write_wav(tmp_path / f"{name}.wav", *channels) for name, channels in channels_by_name.items()], VOICES_LEFT
    )
    assert [path.stem for path in actual] == ["mono", "copied", "side by side"]
    assert find_recording_errors([tmp_path / "apart.wav"], ASRSpec(voices="3"))


def remux_with_delay(path, codec, delay_start, delay=2):
    """Write 4 s of tone whose packets from `delay_start` seconds on are delayed by `delay`. An MP4 also has video."""
    source = encode_media(path.with_stem("source"), codec, has_video=path.suffix == ".mp4")
    with av.open(str(source)) as source_container, av.open(str(path), "w") as output_container:
        streams = {
            stream.index: output_container.add_stream_from_template(stream) for stream in source_container.streams
        }
        for packet in source_container.demux():
            if packet.pts is not None:
                if packet.stream.type == "audio" and packet.pts * packet.time_base >= delay_start:
                    packet.pts = packet.dts = packet.pts + round(delay / packet.time_base)
                packet.stream = streams[packet.stream.index]
                output_container.mux(packet)
    return path


def compute_loud_second_flags(path):
    levels = media.compute_frame_decibels(
        np.concatenate([media.downmix_to_mono(block) for block in media.iter_audio_blocks(path)])
    )
    return [
        bool(levels[round(time / media.FRAME_SECONDS)] > -40)
        for time in np.arange(0.5, len(levels) * media.FRAME_SECONDS)
    ]


@pytest.mark.parametrize(
    "name, codec, delay_start",
    [("a.mp4", "aac", -1), ("a.webm", "libopus", 2), ("a.m4a", "aac", 2), ("a.ogg", "libopus", 2)],
)
def test_iter_audio_blocks_preserves_timestamp_gaps(tmp_path, name, codec, delay_start):
    expected = [False, False] + [True] * 4 if delay_start < 0 else [True, True, False, False, True, True]
    assert compute_loud_second_flags(remux_with_delay(tmp_path / name, codec, delay_start)) == expected


def test_probe_media_accepts_playable_mp3_with_defects(tmp_path):
    mp3_bytes = encode_media(tmp_path / "a.mp3", "mp3").read_bytes()
    contents = {
        "padded": mp3_bytes + bytes(3000),
        "joined": mp3_bytes * 2,
        "flawed": mp3_bytes[:9000] + b"\xff" * 300 + mp3_bytes[9300:],
    }
    for name, data in contents.items():
        (tmp_path / f"{name}.mp3").write_bytes(data)
        assert media.probe_media(tmp_path / f"{name}.mp3").seconds == pytest.approx(
            8 if name == "joined" else 4, abs=0.3
        )


def test_downmix_to_mono_does_not_cancel_opposite_phase(tmp_path):
    assert all(compute_loud_second_flags(write_wav(tmp_path / "a.wav", make_tone(2), -make_tone(2))))


def test_probe_media_warns_about_second_audio_track(tmp_path):
    with av.open(str(path := tmp_path / "a.m4a"), "w") as container:
        for stream in [container.add_stream("aac", rate=SAMPLE_RATE, layout="mono") for _ in range(2)]:
            frame = av.AudioFrame.from_ndarray(make_tone(1)[None].astype("f4"), "flt", "mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux([*stream.encode(frame), *stream.encode(None)])
    assert "more than one sound track" in media.probe_media(path).warnings[0]


def test_read_turns_reads_chat_time_bullets(tmp_path):
    (tmp_path / "a.cha").write_text("@Begin\n*INV:\tgo on . \x150_1500\x15\n*PAR:\ta boy . \x152000_3250\x15\n")
    assert read_turns(write_wav(tmp_path / "a.wav", make_tone(4)), VOICES_TURNS) == [
        Span("INV", 0, 1.5),
        Span("PAR", 2, 3.25),
    ]
