"""Tests that `Classifier` identifies the case class when scikit-learn encodes the labels as integers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import cookietheft
from cookietheft.errors import UserError
from tests.support.factories import make_sentence, make_table

TEXTS = [make_sentence(n) + " thing" * (n % 2) * (n % 5) for n in range(24)]
FOLDS = list(StratifiedKFold(3).split(TEXTS, np.arange(24) % 2))


def make_agreement_classifier(**options):
    """Return a classifier whose scores are not symmetric under swapping the case and control classes."""
    return cookietheft.Classifier("ensemble", language="en", views=["agreement"], **options)


def cross_validate_manually(labels, **options):
    """Return out-of-fold probabilities, of shape (texts, 2), computed without the label encoding of scikit-learn."""
    scores = np.empty((24, 2))
    for train, test in FOLDS:
        model = make_agreement_classifier(**options).fit([TEXTS[row] for row in train], labels[train])
        scores[test] = model.predict_proba([TEXTS[row] for row in test])
    return scores


@pytest.mark.parametrize(
    ("class_names", "options"),
    [
        (("Control", "AD"), {}),
        (("Control", "AD"), {"case": "AD"}),
        (("HC", "dementia"), {}),
        ((0, 1), {}),
        ((2, 1), {"case": 1}),
    ],
)
def test_classifier_keeps_class_order_under_sklearn_label_encoding(class_names, options):
    labels = np.array(class_names)[np.arange(24) % 2]
    expected = cross_validate_manually(labels, **options)
    voting = VotingClassifier([("only", make_agreement_classifier(**options))], voting="soft")
    for model in (make_agreement_classifier(**options), voting):
        np.testing.assert_allclose(cross_val_predict(model, TEXTS, labels, cv=FOLDS, method="predict_proba"), expected)
    standalone = make_agreement_classifier(**options).fit(TEXTS, labels)
    np.testing.assert_allclose(voting.fit(TEXTS, labels).predict_proba(TEXTS), standalone.predict_proba(TEXTS))


@pytest.mark.parametrize("ensemble", [True, False])
def test_calibrated_classifier_is_independent_of_label_names(ensemble):
    string_label_scores, integer_label_scores = (
        CalibratedClassifierCV(make_agreement_classifier(), cv=FOLDS, ensemble=ensemble)
        .fit(TEXTS, labels)
        .predict_proba(TEXTS)
        for labels in (["Control", "AD"] * 12, [0, 1] * 12)
    )
    np.testing.assert_allclose(string_label_scores, integer_label_scores[:, ::-1], atol=1e-4)


@pytest.mark.pipeline
def test_classifier_requires_classes_in_worker_process():
    labels = np.array(["Control", "AD"] * 12)
    with pytest.raises(UserError, match="classes="):
        cross_val_predict(make_agreement_classifier(), TEXTS, labels, cv=FOLDS, method="predict_proba", n_jobs=2)
    ordered_model = make_agreement_classifier(classes=["Control", "AD"])
    scores = cross_val_predict(ordered_model, TEXTS, labels, cv=FOLDS, method="predict_proba", n_jobs=2)
    np.testing.assert_allclose(scores, cross_validate_manually(labels))


def test_classes_parameter_refers_to_original_labels():
    labels = np.array(["Control", "AD"] * 12)
    with pytest.raises(UserError, match="expected each of the labels .* exactly once"):
        cross_val_predict(make_agreement_classifier(classes=[0, 1]), TEXTS, labels, cv=FOLDS, method="predict_proba")
    encoded_label_model = make_agreement_classifier(classes=["Control", "AD"]).fit(TEXTS, [1, 0] * 12)
    np.testing.assert_allclose(
        encoded_label_model.predict_proba(TEXTS), make_agreement_classifier().fit(TEXTS, labels).predict_proba(TEXTS)
    )
    with pytest.raises(UserError, match="classes="):
        ThreadPoolExecutor().submit(
            make_agreement_classifier().fit, make_table(TEXTS, [0, 1] * 12), [1, 0] * 12
        ).result()
