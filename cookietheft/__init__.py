"""Detection of Alzheimer's disease from transcripts of speech. A research tool, not a diagnosis."""

import os
from importlib import import_module
from typing import Any

# By default, idle OpenMP and OpenBLAS threads spin, so one busy core slows training far more than its share.
# Both variables are read when torch or NumPy is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

# Resolved on first use, so that each command and stage imports only what it needs.
_MODULE_BY_NAME = {
    "read_transcript": "transcripts.read",
    "load_model": "prediction.model",
    "UserError": "errors",
    "read_corpus": "estimators.inputs",
    "Classifier": "estimators.estimators",
    "Regressor": "estimators.estimators",
}
__all__ = list(_MODULE_BY_NAME)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(name)
    return getattr(import_module(f"cookietheft.{_MODULE_BY_NAME[name]}"), name)
