"""A snapshot of the names that users' scripts and stored files depend on.

To add a name, add it to tests/public_names.json. Removing or renaming one needs an upgrade step in the changelog.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from typer.main import get_command

import cookietheft
from cookietheft.cli import app
from cookietheft.methods import base, linear
from cookietheft.methods.registry import MODELS, VARIANTS, load_method_class
from cookietheft.params import StudyParams
from cookietheft.prediction.model_card import ModelCard
from cookietheft.recordings.alignment import Alignment
from cookietheft.records import CorpusRecord, PermutationRecord, RunRecord
from cookietheft.schema import RecordingConditions, Timing
from cookietheft.settings import load_yaml
from cookietheft.study.exclusions.exclusion_list import Exclusion
from cookietheft.transcripts.transcript import Transcript
from cookietheft.transcripts.utterance import Utterance

ROOT = Path(__file__).parents[1]
EXPECTED = json.loads((ROOT / "tests/public_names.json").read_text())


def list_schema_keys(model):
    """Return every key of a pydantic model and of the models nested in it, without their class names."""
    schema = TypeAdapter(model).json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}


def list_parameters(function):
    return set(inspect.signature(function).parameters)


def collect_names():
    """Return the current names, by category."""
    stages = {name: stage.get("do", stage) for name, stage in load_yaml(ROOT / "dvc.yaml")["stages"].items()}
    outputs = (output for stage in stages.values() for output in stage["outs"] + stage.get("metrics", []))
    names = {"stages": set(stages), "outputs": {path for output in outputs for path in output}}
    for name, command in get_command(app).commands.items():
        options = (parameter for parameter in command.params if parameter.param_type_name == "option")
        names[f"command {name}"] = {option.opts[0] for option in options}
    names["methods"] = {*MODELS, *VARIANTS}
    names |= {f"method {name}": set(load_method_class(name).model_fields) for name in MODELS}
    stored = {
        "params.yaml": StudyParams,
        "model.json": ModelCard,
        "corpus record": CorpusRecord,
        "run.json": RunRecord,
        "permutation record": PermutationRecord,
        "exclude.txt": Exclusion,
    }
    names |= {name: list_schema_keys(model) for name, model in stored.items()}
    names |= {record.__name__: set(record._fields) for record in (Alignment, Timing, RecordingConditions)}
    names["package"] = {name for name in cookietheft.__all__ if getattr(cookietheft, name)}
    names |= {name: list_parameters(getattr(cookietheft, name)) for name in set(cookietheft.__all__) - {"UserError"}}
    names |= {"fit_standardised": list_parameters(linear.fit_standardised)}
    names |= {"score_linear": list_parameters(linear.score_linear)}
    names |= {"Method": set(vars(base.Method)), "Transcript": set(dir(Transcript)), "Utterance": set(dir(Utterance))}
    for contract in (base.Dataset, base.Fitted, base.Needs):
        names[contract.__name__] = {*vars(contract), *(field.name for field in dataclasses.fields(contract))}
    return names


@pytest.fixture(scope="module")
def actual_names():
    return collect_names()


@pytest.mark.parametrize("category", EXPECTED)
def test_public_names_include_snapshot(actual_names, category):
    assert set(EXPECTED[category].split()) <= actual_names[category]
