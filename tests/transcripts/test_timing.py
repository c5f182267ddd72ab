"""Tests of speech rates, silences and answer delays against values computed by hand."""

import json
import pickle
from itertools import pairwise
from math import nan

import numpy as np
import pytest
from praatio import textgrid

from cookietheft.estimators.inputs import build_input_table
from cookietheft.features.measures import TIMING_MEASURE_COLUMNS, MeasureSet, compute_measures
from cookietheft.methods.base import Dataset, compute_validated_scores
from cookietheft.methods.registry import load_method
from cookietheft.schema import TIMING_COLUMNS
from cookietheft.transcripts.read import parse_transcript_text, read_transcript
from tests.support.transcripts import make_textgrid

TURNS = [
    ("INV", "What now", 0, 1),
    ("PAR", "A boy falls", 3, 5),
    ("PAR", "She dries a plate", 6, 8),
    ("PAR", "Water runs", 8.25, 9),
    ("INV", "More", 10, 11),
    ("PAR", "That is all", 12, 14),
]
# 12 words in turns of 6 s and 2 s, with one silence of 1 s, and answers after 2 s and 1 s.
EXPECTED_TIMING = [12 / 8 * 60, 12 / 7 * 60, 1, 1, 1 / 8, 1.5]
MISSING_TIMING = [nan] * 6


def make_timed_chat(turns):
    time_bullets = [
        "" if start is None else f"\x15{round(start * 1000)}_{round(end * 1000)}\x15" for _, _, start, end in turns
    ]
    return "".join(f"*{speaker}:\t{text} . {bullet}\n" for (speaker, text, _, _), bullet in zip(turns, time_bullets))


def make_srt(turns):
    cues = (
        f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{speaker}: {text}\n\n"
        for number, (speaker, text, start, end) in enumerate(turns, 1)
    )
    return "".join(cues).replace("\n: ", "\n")


def make_eaf(turns):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="{seconds}" TIME_VALUE="{int(seconds * 1000)}"/>'
        for turn in turns
        for seconds in turn[2:]
    )
    span = '<ALIGNABLE_ANNOTATION ANNOTATION_ID="{1}" TIME_SLOT_REF1="{1}" TIME_SLOT_REF2="{2}">'
    span += "<ANNOTATION_VALUE>{0}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION>"
    tiers = {
        speaker: "".join(span.format(*turn[1:]) for turn in turns if turn[0] == speaker) for speaker in ("INV", "PAR")
    }
    body = "".join(f'<TIER TIER_ID="{speaker}">{spans}</TIER>' for speaker, spans in tiers.items())
    return f"<ANNOTATION_DOCUMENT>{slots}{body}</ANNOTATION_DOCUMENT>"


def assert_timing(text, expected, expected_text=None, gems=None):
    """Assert the timing columns of the transcript `text`, and its participant text if `expected_text` is set."""
    transcript = pickle.loads(pickle.dumps(parse_transcript_text(text)))
    untimed_row = transcript.build_speech_row(gems, times=False)
    row = transcript.build_speech_row(gems, times=True)
    np.testing.assert_allclose([row[name] for name in TIMING_COLUMNS], expected)
    assert row["timed"] is (expected is not MISSING_TIMING)
    assert (row["words"], row["pauses"]) == (untimed_row["words"], row["participant"].count("..."))
    assert expected_text in (None, row["participant"])
    assert transcript.build_speech_row(gems, times=False) == untimed_row


