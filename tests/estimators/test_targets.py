"""`Regressor`, and `Classifier` with several classes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score

from cookietheft import Classifier, Regressor, UserError, read_corpus
from tests.support.factories import make_sentence, write_files

GRADES = np.arange(30) % 3
TEXTS = [make_sentence(row, 6) + (" fine", " stuff", " thing")[grade] * 4 for row, grade in enumerate(GRADES)]
CLASS_ORDER = ["Control", "MCI", "AD"]
CLASS_LABELS = np.array(CLASS_ORDER)[GRADES]


@pytest.mark.parametrize("method, settings", [("tfidf", {}), ("ensemble", {"views": ["words"]})])
def test_classifier_sorts_columns_and_passes_class_order_to_method(method, settings):
    named_model = clone(Classifier(method, "en", classes=CLASS_ORDER, **settings)).fit(TEXTS, CLASS_LABELS)
    coded_model = Classifier(method, "en", **settings).fit(TEXTS, GRADES)
    assert named_model.classes_.tolist() == ["AD", "Control", "MCI"] and list(named_model.target_.names) == CLASS_ORDER
    assert named_model.predict(TEXTS).tolist() == CLASS_LABELS.tolist()
    assert np.allclose(named_model.predict_proba(TEXTS), coded_model.predict_proba(TEXTS)[:, [2, 0, 1]])
    assert named_model.classes_[named_model.decision_function(TEXTS).argmax(1)].tolist() == CLASS_LABELS.tolist()
    assert cross_val_score(named_model, TEXTS, CLASS_LABELS, cv=2, scoring="roc_auc_ovr").min() > 0.9


def test_classifier_uses_last_of_two_classes_as_case():
    labels = np.where(GRADES == 2, "a", "b")
    model = Classifier("tfidf", "en", classes=["b", "a"]).fit(TEXTS, labels)
    assert model.case_ == "a" and model.predict(TEXTS).tolist() == labels.tolist()


@pytest.mark.parametrize(
    "model, labels, message",
    [
        (Classifier("tfidf"), CLASS_LABELS, "least to most impaired"),
        (Classifier("tfidf"), GRADES + 1, "least to most impaired"),
        (Classifier("tfidf", case="AD"), CLASS_LABELS, "case requires two"),
        (Classifier("tfidf", classes=["Control", "AD"]), CLASS_LABELS, "exactly once"),
        (Classifier("tfidf", classes=[*CLASS_ORDER, "AD"]), CLASS_LABELS, "exactly once"),
        (Classifier("tfidf", classes=set(CLASS_ORDER)), CLASS_LABELS, "must be a list"),
        (Classifier("tfidf", classes=CLASS_ORDER, case="AD"), CLASS_LABELS, "only one"),
        (Classifier("contrastive"), GRADES, "needs two classes"),
        (Regressor("contrastive"), GRADES, "needs two classes"),
        (Regressor("tfidf"), CLASS_LABELS, "use Classifier"),
        (Regressor("tfidf"), GRADES == 2, "use Classifier"),
        (Regressor("tfidf"), [np.inf, *GRADES[1:]], "finite"),
        (Regressor("tfidf"), pd.array([None, *GRADES[1:]], "Int64"), "none missing"),
        (Regressor("tfidf"), np.ones(30), "the same for every"),
        (Regressor("tfidf"), GRADES[1:], "one for each"),
    ],
)
def test_fit_rejects_ambiguous_or_invalid_labels(model, labels, message):
    with pytest.raises(UserError, match=message):
        model.fit(TEXTS, labels)


def test_regressor_supports_grid_search_and_pickling():
    mmse = pd.Series(29 - 5 * GRADES, dtype="Int64")
    search = GridSearchCV(Regressor("tfidf", "en"), {"c": [0.01, 10]}, cv=3).fit(TEXTS, mmse)
    assert is_regressor(search) and search.best_params_ == {"c": 10} and search.best_score_ > 0.8
    assert np.allclose(pickle.loads(pickle.dumps(search.best_estimator_)).predict(TEXTS), 29 - 5 * GRADES, atol=1)


def test_read_corpus_accepts_classes_and_target(tmp_path):
    rows = [f"r{row:02},{CLASS_LABELS[row]},{30 - row / 2}" for row in range(30)]
    write_files(tmp_path, {f"texts/r{row:02}.txt": make_sentence(row) for row in range(30)})
    write_files(tmp_path, {"labels.csv": "\n".join(["file,diagnosis,moca", *rows])})
    options = {"labels": tmp_path / "labels.csv", "language": "en"}
    multiclass_table = read_corpus(tmp_path / "texts", classes=CLASS_ORDER, **options).sort_values("file")
    regression_table = read_corpus(tmp_path / "texts", target="moca", **options).sort_values("file")
    assert multiclass_table["label"].tolist() == GRADES.tolist()
    assert regression_table["label"].tolist() == [30 - row / 2 for row in range(30)]
