"""Models that were saved in format 1 reproduce their original scores."""

import json

import pytest

import cookietheft
from tests.support.factories import TESTS_DIRECTORY

EXPECTED_SCORES = json.loads((TESTS_DIRECTORY / "format1" / "scores.json").read_text())["models"]


@pytest.mark.parametrize("name", EXPECTED_SCORES)
def test_format1_model_reproduces_original_scores(format1_directory, name):
    model = cookietheft.load_model(format1_directory / "models" / name)
    actual = model.predict(format1_directory / f"new-{name[:2]}")["probability"]
    assert actual.tolist() == pytest.approx(EXPECTED_SCORES[name], abs=1e-4)
