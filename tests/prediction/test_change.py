"""Tests of the change between visits in `predict`."""

import numpy as np
import pytest

from cookietheft.errors import UserError
from cookietheft.evaluation.longitudinal.reliability import StableChange
from cookietheft.methods.base import Dataset
from cookietheft.methods.baselines import Tfidf
from cookietheft.prediction.model import Detector
from cookietheft.prediction.model_card import ChangeReference
from cookietheft.targets import logit
from tests.support.factories import make_dataset, make_sentence, write_files


@pytest.fixture
def detector():
    """A model whose limits of reliable change are ±0.1, at the second visit only."""
    model = Detector.fit(Tfidf(), Dataset(make_dataset(20).table))
    model.card.change_reference = ChangeReference(stable_changes=[StableChange(20, 0, 0.1)])
    return model


def predict_visits(detector, directory, names, **options):
    """Score files that have more of the cases' word the later they are in `names`."""
    write_files(directory, {name: make_sentence(0) + " thing" * 4 * index for index, name in enumerate(names)})
    return detector.predict([directory / name for name in names], **options)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["P7_v10.txt", "P7_v2.txt"], {}),
        (["visit2/P7.txt", "visit1/P7.txt"], {}),
        (["2-2.txt", "2-1.txt"], {"speaker_id": r"^(\d+)-"}),
        (["ana/2022-01-05.txt", "ana/2021-11-30.txt"], {"speaker_id": "folder"}),
    ],
)
def test_names_give_the_person_and_the_order(detector, tmp_path, names, options):
    table = predict_visits(detector, tmp_path, names, **options)
    assert table["follow_up"].tolist() == [1, 0] and table["reliable_change"][0] == "decrease"
    assert table["change"][0] == pytest.approx(-np.diff(logit(table["probability"].to_numpy())).item())
    assert np.isnan(table["change"][1])


def test_no_verdict_without_enough_stable_participants(detector, tmp_path):
    table = predict_visits(detector, tmp_path, ["c.txt", "b.txt", "a.txt"], same_person=True)
    assert table["reliable_change"].fillna("").tolist() == ["", "increase", ""]
    assert table["change"][2] > 0 and "too few stable participants" in table["note"][2]


def test_different_people_and_single_visit_models_get_no_change(detector, tmp_path):
    expected = ["file", "probability", "label", "threshold", "note"]
    for names in (["patient_1.txt", "patient_2.txt"], ["P7_v1.txt", "P8_v2.txt"], ["rev1.txt", "rev2.txt"]):
        assert list(predict_visits(detector, tmp_path, names)) == expected
    detector.card.change_reference = None
    assert list(predict_visits(detector, tmp_path, ["P7_v1.txt", "P7_v2.txt"])) == expected


def test_unknown_order_or_unscored_first_visit_gives_no_change(detector, tmp_path):
    table = predict_visits(detector, tmp_path, ["7_a.txt", "7_b.txt"], speaker_id="^(.*)_")
    assert table["change"].isna().all() and "order" in table["note"][0]
    write_files(tmp_path, {"short.txt": "the boy"})
    table = detector.predict([tmp_path / "short.txt", tmp_path / "7_a.txt"], same_person=True)
    assert table["change"].isna().all() and "first visit has no score" in table["note"][1]
    with pytest.raises(UserError, match="from first to last"):
        detector.predict(tmp_path, same_person=True)
    with pytest.raises(UserError, match="does not match short.txt"):
        detector.predict(tmp_path / "short.txt", speaker_id="^(.*)_")
