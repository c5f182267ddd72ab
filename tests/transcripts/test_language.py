"""Tests of language names and codes."""

import cookietheft
from cookietheft.transcripts.language import normalize_language_code
from tests.support.factories import write_files


def test_language_names_are_normalized_and_select_fillers(tmp_path):
    write_files(tmp_path, {"a.json": '{"language": "spanish", "text": "em el niño em toma una galleta"}'})
    assert cookietheft.read_transcript(tmp_path / "a.json").utterances[0].fillers == 2
    actual = list(map(normalize_language_code, ["Mandarin", "cmn", "yue", "pt-BR", "ger", "und"]))
    assert actual == "zh zh yue pt de und".split()
