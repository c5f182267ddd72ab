"""`read_corpus` and `Classifier`, against the pipeline and scikit-learn's conventions."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from cookietheft import Classifier, UserError, read_corpus, read_transcript
from cookietheft.corpora.synthetic import write_synthetic_corpus
from cookietheft.estimators import estimators
from cookietheft.estimators.estimators import SamePersonWarning
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.features.embedding import MemoryCache
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset, Fitted, Method
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.methods.registry import load_method
from cookietheft.params import EncoderSpec
from tests.support.factories import make_dataset_folds

TEXTS = ["the boy takes a cookie", "the water is running over", "uh the thing there", "that thing uh that one"]


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    write_synthetic_corpus(directory, "en", 18)
    return directory


@pytest.fixture(scope="module")
def corpus(corpus_directory):
    return read_corpus(corpus_directory)


def test_read_corpus_applies_options_and_rejects_unknown_ones(corpus_directory, corpus):
    assert (len(corpus), corpus["speaker"].nunique(), corpus["label"].sum()) == (24, 18, 12)
    subset = read_corpus(str(corpus_directory), exclude="003-1.cha")
    assert set(corpus["file"]) - set(subset["file"]) == {"Dementia/cookie/003-1.cha"}
    with pytest.raises(UserError, match="did you mean language"):
        read_corpus(corpus_directory, langauge="en")
    with pytest.raises(UserError, match="no file or person is named nobody"):
        read_corpus(corpus_directory, exclude=["nobody"])


@pytest.mark.parametrize(
    ("name", "settings", "study_settings"),
    [
        ("tfidf", {"c": 3}, {}),
        ("ensemble", {}, {}),
        ("bert_logistic", {"speech": "participant"}, {}),
        ("contrastive_cls", {"min_steps": 5, "max_steps": 5}, {"model": "contrastive", "pooling": "cls"}),
    ],
)
def test_classifier_scores_match_pipeline(corpus, tiny_bert, name, settings, study_settings):
    method = load_method(name, settings | study_settings)
    spec = {"encoder": str(tiny_bert), "layer": 1 if name == "bert_logistic" else -2, "precision": "float32"}
    encoder = Encoder(EncoderSpec(**spec))
    data = Dataset(
        corpus, {method.speech: TokenVectors.from_arrays(encoder.embed_texts(corpus[method.speech]), encoder.manifest)}
    )
    folds = make_dataset_folds(data, 2)
    expected = cross_validate(method, data, folds).scores
    model = Classifier(name, encoder=spec, **settings)
    for fold in folds:
        train, test = corpus.iloc[fold.train], corpus.iloc[fold.test[::-1]]
        fitted, fold_expected = clone(model).fit(train, train["label"]), expected.iloc[fold.test[::-1]]
        np.testing.assert_allclose(fitted.predict_proba(test)[:, 1], fold_expected["score"], atol=1e-3)
        np.testing.assert_allclose(fitted.decision_function(test), fold_expected["margin"], atol=1e-2)
        assert fitted.predict(test).tolist() == fold_expected["predicted"].tolist()


def test_classifier_scores_match_across_input_types_after_pickling(corpus_directory, corpus):
    paths = [corpus_directory / name for name in corpus["file"]]
    model = Classifier("ensemble", views=["words", "measures"]).fit(corpus, corpus["label"])
    expected = model.predict_proba(corpus)
    restored = pickle.loads(pickle.dumps(model))
    windows_texts = np.array(["\ufeff" + path.read_text().replace("\n", "\r\n") for path in paths])
    for inputs in (map(read_transcript, paths), windows_texts):
        np.testing.assert_allclose(restored.predict_proba(inputs), expected)
    assert b"003-1" not in pickle.dumps(model)
    assert clone(model).fit([read_transcript(path) for path in paths], corpus["label"]).language_ == "en"


def test_classifier_params_follow_sklearn_conventions(corpus):
    model = Classifier(Tfidf(c=3), speech="participant")
    assert is_classifier(model)
    assert (model.get_params()["c"], Classifier("transformer").get_params()["purification"]) == (3, "none")
    assert clone(model).set_params(c=5).fit(TEXTS, [0, 0, 1, 1]).method_ == Tfidf(c=5, speech="participant")
    assert "participant" in repr(model)
    with pytest.raises(NotFittedError):
        model.predict(TEXTS)
    with pytest.raises(UserError, match="did you mean speech"):
        clone(model).set_params(spech="dialogue").fit(TEXTS, [0, 0, 1, 1])
    grid = {"classifier__method": ["tfidf", "shortcut"]}
    search = GridSearchCV(make_pipeline(Classifier("tfidf")), grid, cv=GroupKFold(2), scoring="roc_auc")
    first, second = search.fit(corpus, corpus["label"], groups=corpus["group"]).cv_results_["mean_test_score"]
    assert abs(first - second) > 0


class StubMethod(Method):
    """A stub that scores every transcript 0.6, below its threshold, and records its training labels and columns."""

    def fit(self, data):
        return Fitted({"labels": data.labels, "columns": np.array(data.table.columns)}, threshold=0.7)

    def score(self, fitted, data):
        assert not {"label", "mmse", "diagnosis"} & set(data.table)
        return np.full(len(data), 0.6)


@pytest.mark.parametrize(
    ("control", "case", "case_option"),
    [(0, 1, None), (False, True, None), ("Control", "AD", None), ("cc", "cd", None), (2, 1, 1), (1, 0, 0)],
)
def test_classifier_resolves_case_class(control, case, case_option):
    model = Classifier(StubMethod(), case=case_option).fit(TEXTS, [control, control, case, case])
    assert model.fitted_.arrays["labels"].tolist() == [0, 0, 1, 1]
    assert dict(zip(model.classes_, model.predict_proba(TEXTS)[0])) == {case: 0.6, control: 0.4}
    assert model.predict(TEXTS)[0] == model.classes_[int(model.decision_function(TEXTS)[0] > 0)] == control


def test_classifier_hides_label_columns_from_method(corpus):
    leaking_table = corpus.assign(diagnosis=corpus["label"])
    model = Classifier(StubMethod()).fit(leaking_table, 1 - corpus["label"])
    assert (model.fitted_.arrays["labels"] == 1 - corpus["label"]).all()
    assert not {"mmse", "diagnosis"} & set(model.fitted_.arrays["columns"])
    assert not model.predict(leaking_table).any()


@pytest.mark.parametrize(
    ("method", "inputs", "labels", "message"),
    [
        ("tfidf", TEXTS, [1, 1, 2, 2], "cannot infer the case class"),
        ("tfidf", TEXTS, ["AD", "AD", "MCI", "MCI"], "cannot infer the case class"),
        ("tfidf", TEXTS, [1, 1, 1, np.nan], "none missing"),
        ("tfidf", TEXTS, [0, 1], "4 transcripts"),
        ("tfidf", TEXTS[0], [0, 1], "wrap it in a list"),
        ("tfidf", [TEXTS[0], ""], [0, 1], r"X\[1\]: the file is empty"),
        ("tfidf", [TEXTS[0], None], [0, 1], "NoneType"),
        ("tfidf", [TEXTS[0], __file__], [0, 1], "is a file name"),
        ("tfidf", [TEXTS[0], "男孩在拿饼干"], [0, 1], "Chinese script"),
        ("bilingual", TEXTS, [0, 0, 1, 1], "source corpus"),
    ],
)
def test_classifier_fit_rejects_invalid_input(method, inputs, labels, message):
    with pytest.raises(UserError, match=message):
        Classifier(method, language="en").fit(inputs, labels)


def test_classifier_warns_on_participant_overlap(corpus):
    is_second_visit = corpus["file"].str.endswith("-1.cha")
    model = Classifier("tfidf").fit(corpus[~is_second_visit], corpus["label"][~is_second_visit])
    with pytest.warns(SamePersonWarning, match="groups="):
        model.predict(corpus[is_second_visit])
    with warnings.catch_warnings(action="error"):
        model.predict(corpus[~is_second_visit])
        cross_val_predict(model, corpus, corpus["label"], groups=corpus["group"], cv=GroupKFold(2))


def test_embedding_cache_embeds_each_text_once_within_size_limit(corpus, tiny_bert, monkeypatch):
    embedded_texts, original_embed_texts = [], Encoder.embed_texts
    monkeypatch.setattr(
        Encoder, "embed_texts", lambda self, texts: embedded_texts.extend(texts) or original_embed_texts(self, texts)
    )
    monkeypatch.setattr(estimators, "EMBEDDING_CACHE", MemoryCache(1 << 30))
    search = GridSearchCV(Classifier("bert_logistic", encoder=tiny_bert), {"c": [1, 2]}, cv=GroupKFold(2))
    expected = search.fit(corpus, corpus["label"], groups=corpus["group"]).predict_proba(corpus)
    assert sorted(embedded_texts) == sorted(set(corpus["dialogue"]))
    estimators.EMBEDDING_CACHE.max_bytes = estimators.EMBEDDING_CACHE.size_bytes // 3
    np.testing.assert_allclose(search.predict_proba(corpus), expected)
    assert 0 < estimators.EMBEDDING_CACHE.size_bytes <= estimators.EMBEDDING_CACHE.max_bytes


def test_classifier_set_params_only_stores_values():
    estimator_checks.check_set_params("Classifier", Classifier("tfidf"))
    estimator_checks.check_do_not_raise_errors_in_init_or_set_params("Classifier", Classifier("tfidf"))


def test_ensemble_gives_equal_scores_from_pooled_vectors(corpus, tiny_bert, monkeypatch):
    class EnsembleWithTokens(Ensemble):
        pass

    probabilities, cache_sizes = [], []
    for method in (Ensemble(), EnsembleWithTokens()):
        monkeypatch.setattr(estimators, "EMBEDDING_CACHE", MemoryCache(1 << 30))
        probabilities.append(Classifier(method, encoder=tiny_bert).fit(corpus, corpus["label"]).predict_proba(corpus))
        cache_sizes.append(estimators.EMBEDDING_CACHE.size_bytes)
    np.testing.assert_array_equal(*probabilities)
    assert 10 * cache_sizes[0] < cache_sizes[1]
