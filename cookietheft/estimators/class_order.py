"""Ordering class labels from least to most impaired. Alphabetical order is never assumed."""

import traceback
from collections.abc import Sequence
from multiprocessing import current_process
from threading import current_thread, main_thread
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import LabelEncoder

from cookietheft.corpora.classes import get_default_class
from cookietheft.errors import UserError


def recover_original_labels(labels: np.ndarray, inputs: object, classes: Sequence[Any] | None) -> list[Any]:
    """Return the user's original label for each of the sorted classes in `labels`.

    `cross_val_predict` and scikit-learn's ensembles encode the labels as integers in alphabetical order before they
    call `fit`, so AD arrives as 0 and Control as 1. The arguments do not show this, so the call stack is inspected.
    """
    codes = np.unique(labels).tolist()
    if labels.dtype.kind != "i" or codes != list(range(len(codes))):
        return codes
    if isinstance(classes, list | tuple | np.ndarray) and len(classes) == len(codes) and sorted(classes) != codes:
        return sorted(classes)
    callers = _find_encoding_callers()
    encoder = _find_label_encoder(callers[-1]) if callers else None
    if encoder and len(encoder.classes_) == len(codes):
        return encoder.classes_.tolist()
    corpus_labels = inputs.get("label") if isinstance(inputs, pd.DataFrame) else None
    if classes is not None or np.array_equal(np.asarray(corpus_labels), labels):
        return codes
    # In a worker the callers are not on the stack, but the corpus's `label` column may reveal the encoding.
    is_worker = current_process().name != "MainProcess" or current_thread() is not main_thread()
    is_encoded = corpus_labels is not None and len(set(zip(corpus_labels, labels))) == len(set(corpus_labels)) == len(
        codes
    )
    if not (callers or (is_worker and is_encoded)):
        return codes
    raise UserError(
        "scikit-learn has encoded the labels as integers, so the case class is unknown; list the original labels "
        "from least to most impaired, as in Classifier(..., classes=['Control', 'AD'])"
    )


def _find_encoding_callers() -> list[FrameType]:
    """Return the stack frames, innermost first, of the scikit-learn functions that may encode the labels."""
    callers = []
    for frame, _ in traceback.walk_stack(None):
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        is_ensemble = module.startswith(("sklearn.ensemble", "sklearn.multiclass"))
        predicts_scores = (
            function in ("cross_val_predict", "_fit_and_predict") and frame.f_locals.get("method") != "predict"
        )
        if is_ensemble or (module.startswith("sklearn.") and predicts_scores):
            callers.append(frame)
    return callers


def _find_label_encoder(caller: FrameType) -> LabelEncoder | None:
    """Return the `LabelEncoder` that `caller` used, or None. In a worker (n_jobs > 1), it is not on the stack."""
    members = [*caller.f_locals.values(), *getattr(caller.f_locals.get("self"), "__dict__", {}).values()]
    return next((member for member in members if isinstance(member, LabelEncoder)), None)


def sort_by_impairment(labels: list[Any], case: Any, classes: Sequence[Any] | None) -> list[Any]:
    """Return the distinct, sorted `labels` in order from least to most impaired."""
    if len(labels) < 2:
        raise UserError(f"y must contain at least two classes, got {len(labels)}")
    if classes is not None:
        return _validate_class_order(labels, case, classes)
    if len(labels) == 2:
        case = _resolve_case_label(labels, case)
        return sorted(labels, key=lambda label: label == case)
    if case is not None:
        raise UserError(f"case requires two classes, but y has {len(labels)}; pass classes=[...] instead")
    if labels != list(range(len(labels))):
        raise UserError(
            f"y has {len(labels)} classes; list them from least to most impaired, as in "
            "Classifier(..., classes=[...]), or use Regressor for a continuous outcome"
        )
    return labels


def _validate_class_order(labels: list[Any], case: Any, classes: Sequence[Any]) -> list[Any]:
    if isinstance(classes, str | set | frozenset):
        raise UserError(f"classes must be a list, from least to most impaired, got a {type(classes).__name__}")
    if case is not None:
        raise UserError("case and classes are mutually exclusive; pass only one")
    ordered_labels = list(classes)
    if len(ordered_labels) != len(labels) or set(ordered_labels) != set(labels):
        raise UserError(f"invalid classes={ordered_labels}: expected each of the labels {labels} exactly once")
    return ordered_labels


def _resolve_case_label(labels: list[Any], case: Any) -> Any:
    """Return the label of the case class.

    Without `case`, both labels must have a default class: of the codes 1 and 2, either could mean a case.
    """
    if case is not None:
        if case not in labels:
            raise UserError(f"invalid case={case!r}: expected one of the labels {labels}")
        return case
    default_classes = [int(label) if isinstance(label, bool) else get_default_class(str(label)) for label in labels]
    if set(default_classes) != {0, 1}:
        raise UserError(f"cannot infer the case class from the labels {labels}; pass Classifier(..., case=...)")
    return labels[default_classes.index(1)]
