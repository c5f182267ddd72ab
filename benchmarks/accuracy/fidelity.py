"""The effect of 8-bit matrix multiplication in the encoder on each default method that uses embeddings.

A faster numeric format may be a default only if no method's AUC changes by more than 0.01 on a set of learners, or on
average over the clinical tasks. The quantization is simulated, with one scale per token and one per output channel.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.common import public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import print_measurement
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.registry import load_method
from cookietheft.params import CVConfig, EncoderSpec
from cookietheft.study.planner import DEFAULT_METHODS

_MAX_AUC_CHANGE = 0.01
_CV_CONFIG = CVConfig(folds=select_size(5, 2), repeats=select_size(3, 1))


class AucChange(NamedTuple):
    """A method's AUC with quantization minus its AUC without."""

    method: str
    auc: float


def _quantize_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `rows` as integers in [-127, 127], which bfloat16 represents exactly, and each row's scale."""
    scales = rows.abs().amax(1, keepdim=True).float() / 127
    return (rows / scales).round_().to(rows.dtype), scales


def embed_with_quantization(data: Dataset) -> Dataset:
    """Return `data` embedded again, with the encoder's linear layers quantized to 8 bits."""
    encoder = Encoder(EncoderSpec.from_manifest(data.vectors("dialogue").manifest))
    quantize_weight = cache(_quantize_rows)  # a tensor is hashed by its identity

    def apply_quantized_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        (tokens, token_scales), (weights, weight_scales) = _quantize_rows(x), quantize_weight(weight)
        return torch.addcmul(bias, (tokens @ weights.T) * token_scales, weight_scales.T).to(x.dtype)

    with patch("torch.nn.functional.linear", apply_quantized_linear):
        vectors = TokenVectors.from_arrays(encoder.embed_texts(data.table["dialogue"]), encoder.manifest)
    return Dataset(data.table, {"dialogue": vectors, "participant": vectors})


def iter_auc_changes(name: str, rows: pd.DataFrame) -> Iterator[AucChange]:
    """Print each method's AUC without and with quantization, on the same folds, and yield the change."""
    unquantized = public_datasets.embed_table(rows)
    datasets = unquantized, embed_with_quantization(unquantized)
    folds = list(iter_folds(make_folds(rows, _CV_CONFIG, unquantized.target)))
    for method_name in DEFAULT_METHODS:
        if (method := load_method(method_name, {})).needs().vectors:
            before, after = (_compute_mean_auc(cross_validate(method, data, folds).scores) for data in datasets)
            print(f"  {name}, {method_name}: AUC {before:.3f} unquantized, {after:.3f} in 8 bits", flush=True)
            yield AucChange(method_name, after - before)


def _compute_mean_auc(scores: pd.DataFrame) -> float:
    return float(np.mean([roc_auc_score(rows["label"], rows["score"]) for _, rows in scores.groupby("repeat")]))


def main() -> None:
    """Print each method's absolute change in AUC, on the clinical tasks and on the learners."""
    clinical_changes = pd.DataFrame(
        [
            change
            for name in public_datasets.PUBLIC_TASKS
            for change in iter_auc_changes(name, public_datasets.load_public_task(name))
        ]
    )
    for method, change in clinical_changes.groupby("method")["auc"].mean().items():
        print_measurement(
            f"clinical tasks, {method}: absolute change in mean AUC", abs(change), "", at_most=_MAX_AUC_CHANGE
        )
    for name in ("restaurant", "room"):
        for method, change in iter_auc_changes(name, public_datasets.load_english_learners(name)):
            print_measurement(
                f"learners, {name}, {method}: absolute change in AUC", abs(change), "", at_most=_MAX_AUC_CHANGE
            )
