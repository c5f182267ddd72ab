"""One study with a source corpus, parallel text, translations and an external test, set up by the command line."""

import re
import shutil

import pandas as pd
import pytest

import cookietheft
from cookietheft.corpora.synthetic import write_synthetic_corpus, write_synthetic_subtitles
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.report.numbers import format_number
from cookietheft.settings import load_yaml
from cookietheft.study.create import create_study, extend_study
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from tests.support.factories import make_sentence, write_files
from tests.support.studies import Study


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    for name, language, seed in (("ward", "zh", 0), ("pitt", "en", 0), ("other", "zh", 1)):
        write_synthetic_corpus(root / name, language, 12, seed)
    write_synthetic_corpus(root / "abroad", "en", 12, 1)
    shutil.copy(root / "ward/Control/cookie/000-0.cha", root / "other/Control/cookie/099-0.cha")
    write_synthetic_subtitles(root / "subtitles", 5, 12 * 50)
    return root


@pytest.mark.xdist_group("faults")
def test_cross_lingual_study_runs_and_matches_predict_and_validate(inputs, tmp_path, tiny_bert):
    names = [path.relative_to(inputs / "ward").with_suffix(".txt") for path in (inputs / "ward").rglob("*.cha")]
    write_files(tmp_path / "english", {name: make_sentence(str(name)) for name in names})
    options = "--corpus", inputs / "ward", "--source", inputs / "pitt", "--parallel", inputs / "subtitles"
    options += "--encoder", tiny_bert, "--chunk-lines", 5, "--max-chunks", 50
    options += "--methods", "aligned", "--figures", "shrinking,masking"
    study = Study.create(tmp_path / "study", tiny_bert, *options)
    study("cookietheft", "add", "--methods", "translation_test", "--translations", tmp_path / "english")
    study("cookietheft", "add", "--corpus", inputs / "other", "--external")
    add_command = "cookietheft", "add", "--corpus", inputs / "abroad", "--external"
    assert "pass --across-languages" in study(*add_command, expect_success=False)
    study(*add_command, "--across-languages")
    study("cookietheft", "run")

    assert {"aligned", "translation_test", "interviewer", "demographics"} <= set(study.summary["ward"])
    assert 0 <= study.summary["ward"]["aligned"]["retrieval"] <= 1
    assert study.summary["other"]["aligned@ward"]["overlap"] == "fewer than 5"
    assert "excludes fewer than 5 participants" in (study.root / "metrics/report.html").read_text()
    assert [len(pd.read_csv(study.root / f"metrics/{kind}.csv")) for kind in ("shrinking", "masking")] == [11, 11]

    # The external stage and `predict` use the same model.
    scores = pd.read_parquet(study.root / "data/scores/external.other-ward-aligned/scores.parquet")
    file_names = pd.read_parquet(study.root / "data/transcripts/other.parquet")["id"][scores["row"]]
    model = cookietheft.load_model(study.root / "data/models/ward")
    predicted = model.predict(inputs / "other" / name for name in file_names)
    assert predicted["probability"].to_numpy() == pytest.approx(scores["score"].to_numpy(), abs=0.005)

    # In the source's language, the external stage and `validate` agree, and both require --across-languages.
    validate_command = "cookietheft", "validate", "data/models/ward", "--corpus", inputs / "abroad", "--language", "en"
    assert "pass --across-languages" in study(*validate_command, expect_success=False)
    output = study(*validate_command, "--across-languages", "--page", tmp_path / "page.html")
    assert "trained in zh and tested in en" in output
    assert re.search(r"AUC +(\S+)", output)[1] == format_number(study.summary["abroad"]["aligned@ward"]["auc"])


def test_create_study_rejects_too_few_chunks_until_chunk_lines_is_lowered(inputs, tmp_path):
    write_synthetic_subtitles(tmp_path / "short", 4, 100)
    corpora = {"corpus": CorpusSpec(path=inputs / "ward"), "source": CorpusSpec(path=inputs / "pitt")}
    options = StudyOptions(**corpora, parallel=[tmp_path / "short"])
    with pytest.raises(UserError, match="only 8 chunks of 50 lines.*--chunk-lines"):
        create_study(tmp_path / "study", options)
    create_study(tmp_path / "study", options.model_copy(update={"chunk_lines": 3}))
    assert load_yaml(tmp_path / "study/params.yaml")["parallel"]["en_zh"]["lines"] == 3


def test_only_paper_protocol_uses_all_parallel_text_and_states_its_cost(inputs, tmp_path, capsys):
    def get_sample_limit(method):
        params = ParamsFile.read(tmp_path / "study").to_study_params()
        return params.parallel[params.parallel_features[params.all_runs[f"ward-{method}"].parallel].parallel].max_chunks

    corpora = {"corpus": CorpusSpec(path=inputs / "ward"), "source": CorpusSpec(path=inputs / "pitt")}
    create_study(tmp_path / "study", StudyOptions(**corpora, parallel=[inputs / "subtitles"], methods=["bilingual"]))
    assert "paper's protocol" not in capsys.readouterr().out
    extend_study(tmp_path / "study", StudyOptions(methods=["bilingual_paper"]))
    assert re.search("all 60 chunks.* GB.* up to 1,000 epochs of 100 folds", capsys.readouterr().out)
    assert (get_sample_limit("bilingual"), get_sample_limit("bilingual_paper")) == (2000, None)
    assert ParamsFile.read(tmp_path / "study").build_method("bilingual_paper").max_steps is None


def test_guo_preset_matches_paper_settings(inputs, tmp_path):
    corpora = {"corpus": CorpusSpec(path=inputs / "ward"), "source": CorpusSpec(path=inputs / "pitt")}
    create_study(tmp_path / "study", StudyOptions(**corpora, preset="guo"))
    params_file = ParamsFile.read(tmp_path / "study")
    for name in ("contrastive_paper", "contrastive_cls", "bilingual_no_ae", "translation_train"):
        assert (params_file.build_method(name).lr, params_file.build_method(name).decision) == (1e-5, "similarity")
    assert params_file.get_runs()["ward-bilingual_no_ae"].parallel is None
    # Three epochs over nine tenths of 208 transcripts, in batches of 32.
    for name in ("bert_finetuned", "bert_frozen"):
        assert params_file.build_method(name).count_steps(187) == 18


@pytest.mark.parametrize(
    ("preset", "has_source", "run_count"), [("liu", False, 8), ("guo", False, 8), ("guo", True, 17)]
)
def test_preset_sets_cross_validation_and_runs(inputs, tmp_path, preset, has_source, run_count):
    transfer_options = (
        {"source": CorpusSpec(path=inputs / "pitt"), "parallel": [inputs / "subtitles"]} if has_source else {}
    )
    create_study(
        tmp_path / "study", StudyOptions(corpus=CorpusSpec(path=inputs / "ward"), preset=preset, **transfer_options)
    )
    params = load_yaml(tmp_path / "study/params.yaml")
    assert sum(map(len, params["runs"].values())) == run_count
    assert (params["cv"]["folds"], params["cv"]["beside"]) == {"liu": (5, "transcript"), "guo": (10, None)}[preset]
    stages = Study(tmp_path / "study")("dvc", "stage", "list", "--name-only").split()
    assert sum("@ward-" in stage for stage in stages) == run_count
