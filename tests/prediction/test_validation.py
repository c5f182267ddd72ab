"""Fitting, predicting and validating for each kind of target."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import cookietheft
from cookietheft.corpora.loader import read_corpus
from cookietheft.errors import UserError
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.methods.shortcuts import Shortcut
from cookietheft.params import CorpusSpec, ExternalSpec, RunSpec
from cookietheft.prediction.explain import compute_word_importances, write_explanation
from cookietheft.prediction.model import Detector
from cookietheft.prediction.validate import run_external_validation
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.runtime.fingerprints import SourceIndex
from cookietheft.study import fitting
from cookietheft.study.artifacts import ArtifactStore, PreparedRun
from cookietheft.study.context import StudyContext
from tests.support.factories import WORDS, make_chat, write_files

CLASSES = ["HC", "MCI", "AD"]
TARGET_OPTIONS = {"binary": {"cases": ["AD"]}, "multiclass": {"classes": CLASSES}, "regression": {"target": "MMSE"}}
OFF_TOPIC_TEXT = "the prince held a royal ball and the princess lost her glass slipper at midnight near the carriage"


def write_site_corpus(directory, seed, texts=()):
    """Write a corpus of 36 participants, who say `thing` more often with impairment, and return its spec.

    `texts` replaces some transcripts, by index.
    """
    rng, files, rows = random.Random(seed), {}, ["file,diagnosis,MMSE,age"]
    for index in range(36):
        level, name = index % 3, f"{seed}secret{chr(97 + index // 6)}{chr(97 + index % 6)}.txt"
        words = rng.choices([*WORDS, "thing"], [1] * len(WORDS) + [2 + 6 * level], k=40 - 3 * level)
        files[f"speech/{name}"] = dict(texts).get(index, " ".join(words))
        rows.append(f"{name},{CLASSES[level]},{28 - 5 * level + rng.randint(-2, 2)},{seed + rng.randint(0, 5)}")
    write_files(directory, files | {"labels.csv": "\n".join(rows)})
    return CorpusSpec(path=directory / "speech", labels=directory / "labels.csv", speaker_id="file")


def read_dataset(spec, kind):
    corpus = read_corpus(spec.model_copy(update=TARGET_OPTIONS[kind]))
    return Dataset(corpus.table, target=corpus.target)


@pytest.fixture(scope="module")
def training_spec(tmp_path_factory):
    return write_site_corpus(tmp_path_factory.mktemp("training"), 60)


@pytest.fixture(scope="module")
def external_spec(tmp_path_factory):
    return write_site_corpus(tmp_path_factory.mktemp("external"), 80)


@pytest.fixture(scope="module")
def models(training_spec, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for kind in TARGET_OPTIONS:
        Detector.fit(Ensemble(views="words,measures"), read_dataset(training_spec, kind)).save(directory / kind)
    return {kind: cookietheft.load_model(directory / kind) for kind in TARGET_OPTIONS}


def predict_corpus(model, spec, kind):
    table = read_dataset(spec, kind).table
    return table["label"], model.predict([spec.path / name for name in table["id"]])


def test_predict_returns_target_columns_even_without_score(models, external_spec, tmp_path):
    files = [next(external_spec.path.iterdir()), write_files(tmp_path, {"a.txt": "a boy"}) / "a.txt"]
    predictions_by_kind = {kind: model.predict(files) for kind, model in models.items()}
    class_columns = [f"probability_{name}" for name in CLASSES]
    assert list(predictions_by_kind["binary"]) == ["file", "probability", "label", "threshold", "note"]
    assert list(predictions_by_kind["multiclass"]) == ["file", "probability", "label", *class_columns, "note"]
    assert list(predictions_by_kind["regression"]) == ["file", "prediction", "target", "note"]
    first_row = predictions_by_kind["multiclass"].iloc[0]
    assert first_row["probability"] == first_row[f"probability_{first_row['label']}"] and first_row[
        class_columns
    ].sum() == pytest.approx(1)
    for kind, predictions in predictions_by_kind.items():
        assert predictions.iloc[:, 1].isna().tolist() == [False, True]
        write_explanation(
            page := tmp_path / f"{kind}.html", models[kind], predictions, models[kind].read_files(predictions["file"])
        )
        assert "Contributions to the score" in page.read_text() and "fewer than 5 words" in page.read_text()


def test_compute_word_importances_uses_predicted_class_or_outcome_unit(models, training_spec):
    multiclass_data = read_dataset(training_spec, "multiclass")
    model = Detector.fit(Ensemble(views="words"), multiclass_data)
    has_word = multiclass_data.table["participant"].str.contains("thing").to_numpy()
    lowest, highest = (model.score(multiclass_data) * has_word[:, None]).argmax(0)[[0, 2]]
    importances = [
        compute_word_importances(model, multiclass_data.take(np.array([row])))["thing"] for row in (lowest, highest)
    ]
    assert importances[0] < 0 < importances[1]
    model, data = models["regression"], read_dataset(training_spec, "regression").take(np.array([2]))
    speech = model.method.speech
    occluded_data = replace(data, table=data.table.assign(**{speech: data.table[speech].str.replace("thing", "")}))
    assert compute_word_importances(model, data)["thing"] == pytest.approx(
        (model.score(data) - model.score(occluded_data))[0]
    )


def test_reference_ranges_use_least_impaired_class_or_all_participants(models):
    assert models["multiclass"].card.controls["words"] == (40, 40)
    assert models["regression"].card.controls["words"] == (34, 40)


def test_demographics_model_supports_validate_but_not_predict(training_spec):
    model = Detector.fit(Shortcut(cue="demographics"), read_dataset(training_spec, "regression"))
    with pytest.raises(UserError, match="reads age, sex or education"):
        model.predict(training_spec.path)
    assert run_external_validation(model, training_spec).build_summary()["rmse"] > 3


def test_validation_metrics_match_sklearn_on_predictions(models, external_spec):
    labels, binary_predictions = predict_corpus(models["binary"], external_spec, "binary")
    summary = run_external_validation(
        models["binary"], external_spec.model_copy(update=TARGET_OPTIONS["binary"])
    ).build_summary()
    assert summary["auc"] == pytest.approx(metrics.roc_auc_score(labels, binary_predictions["probability"]), abs=1e-4)
    assert summary["accuracy"] == pytest.approx(np.mean(labels == (binary_predictions["label"] == "case")), abs=1e-4)
    assert (summary["transcripts"], summary["cases"], summary["no_score"]) == (24, 12, 0)

    labels, multiclass_predictions = predict_corpus(models["multiclass"], external_spec, "multiclass")
    expected = metrics.balanced_accuracy_score(labels, multiclass_predictions["label"].map(CLASSES.index))
    assert run_external_validation(models["multiclass"], external_spec).build_summary()[
        "balanced_accuracy"
    ] == pytest.approx(expected, abs=1e-4)

    labels, regression_predictions = predict_corpus(models["regression"], external_spec, "regression")
    expected = metrics.root_mean_squared_error(labels, regression_predictions["prediction"])
    assert (
        run_external_validation(models["regression"], external_spec).build_summary()["rmse"]
        == pytest.approx(expected, abs=1e-4)
        and expected < 3.5
    )


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("binary", {"language": "pt"}, "language is en"),
        ("binary", {"target": "MMSE"}, "predicts cases against controls"),
        ("multiclass", {"classes": CLASSES[::-1]}, "predicts the classes HC, MCI, AD"),
        ("multiclass", {"cases": ["AD"]}, "specify cases against controls"),
        ("regression", {"target": "age"}, "predicts the continuous outcome MMSE"),
        ("regression", {"task": "fluency"}, "task is cookie"),
        ("regression", {"participant": "B"}, "participant is A"),
    ],
)
def test_validation_rejects_options_that_conflict_with_model(models, external_spec, kind, options, message):
    model = replace(models[kind], card=models[kind].card.model_copy(update={"task": "cookie", "participant": "A"}))
    with pytest.raises(UserError, match=message):
        run_external_validation(model, external_spec.model_copy(update=options))


def test_validation_selects_model_task_in_files_with_task_markers(models, external_spec, tmp_path):
    model = replace(models["multiclass"], card=models["multiclass"].card.model_copy(update={"task": "scene"}))
    table, story_prefix = (
        read_dataset(external_spec, "multiclass").table,
        f"@G:\tStory\n*PAR:\t{OFF_TOPIC_TEXT} .\n@G:\tScene\n",
    )
    files = {
        f"{CLASSES[row.label]}/{row.id}.cha": make_chat(row.participant.strip(" ."), extra_lines=story_prefix)
        for row in table.itertuples()
    }
    result = run_external_validation(model, CorpusSpec(path=write_files(tmp_path, files), speaker_id="file"))
    assert result.evaluation.table["words"].tolist().count(40) == 12
    assert run_external_validation(model, external_spec).build_summary()["transcripts"] == 36


def test_validation_counts_unscored_transcripts_and_suppresses_small_groups(models, tmp_path):
    short_texts = {index: f"boy {WORDS[index]}" for index in range(2, 18, 3)}
    summary = run_external_validation(
        models["multiclass"], write_site_corpus(tmp_path / "a", 80, short_texts)
    ).build_summary()
    reason = {"class": "AD", "reason": "the participant says fewer than 5 words", "transcripts": 6}
    assert (summary["no_score"], summary["no_score_reasons"]) == (6, [reason])
    summary = run_external_validation(
        models["multiclass"],
        write_site_corpus(tmp_path / "b", 80, short_texts | {0: OFF_TOPIC_TEXT, 3: OFF_TOPIC_TEXT}),
    ).build_summary()
    assert summary["no_score"] == "at least 7" and "task" in summary["no_score_reasons"][1]["reason"]
    assert summary["no_score_reasons"][1]["transcripts"] == "those of fewer than 5 people"
    with pytest.raises(UserError, match="36 transcripts have no score"):
        run_external_validation(
            models["multiclass"],
            write_site_corpus(tmp_path / "c", 80, {index: f"boy {WORDS[index % 30]}" for index in range(36)}),
        )


@pytest.mark.parametrize("kind", TARGET_OPTIONS)
def test_validation_page_shows_both_cohorts_and_no_individual_data(
    models, training_spec, external_spec, tmp_path, kind
):
    result = run_external_validation(models[kind], external_spec.model_copy(update=TARGET_OPTIONS[kind]))
    result.write_page(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for spec in (training_spec, external_spec):
        data = read_dataset(spec, kind)
        assert f"{data.table['age'][data.target.is_reference(data.labels)].mean():.1f} (" in page
    assert (
        "cannot detect overlap" in page and "cannot detect overlap" in result.format_text() and "SYNTHETIC" not in page
    )
    assert ("Calibration" in page) == (kind != "regression")
    assert not re.search("secret|cookies", page + result.format_text() + json.dumps(result.build_summary()))


def test_validation_reports_synthetic_model_and_missing_cohort(models, external_spec, tmp_path):
    model = replace(
        models["regression"], card=models["regression"].card.model_copy(update={"cohort": None, "synthetic": True})
    )
    result = run_external_validation(model, external_spec)
    result.write_page(page := tmp_path / "page.html")
    assert "SYNTHETIC" in page.read_text() and "no description of its training cohort" in page.read_text()
    assert "SYNTHETIC" in result.format_text() and result.build_summary()["data"] == "synthetic"


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_evaluate_external_corpus_requires_same_target(models, training_spec, external_spec, tmp_path, kind):
    corpora = {
        "training": read_dataset(training_spec, kind),
        "external": read_dataset(external_spec, kind),
        "other": read_dataset(external_spec, "binary"),
    }
    for name, data in corpora.items():
        CorpusRecord(target=data.target).write(tmp_path / f"data/transcripts/{name}.json")
        data.table.to_parquet(tmp_path / f"data/transcripts/{name}.parquet")
    run = PreparedRun(
        RunSpec(corpus="training", method="ensemble"), models[kind].method, corpora["training"], RunRecord()
    )
    store = ArtifactStore(StudyContext(tmp_path, tmp_path))
    scores, _ = fitting.evaluate_external_corpus(
        run, ExternalSpec(corpus="external", fitted_on="training", method="m"), store
    )
    expected = predict_corpus(models[kind], external_spec, kind)[1].filter(regex="probability_|prediction")
    np.testing.assert_allclose(scores.filter(like="score"), pd.DataFrame(expected), atol=1e-6)
    with pytest.raises(UserError, match="other was read for cases against controls"):
        fitting.evaluate_external_corpus(run, ExternalSpec(corpus="other", fitted_on="training", method="m"), store)


def test_format1_model_has_binary_target_and_no_cohort(format1_directory):
    card = cookietheft.load_model(format1_directory / "models/pt-ensemble").card
    assert (card.target.kind, card.cohort) == ("two classes", None)


def test_fitting_does_not_import_report_modules():
    modules, _ = SourceIndex({}).find_import_closure(["cookietheft.study.fitting"])
    assert "cookietheft.prediction.model" in modules
    assert not [name for name in modules if re.search(r"\.(report|metrics|summary|(?<!corpora\.)validation)\b", name)]
