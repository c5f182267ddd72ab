"""Pairing recordings with transcripts, including mocks of the releases that contain recordings."""

from pathlib import PurePosixPath

import pytest

from cookietheft.cli.inspection import format_inspection_text
from cookietheft.corpora.audio import validate_recordings
from cookietheft.corpora.layouts import apply_layout_defaults
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.pairing import pair_recordings
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from tests.support.factories import load_corpus, make_chat, make_sentence, write_files
from tests.support.recordings import make_tone, write_wav

ASR_OPTIONS = {"language": "en", "voices": "one"}


@pytest.fixture(scope="module")
def wav_bytes(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("audio") / "a.wav", make_tone(4)).read_bytes()


def pair_paths(*names, has_separate_root=False):
    """Return each transcript's recording, and the transcripts whose pairing is ambiguous."""
    paths = list(map(PurePosixPath, names))
    transcripts = [path for path in paths if path.suffix == ".cha"]
    pairs = pair_recordings(transcripts, [path for path in paths if path.suffix != ".cha"], has_separate_root)
    recordings = {str(transcript): str(copies[0]) for transcript, copies in pairs.recordings.items()}
    return recordings, list(map(str, pairs.ambiguous_pairs))


def test_pair_recordings_matches_by_stem_and_directory():
    assert pair_paths("AD/1.cha", "AD/01.mp3", "AD/1.wav", "HC/1.wav") == ({"AD/1.cha": "AD/1.wav"}, [])
    assert pair_paths("AD/1.cha", "HC/1.wav") == ({}, [])
    assert pair_paths("text/AD/1.cha", "text/HC/1.cha", "audio/cc/1.wav") == ({"text/HC/1.cha": "audio/cc/1.wav"}, [])
    assert pair_paths("P1/visit.cha", "P1/visit.wav", "P2/visit.wav") == ({"P1/visit.cha": "P1/visit.wav"}, [])
    assert pair_paths("Leeds/1.cha", "York/1.wav") == ({}, ["Leeds/1.cha"])
    assert pair_paths("AD/7.cha", "7.wav", has_separate_root=True) == ({"AD/7.cha": "7.wav"}, [])
    assert pair_paths("AD/7.cha", "HC/7.cha", "7.wav", has_separate_root=True) == ({}, ["AD/7.cha", "HC/7.cha"])


def test_adress_layout_counts_each_participant_once(tmp_path, wav_bytes):
    for index in range(16):
        group = "cd" if index % 2 else "cc"
        files = {f"transcription/{group}/S{index:03}.cha": make_chat(make_sentence(index))}
        files[f"Full_wave_enhanced_audio/{group}/S{index:03}.wav"] = wav_bytes
        write_files(tmp_path / "train", files | {f"Normalised_audio-chunks/{group}/S{index:03}-1-100.wav": wav_bytes})
    corpus = load_corpus(tmp_path, **ASR_OPTIONS)
    assert len(corpus.table) == corpus.table["group"].nunique() == 16
    assert (
        "16 have a transcript, which is read instead; 0 will be transcribed; 16 are not used"
        in format_inspection_text(corpus)
    )
    write_files(tmp_path, {"train/cc_meta_data.txt": "ID;age\n" + "".join(f"S{n:03};70\n" for n in range(0, 18, 2))})
    assert "1 rows of the release's tables have no transcript" in load_corpus(tmp_path, matched_only=True).notes


def test_pitt_layout_pairs_recordings_from_separate_tree(tmp_path, wav_bytes):
    for index in range(4):
        directory, group = [("Control", "Control"), ("Dementia", "ProbableAD")][index % 2]
        write_files(
            tmp_path, {f"Pitt/{directory}/cookie/00{index}-0.cha": make_chat(make_sentence(index), group, "Pitt")}
        )
        write_files(
            tmp_path, {f"media/{directory}/{task}/00{index}-0.mp3": wav_bytes for task in ("cookie", "fluency")}
        )
    for options in ({"audio": tmp_path / "media"}, ASR_OPTIONS):
        corpus = load_corpus(tmp_path / "Pitt" if "audio" in options else tmp_path, **options)
        assert [record.recording.parent.name for record in corpus.included_records] == ["cookie"] * 4
        assert len(corpus.manifest.unpaired_recordings) == 4


def load_and_validate_corpus(path, **options):
    spec = apply_layout_defaults(CorpusSpec(path=path, **options))
    validate_recordings(corpus := read_corpus(spec), spec)
    return corpus


