"""Small configurations of the built-in methods that train quickly, and a nearest-neighbour method."""

from dataclasses import replace

import numpy as np
import pytest

from cookietheft.methods.base import Fitted, Method
from cookietheft.methods.registry import load_method
from tests.support.factories import (
    make_bilingual_dataset,
    make_dataset,
)

NEURAL_SETTINGS = {"epochs": 1, "min_steps": 30, "lr": 0.01}
GPNET_SETTINGS = NEURAL_SETTINGS | {"model": "gpnet", "width": 16}
FINE_TUNING_SETTINGS = {"epochs": 1, "min_steps": 25, "lr": 0.003}
SMALL_METHOD_SETTINGS = {
    "tfidf": {},
    "perplexity": {},
    "tfidf_tuned": {"model": "tfidf", "tune": {"c": "0.1,10"}},
    "bert_logistic": {},
    "ensemble": {},
    "contrastive": {},
    "translation": {},
    "aligned": {},
    "bilingual": {"hidden": 16, "lr": 0.01, "max_epochs": 12},
    "gpnet": GPNET_SETTINGS,
    "transformer": GPNET_SETTINGS | {"purification": "none"},
    "transformer_fp": GPNET_SETTINGS | {"purification": "project"},
    "gpnet_words": GPNET_SETTINGS | {"input": "words", "embedding": 16},
    "cnn": NEURAL_SETTINGS | {"width": 8, "embedding": 16},
    "bert_cnn": NEURAL_SETTINGS | {"width": 8},
    "bert_rcnn": NEURAL_SETTINGS | {"width": 8},
    "bert_dpcnn": NEURAL_SETTINGS | {"width": 8, "blocks": 3},
    "bert_frozen": FINE_TUNING_SETTINGS | {"lr": 0.01},
    "bert_finetuned": FINE_TUNING_SETTINGS,
    "mbert_frozen": FINE_TUNING_SETTINGS | {"lr": 0.01},
    "mbert_finetuned": FINE_TUNING_SETTINGS,
}
parametrize_methods = pytest.mark.parametrize("name", SMALL_METHOD_SETTINGS)


def make_method_and_dataset(name, directory, encoder, count, strength):
    """Return the small configuration of method `name`, and a dataset of `count` rows with the inputs it needs."""
    method = load_method(name, SMALL_METHOD_SETTINGS[name])
    if method.needs().parallel:
        return method, make_bilingual_dataset(directory, count, strength)
    data = make_dataset(count + 20, 32, strength, manifest={"encoder": str(encoder), "revision": None, "layer": 2})
    source = data.take(np.arange(count, count + 20)) if method.needs().source else None
    return method, replace(data.take(np.arange(count)), source=source)


class NearestNeighbor(Method):
    """A 1-nearest-neighbour model, which recognizes a participant who is also in the training set."""

    def fit(self, data):
        return Fitted({"known": data.vectors("participant").compute_means(), "labels": data.labels})

    def score(self, fitted, data):
        differences = data.vectors("participant").compute_means()[:, None] - fitted.arrays["known"]
        return fitted.arrays["labels"][np.square(differences).sum(2).argmin(1)]