FORMATS = {
    "CHAT": make_timed_chat(TURNS),
    "SRT": make_srt(TURNS),
    "WebVTT": "WEBVTT\n\n" + make_srt(TURNS),
    "JSON": json.dumps(
        [{"speaker": speaker, "text": text, "start": start, "end": end} for speaker, text, start, end in TURNS]
    ),
    "table": "speaker,text,start,end\n" + "".join(",".join(map(str, turn)) + "\n" for turn in TURNS),
    "TextGrid": make_textgrid(
        **{
            name: [(start, end, text) for speaker, text, start, end in TURNS if speaker == name]
            for name in ("INV", "PAR")
        }
    ),
    "ELAN": make_eaf(TURNS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_timing_is_equal_across_formats(name):
    assert_timing(FORMATS[name], EXPECTED_TIMING, "A boy falls . ... She dries a plate . Water runs . That is all .")
    row = parse_transcript_text(FORMATS[name]).build_speech_row(times=False)
    assert (row["pauses"], row["timed"]) == (0, False)
    assert np.isnan([row[column] for column in TIMING_COLUMNS]).all()


def test_timing_counts_chinese_characters():
    rows = ["0\t1\t<A>\t说吧", "1\t4\t<B>\t男孩在偷", "4\t5\tsil\t", "5\t7\t<B>\t饼干"]
    text = "no\tstart_time\tend_time\tspeaker\tvalue\n" + "".join(f"1\t{row}\n" for row in rows)
    assert_timing(text, [60, 72, 1, 1, 1 / 6, 0], "男孩在偷 . ... 饼干 .")


def test_timing_handles_sentences_that_share_or_span_cues():
    cues = [("", "A boy falls. She dries", 0, 4), ("", "a plate. Yes.", 6, 8)]
    assert_timing(make_srt(cues), [60, 80, 1, 2, 1 / 4, nan], "A boy falls . She dries ... a plate . Yes .")


WORDS = [("A", 1, 1.8), ("boy", 2.3, 3), ("falls.", 3, 4), ("Um,", 5.5, 6), ("yes.", 6.25, 7)]
EXPECTED_WORD_TIMING = [50, 75, 2, 1, 1 / 3, nan]


def test_timing_uses_whisper_word_times():
    words = [{"word": f" {word}", "start": start, "end": end} for word, start, end in WORDS]
    text = json.dumps([{"text": "[Music] A boy falls. Um, yes.", "start": 0, "end": 30, "words": words}])
    assert_timing(text, EXPECTED_WORD_TIMING, "A ... boy falls . ... Um yes .")
    assert parse_transcript_text(text).header["recogniser"] == "Whisper"


def test_timing_ignores_gap_at_unaligned_word():
    words = [{"word": "has", "start": 0, "end": 1}, {"word": "3"}, {"word": "cups", "start": 2, "end": 3}]
    assert_timing(json.dumps([{"text": "has 3 cups", "start": 0, "end": 3, "words": words}]), [60, 60, 0, nan, 0, nan])


def test_timing_uses_word_tier_with_or_without_utterance_tier():
    words = {"PAR - words": [(start, end, word.strip(".,")) for word, start, end in WORDS]}
    assert_timing(make_textgrid(**words), EXPECTED_WORD_TIMING, "A ... boy falls . ... Um yes .")
    assert_timing(
        make_textgrid(PAR=[(1, 7, "A boy falls, um yes")], **words),
        EXPECTED_WORD_TIMING,
        "A ... boy falls ... um yes .",
    )


def test_timing_measures_gaps_between_inline_bullets():
    text = "*PAR:\ta boy \x150_1000\x15 falls . \x152000_3000\x15\n*PAR:\tyes . \x153250_4000\x15"
    assert_timing(text, [60, 80, 1, 1, 1 / 4, nan], "a boy ... falls . yes .")


def test_timing_uses_timed_pauses_of_asr_draft():
    text = "@Transcriber:\tcookietheft recogniser a/b\n" + make_timed_chat(
        [("PAR", "&-uh a (1.2) boy (0.3) falls", 0, 4.8)]
    )
    assert_timing(text, [50, 4 / 3.6 * 60, 1, 1.2, 1 / 4, nan], "uh a ... boy ... falls .")
    assert parse_transcript_text(text).header == {"recogniser": "a/b"}
    assert_timing(text.replace("(1.2)", "").replace("(0.3)", ""), [50, 50, 0, nan, 0, nan])
    assert parse_transcript_text("@Transcriber:\tAna\n*PAR:\ta .").header == {"other": {"Transcriber": "Ana"}}


@pytest.mark.parametrize(
    ("first", "second"), [("a boy (.)", "falls"), ("a boy", "(..) falls"), ("a boy", "(1.0) falls")]
)
def test_timing_counts_marked_silence_once(first, second):
    text = make_timed_chat([("PAR", first, 0, 1), ("PAR", second, 2, 3)])
    assert_timing(
        text, [60, 90, 1, 1, 1 / 3, nan], parse_transcript_text(text).build_speech_row(times=False)["participant"]
    )


def test_timing_uses_annotated_pauses_without_timestamps():
    text = "Oth: What now?\nPat: (2 seconds) A boy (3 seconds) falls ... down (1,5 s) there.\n"
    assert_timing(text, [nan, nan, 2, 2.25, nan, 2])
    assert_timing("@Begin\n*PAR:\ta (1:05.5) boy .", [nan, nan, 1, 65.5, nan, nan])


def test_timing_excludes_annotated_delay_from_speaking_time():
    assert_timing(make_timed_chat([("INV", "now", 0, 1), ("PAR", "(2.0) a boy", 1, 5)]), [60, 60, 0, nan, 0, 2])


def test_timing_has_only_speech_rate_for_contiguous_cues():
    assert_timing(
        make_timed_chat([("INV", "now", 0, 1), ("PAR", "a boy", 1, 3), ("PAR", "falls", 3.04, 4)]),
        [60, *MISSING_TIMING[1:]],
    )


def test_timing_handles_overlapping_speech():
    backchannel_turns = [("PAR", "a boy falls", 0, 3), ("INV", "mhm", 1, 2), ("PAR", "he is down", 4, 6)]
    assert_timing(make_timed_chat(backchannel_turns), [60, 72, 1, 1, 1 / 6, nan])
    early_answer_turns = [("INV", "now", 0, 2), ("PAR", "a boy", 1, 3), ("INV", "and so", 4, 8), ("PAR", "mhm", 5, 6)]
    assert_timing(make_timed_chat([*early_answer_turns, ("PAR", "no", 11, 12)]), [60, 60, 0, nan, 0, 1.5])


def test_timing_ignores_gap_filled_by_other_speaker():
    tiers = {"PAR - words": [(0, 1, "a"), (1.75, 2, "boy")], "INV - words": [(1.1, 1.5, "mhm")]}
    assert_timing(make_textgrid(**tiers), [60, 60, 0, nan, 0, nan], "a boy .")


@pytest.mark.parametrize("invalid_span", [(None, None), (0, 1), (21, 20)])
def test_timing_ignores_gaps_at_invalid_timestamps(invalid_span):
    five_words = "a b c d e"
    turns = [
        ("PAR", five_words, 2, 6),
        ("PAR", five_words, 8, 12),
        ("PAR", "so", *invalid_span),
        ("PAR", five_words, 30, 35),
    ]
    assert_timing(make_timed_chat(turns), [60, 15 / 13 * 60, 1, 2, 2 / 15, nan])
    assert_timing(make_timed_chat([*turns, ("PAR", "so", *invalid_span)]), MISSING_TIMING)


def test_timing_is_missing_for_start_only_times_and_shared_cues():
    assert_timing("[00:01] INV: What now?\n[00:05] PAR: A boy.\n[00:09] PAR: He falls.", MISSING_TIMING)
    assert_timing(
        make_srt([("INV", "What now?\nPAR: A boy.", 0, 4), ("INV", "And?\nPAR: He falls.", 5, 9)]), MISSING_TIMING
    )


def test_timing_ignores_gap_spanning_another_task():
    parts = [
        ("Cookie", "a boy", 0, 2),
        ("Cat", "a cat", 3, 50),
        ("Cookie", "he falls", 60, 62),
        ("Cookie", "so", 63, 64),
    ]
    text = "".join(f"@G:\t{gem}\n" + make_timed_chat([("PAR", *rest)]) for gem, *rest in parts)
    assert_timing(text, [50, 60, 1, 1, 1 / 6, nan], "a boy . he falls . ... so .", {"Cookie"})


@pytest.mark.parametrize("name", ["acoustic_corpus", "cold_corpus"])
def test_timing_matches_word_times_of_real_textgrids(public_data, name):
    path = public_data / f"audio/mfa/{name}.TextGrid"
    tier = next(tier for tier in textgrid.openTextgrid(path, False).tiers if "word" in tier.name)
    words = [word for word in tier.entries if word.label not in ("sil", "sp")]
    gaps = [
        following.start - previous.end
        for previous, following in pairwise(words)
        if following.start - previous.end >= 0.5
    ]
    row = read_transcript(path).build_speech_row(times=True)
    assert row["silences"] == row["pauses"] == len(gaps) > 0
    assert row["silence_length"] == pytest.approx(np.mean(gaps))
    assert row["speech_rate"] == pytest.approx(60 * row["words"] / (words[-1].end - words[0].start))


@pytest.mark.filterwarnings("error")
def test_compute_measures_includes_timing_only_with_timestamps():
    rows = build_input_table([FORMATS["CHAT"], "A boy falls."], "en")
    values = compute_measures(rows)
    np.testing.assert_allclose(
        values[list(TIMING_MEASURE_COLUMNS)], [[90, 720 / 7, 100 / 12, 1, 12.5, 1.5], MISSING_TIMING]
    )
    assert (
        MeasureSet.from_table(rows, values)
        .compute_values(rows[1:].drop(columns=list(TIMING_COLUMNS)))[list(TIMING_MEASURE_COLUMNS)]
        .isna()
        .all(axis=None)
    )
    assert not set(TIMING_MEASURE_COLUMNS) & {
        *MeasureSet.from_table(rows[1:], values[1:]).names,
        *compute_measures(rows[1:]),
    }


@pytest.mark.filterwarnings("error")
def test_ensemble_separates_classes_by_speech_rate():
    texts = [make_timed_chat([("PAR", "a boy falls", 0, 1 + n % 2 + n / 100)]) for n in range(24)]
    rows = build_input_table(build_input_table([*texts, "a boy falls"], "en"), "en")
    data = Dataset(rows.assign(label=np.arange(25) % 2, group=range(25), speaker=range(25)))
    method = load_method("ensemble", {"views": "measures"})
    scores = compute_validated_scores(method, method.fit(data.take(np.arange(20))), data.take(np.arange(20, 25)))
    assert scores[[0, 2]].max() < scores[4] < scores[[1, 3]].min()