def test_adresso_layout_applies_defaults(tmp_path, wav_bytes):
    turns = '"","speaker","begin","end"\n"1","INV",0,1000\n"2","PAR",1000,3500\n'
    for index, directory_template in enumerate(["train/{}/ad", "train/{}/cn"] * 2 + ["test-dist/{}"] * 2):
        name = f"adrso00{index}" if index < 4 else f"adrsdt{index}"
        write_files(
            tmp_path,
            {
                f"{directory_template.format('audio')}/{name}.wav": wav_bytes,
                f"{directory_template.format('segmentation')}/{name}.csv": turns,
            },
        )
    scores = "".join(f'"{n + 1}","adrso00{n}",{20 + n},"{"cn" if n % 2 else "ad"}"\n' for n in range(4))
    write_files(tmp_path, {"train/adresso-train-mmse-scores.csv": '"","adressfname","mmse","dx"\n' + scores})
    write_files(
        tmp_path,
        {"task1.csv": "ID,Dx\nadrsdt4,ProbableAD\nadrsdt5,Control\n", "task2.csv": "ID,MMSE\nadrsdt4,9\nadrsdt5,30\n"},
    )
    write_files(tmp_path, {"progression/train/audio/decline/adrsp001.wav": wav_bytes})
    table = load_and_validate_corpus(tmp_path, recogniser="openai/whisper-tiny").table.sort_values("mmse")
    assert table["mmse"].tolist() == [9, 20, 21, 22, 23, 30]
    assert table["label"].tolist() == [1, 1, 0, 1, 0, 0]
    assert table["partition"].tolist() == ["test", *["train"] * 4, "test"]


def test_taukadial_layout_reads_three_tasks_per_participant(tmp_path, wav_bytes):
    names = [(f"taukdial-00{person}-{picture}.wav", person) for person in range(4) for picture in (1, 2, 3)]
    label_rows = "".join(f"{name},70,F,28,{'MCI' if person % 2 else 'NC'}\n" for name, person in names)
    write_files(
        tmp_path / "train",
        {name: wav_bytes for name, _ in names} | {"groundtruth.csv": "tkdname,age,sex,mmse,dx\n" + label_rows},
    )
    corpus = load_and_validate_corpus(tmp_path, language="en")
    assert corpus.tasks == ["picture1", "picture2", "picture3"]
    assert aggregate_by_visit(corpus.table)["label"].tolist() == [0, 1, 0, 1]


def test_read_corpus_reports_unpaired_recordings_and_suspected_notes(tmp_path, wav_bytes):
    write_files(
        tmp_path,
        {"AD/a.txt": make_sentence(1), "HC/b.txt": make_sentence(2), "HC/c.wav": wav_bytes, "AD/d.wav": wav_bytes},
    )
    assert load_corpus(tmp_path).count_exclusions()[0] == {"a recording with no transcript": 2}
    write_files(tmp_path, {"AD/d.txt": "Patient was tired today"})
    with pytest.raises(UserError, match="d.txt: the file has 4 words for the 4 s of d.wav"):
        load_and_validate_corpus(tmp_path, **ASR_OPTIONS)


def test_corpus_table_resolves_ambiguous_pair(tmp_path, wav_bytes):
    write_files(
        tmp_path / "c", {"one/AD/a.txt": make_sentence(1), "two/AD/a.wav": wav_bytes, "one/HC/b.txt": make_sentence(2)}
    )
    with pytest.raises(UserError, match="may or may not be the transcript of two/AD/a.wav"):
        load_corpus(tmp_path / "c", speaker_id="file", **ASR_OPTIONS)
    write_files(
        tmp_path, {"t.csv": "file,recording,person,label\none/AD/a.txt,two/AD/a.wav,a,AD\none/HC/b.txt,,b,HC\n"}
    )
    corpus = load_corpus(tmp_path / "c", labels=tmp_path / "t.csv", **ASR_OPTIONS)
    assert [record.recording for record in corpus.included_records] == [PurePosixPath("two/AD/a.wav"), None]
    assert (len(corpus.table), corpus.exclusions) == (2, [])


def test_validate_recordings_rejects_plain_text_in_mostly_asr_corpus(tmp_path, wav_bytes):
    write_files(tmp_path, {f"{('HC', 'AD')[index % 2]}/{index}.wav": wav_bytes for index in range(4)})
    write_files(tmp_path, {"AD/1.txt": "Patient was tired today and had forgotten her glasses, so the test was short"})
    with pytest.raises(UserError, match="1.txt: the file has 14 words for the 4 s of 1.wav; if it is a note"):
        load_and_validate_corpus(tmp_path, **ASR_OPTIONS)


def test_same_name_recording_is_reported_and_must_match_duration(tmp_path, wav_bytes):
    write_files(tmp_path, {"AD/a.wav": wav_bytes, "HC/b.wav": wav_bytes, "HC/b.m4a": wav_bytes})
    assert "HC/b.m4a is treated as a copy of HC/b.wav" in load_and_validate_corpus(tmp_path, **ASR_OPTIONS).notes
    write_wav(tmp_path / "AD/long.wav", make_tone(9)).rename(tmp_path / "AD/a.m4a")
    with pytest.raises(UserError, match="a.wav: the recording has the same name as a.m4a but a different duration"):
        load_and_validate_corpus(tmp_path, **ASR_OPTIONS)


def test_short_note_beside_long_recording_is_rejected_unless_monologue(tmp_path):
    for name in ("AD/1", "HC/2"):
        write_wav(write_files(tmp_path, {f"{name}.txt": make_sentence(name, 25)}) / f"{name}.wav", make_tone(60))
    with pytest.raises(UserError, match="25 words for the 60 s"):
        load_and_validate_corpus(tmp_path, **ASR_OPTIONS)
    assert len(load_and_validate_corpus(tmp_path, monologue=True, **ASR_OPTIONS).table) == 2
