"""A study from synthetic recordings, whose classes differ only in their pauses."""

import csv
import shutil

import pandas as pd
import pytest

from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from tests.support.factories import load_corpus, make_chat, make_sentence, write_files
from tests.support.studies import Study, run_command
from tests.support.synthetic_audio import synthesize_recording, write_recordings

pytestmark = pytest.mark.xdist_group("recordings")
SUBJECTS = "boy girl mother father sister brother doctor teacher farmer driver baby".split()
OBJECTS = "cookies water dishes apples flowers books money paper bread coffee music".split()
ASR_OPTIONS = "--language", "en", "--voices", "one", "--recogniser", "openai/whisper-tiny"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    root = tmp_path_factory.mktemp("recordings")
    options = "--corpus", write_recordings(root / "c", 12, 4), *ASR_OPTIONS, "--methods", "ensemble"
    study = Study.create(root / "study", None, *options)

    def select_measures_view(params):
        params["methods"]["ensemble"]["views"] = "measures"
        params["runs"] = {"text": {"c-ensemble": {"corpus": "c", "method": "ensemble"}}}
        del params["features"]

    study.edit_params(select_measures_view)
    study("cookietheft", "run")
    return study


def get_cache_mtimes(study):
    return {path: path.stat().st_mtime_ns for path in (study.root / "data/scratch/recordings").rglob("*.json")}


def test_run_detects_class_difference_in_pauses(study):
    assert study.summary["c"]["ensemble"]["auc"] > 0.8
    assert "recording" in study.summary["c"]
    pauses = pd.read_parquet(study.root / "data/transcripts/c.parquet").groupby("label")["pauses"].mean()
    assert pauses[1] > 1.5 * pauses[0]


def test_predict_transcribes_recording_and_requires_mix_for_manual_transcript(study, tmp_path):
    synthesize_recording(tmp_path / "new.wav", "AD", 1, 4)
    manual_text = pd.read_parquet(study.root / "data/transcripts/c.parquet")["participant"][0]
    write_files(tmp_path, {"manual.txt": manual_text})

    def run_predict(*arguments):
        output = study("cookietheft", "predict", "data/models/c", *arguments).splitlines()
        header_index = next(index for index, line in enumerate(output) if line.startswith("file,"))
        return list(csv.DictReader(output[header_index:-1]))

    recording_row, manual_row = run_predict(tmp_path / "new.wav", tmp_path / "manual.txt")
    assert recording_row["label"] == "case" and not manual_row["label"] and "--mix" in manual_row["note"]
    assert run_predict(tmp_path / "manual.txt", "--mix")[0]["label"]


def test_run_transcribes_only_new_recording_and_keeps_correction(study):
    corpus, old_mtimes = study.root.parent / "c", get_cache_mtimes(study)
    synthesize_recording(corpus / "AD/50.wav", "AD", 50, 4)
    transcribe_command = "cookietheft", "transcribe", corpus / "HC/0.wav", *ASR_OPTIONS, "--out", corpus / "HC"
    run_command(*transcribe_command)
    corrected_path = corpus / "HC/0.cha"
    corrected_path.write_text(corrected_path.read_text().replace("*PAR:\t", "*PAR:\tcorrected ", 1))
    assert "Kept the existing file" in run_command(*transcribe_command)
    study("cookietheft", "run", "parse")
    assert len(get_cache_mtimes(study).items() - old_mtimes.items()) == 1
    table = pd.read_parquet(study.root / "data/transcripts/c.parquet").set_index("id")
    assert len(table) == 13 and table.loc["HC/0.cha", "participant"].startswith("corrected")


def test_forget_deletes_asr_transcripts(study):
    assert "AD/1.wav" in study("cookietheft", "forget", "1.wav")
    assert not get_cache_mtimes(study) and not (study.root / "data/recognised").exists()


def test_corpus_rejects_missing_voices_and_damaged_recordings(tmp_path):
    write_files(tmp_path, {f"{group}/{index}.wav": b"RIFF" for index, group in enumerate(["AD", "HC"] * 5)})
    with pytest.raises(UserError, match="contains only recordings; pass --language and --voices"):
        load_corpus(tmp_path)
    output = run_command("cookietheft", "check", "--corpus", tmp_path, *ASR_OPTIONS, expect_success=False)
    assert "10 of the recordings cannot be used" in output
    assert CorpusSpec(path=tmp_path, language="en", voices="left").asr_spec.voices == "left"


@pytest.mark.parametrize(
    ("bullet", "header", "message"),
    [
        (" . \x150_9000\x15\n*PAR:\tthe", "", "have timestamps"),
        ("", "@Transcriber:\tcookietheft recogniser x\n", "are ASR transcripts"),
    ],
)
def test_load_corpus_rejects_classes_transcribed_differently(tmp_path, bullet, header, message):
    for index in range(12):
        is_case = index % 2
        text = make_chat(
            make_sentence(index) + bullet * is_case, "AD" if is_case else "HC", extra_lines=header * is_case
        )
        write_files(tmp_path, {f"{index}.cha": text.replace("\tthe .", "\tthe . \x159000_9500\x15")})
    with pytest.raises(UserError, match=f"100% of the transcripts of cases .*{message}.* 0% of those of controls"):
        load_corpus(tmp_path)
    if bullet:
        assert len(load_corpus(tmp_path, times=False).table) == 12


def test_audio_option_aligns_manual_transcripts_in_run_and_predict(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    for index in range(11):
        group, template = ("AD", "HC")[index % 2], "the {} has {} and the {} wants {} and then the {} goes home"
        text = template.format(
            SUBJECTS[index], OBJECTS[index], SUBJECTS[index - 1], OBJECTS[index - 3], SUBJECTS[index - 5]
        )
        pause = '<break time="1500ms"/>' if group == "AD" else ""
        write_files(tmp_path, {f"manual/{group}/p{index}.txt": text, "audio/.keep": ""})
        ssml = text.replace(" and ", f" {pause} and ")
        run_command("espeak-ng", "-m", "-s", 140 + index, "-w", tmp_path / f"audio/p{index}.wav", ssml)
    new_transcript = shutil.move(tmp_path / "manual/AD/p10.txt", tmp_path)
    options = "--corpus", tmp_path / "manual", "--audio", tmp_path / "audio", *ASR_OPTIONS[4:], "--methods", "tfidf"
    study = Study.create(tmp_path / "study", None, *options)
    study("cookietheft", "run", "fit")
    table = pd.read_parquet(study.root / "data/transcripts/manual.parquet")
    assert table.groupby("label")["silences"].mean().tolist() == [0, 2]
    predict_command = "cookietheft", "predict", "data/models/manual", new_transcript
    assert "pass --audio" in study(*predict_command)
    assert "no score" not in study(*predict_command, "--audio", tmp_path / "audio")
