"""The commands of the tutorial and the how-to pages, run verbatim. Each new study gets the small test parameters."""

import re
import shutil

import pandas as pd
import pytest

from cookietheft.corpora.synthetic import write_synthetic_corpus, write_synthetic_subtitles
from tests.support.factories import make_sentence, make_xlsx, write_files
from tests.support.pipeline_data import write_two_site_corpus
from tests.support.studies import REPOSITORY_ROOT, Study, run_command, run_page_commands
from tests.support.synthetic_audio import write_recordings


def test_tutorial_commands_run(tmp_path, public_data, tiny_bert):
    shutil.copytree(public_data / "dnlt-bp", tmp_path / "dnlt-bp")
    page = (REPOSITORY_ROOT / "docs/tutorial.md").read_text()
    outputs = list(run_page_commands("tutorial.md", tmp_path, tiny_bert, ("git clone",)).values())
    assert outputs[0].splitlines()[0] in page
    assert "metrics/headline.json  Cinderella.tfidf." in "".join(outputs)
    assert ",case," in outputs[-1] or ",control," in outputs[-1]


def test_clinic_guide_commands_run(tmp_path, tiny_bert):
    rows = [["Memory clinic, 2026"], ["PTID", "Visit", "Site", "Diagnosis", "Age", "Sex", "MMSE"]]
    for index in range(1, 29):
        person, visit = (index - 1) % 24 + 1, 1 + (index > 24)
        dialogue = f"Interviewer: What do you see?\nParticipant: {make_sentence(index, 20)}.\n"
        write_files(tmp_path, {f"clinic/PA-{person:03}_v{visit}.txt": dialogue})
        metadata = ("Control", "AD")[person % 2], 62 + person, "FM"[person // 13], 29 - 8 * (person % 2) - person % 3
        rows.append([f"PA-{person:03}", visit, "Leeds", *metadata])
    write_files(tmp_path, {"visits.xlsx": make_xlsx(rows)})
    tfidf_options = dict.fromkeys(("init", "add"), ("--methods", "tfidf"))
    outputs = run_page_commands("how-to/clinic.md", tmp_path, tiny_bert, extra_options=tfidf_options)
    assert "28 transcripts from 24 speakers" in next(iter(outputs.values()))
    header = (tmp_path / "corpus.csv").read_text("utf-8-sig").splitlines()[0]
    assert f"    {header}" in (REPOSITORY_ROOT / "docs/how-to/clinic.md").read_text()
    exported = pd.read_csv(tmp_path / "study/data/export/mmse.csv")
    assert len(exported) == 22 and exported["tfidf_score"].between(15, 35).all()


def test_languages_dementiabank_and_sharing_guide_commands_run(tmp_path, tiny_bert):
    write_synthetic_corpus(tmp_path / "Pitt", "en", 24)
    write_synthetic_corpus(tmp_path / "mandarin", "zh", 24)
    write_synthetic_subtitles(tmp_path / "subtitles", 10, 20)
    run_page_commands("how-to/languages.md", tmp_path, tiny_bert)
    assert "bilingual" in (tmp_path / "study/params.yaml").read_text()
    shutil.rmtree(tmp_path / "study")
    assert "Layout: Pitt" in next(iter(run_page_commands("how-to/dementiabank.md", tmp_path, tiny_bert).values()))
    assert "001-0.cha" in run_page_commands("how-to/sharing.md", tmp_path, tiny_bert)["cookietheft forget 001"]


def test_recordings_guide_commands_run(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    write_recordings(tmp_path / "recordings", 10, 1)
    tiny_model_options = dict.fromkeys(("transcribe",), ("--recogniser", "openai/whisper-tiny"))
    run_page_commands("how-to/recordings.md", tmp_path, None, ("cookietheft check",), tiny_model_options)
    for draft in tmp_path.glob("drafts/*/*.cha"):
        corrected = draft.read_text().replace("SP1 Unidentified", "SP1 Participant")
        write_files(tmp_path / "drafts-corrected", {draft.relative_to(tmp_path / "drafts"): corrected})
    assert "role from Unidentified" in run_command(
        "cookietheft", "check", "--corpus", tmp_path / "drafts", expect_success=False
    )
    skipped_prefixes = "cookietheft init", "cookietheft transcribe"
    [check_output] = run_page_commands("how-to/recordings.md", tmp_path, None, skipped_prefixes).values()
    assert "10 have a transcript" in check_output


def test_sites_and_custom_method_guide_commands_run(tmp_path):
    write_two_site_corpus(tmp_path, 1)
    write_two_site_corpus(tmp_path / "other", 2)
    write_files(tmp_path, {"new/07_picture.txt": make_sentence(7) + " picture picture nowt owt"})
    run_page_commands("how-to/sites-and-tasks.md", tmp_path, None)
    assert "tfidf@site" in Study(tmp_path / "study").summary["speech"]
    assert (tmp_path / "other-model/model.json").exists()
    [code] = re.findall(r"```python\n(.*?)```", (REPOSITORY_ROOT / "docs/how-to/own-method.md").read_text(), re.S)
    write_files(tmp_path, {"study/methods/pause_rate.py": code})
    run_page_commands("how-to/own-method.md", tmp_path / "study", None)
    assert "speech-pause_rate" in (tmp_path / "study/params.yaml").read_text()
