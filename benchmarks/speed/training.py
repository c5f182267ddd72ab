"""The training time of the neural methods, on the 357 descriptions of the room by learners of English."""

import os

import numpy as np

from benchmarks.common import public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import measure_seconds, print_measurement
from cookietheft.methods.base import Dataset
from cookietheft.methods.neural.method import NeuralMethod
from cookietheft.methods.registry import get_default_settings, load_method

_STEP_COUNTS = select_size({"gpnet": 24, "transformer": 24, "bert_finetuned": 3}, {"gpnet": 1})


def _time_training(name: str, data: Dataset, step_count: int) -> float:
    """Return the time in seconds to fit the method `name` with `step_count` steps."""
    method = load_method(name, get_default_settings(name) | {"epochs": 1, "min_steps": 0})
    assert isinstance(method, NeuralMethod)
    method.fit(data.take(np.arange(4)))  # this warm-up loads the libraries
    rows = np.arange(min(len(data), step_count * method.batch))
    return measure_seconds(lambda: method.model_copy(update={"min_steps": step_count}).fit(data.take(rows)))


def main() -> None:
    """Print each method's time per training step."""
    if "COOKIETHEFT_DATA" not in os.environ:
        print("skipped: COOKIETHEFT_DATA is not set")
        return
    data = public_datasets.embed_table(public_datasets.load_english_learners("room"))
    for name, step_count in _STEP_COUNTS.items():
        seconds = _time_training(name, data, step_count)
        print_measurement(f"{name}, one step (mean of {step_count})", seconds / step_count, "s")
