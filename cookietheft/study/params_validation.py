"""Validating params.yaml before the first stage runs."""

import re
from pathlib import Path
from typing import Any

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.methods.registry import load_method
from cookietheft.params import StudyParams
from cookietheft.settings import get_params_entry
from cookietheft.study.inputs import InputLocations
from cookietheft.targets import BinaryTarget

_TEXT_SECTIONS = ("corpora", "translations")
REFERENCES: dict[str, dict[str, tuple[str, ...]]] = {
    "features": {"corpus": _TEXT_SECTIONS},
    "parallel_features": {"parallel": ("parallel",), "source": ("features",), "target": ("features",)},
    "translations": {"corpus": ("corpora",)},
    "external": {"corpus": ("corpora",)},
    "runs": {
        "corpus": ("corpora",),
        "texts": _TEXT_SECTIONS,
        "source": _TEXT_SECTIONS,
        "parallel": ("parallel_features",),
        "features": ("features",),
        "source_features": ("features",),
    },
}
"""For each section, and each key of its entries, the sections whose entries the key may refer to."""


def validate_params(raw_params: Any, root: Path, locations: InputLocations | None = None) -> None:
    """Raise a `UserError` for the first invalid value in params.yaml."""
    params = (locations or InputLocations(root)).resolve_params(raw_params)
    sections = {name: entries for name, entries in params if isinstance(entries, dict)} | {"runs": params.all_runs}
    for section, entries in sections.items():
        for name, values in entries.items():
            if not re.fullmatch(r"\w[\w-]*", name):  # DVC puts names into commands unquoted
                raise UserError(f"params.yaml: invalid name {name!r}; rename it, using only letters, digits, _ and -")
            for key, referenced_sections in REFERENCES.get(section, {}).items():
                if (reference := getattr(values, key)) and not any(
                    reference in sections[referenced_section] for referenced_section in referenced_sections
                ):
                    get_params_entry(sections, referenced_sections[0], reference)
    for name in params.shortcuts:
        get_params_entry(sections, "corpora", name)
    _validate_runs(params, root)
    _validate_run_references(params)


def _validate_runs(params: StudyParams, root: Path) -> None:
    if not params.all_runs:
        raise UserError("params.yaml has no runs; add some with `cookietheft add --methods NAMES`")
    for group, entries in params.runs.items():
        for name, run in entries.items():
            key = f"runs.{group}.{name}"
            needs = load_method(
                run.method, params.resolve_method_settings(run.method), root / paths.CUSTOM_METHODS
            ).needs()
            if missing_input := needs.find_missing_input(run):
                raise UserError(
                    f"{key} lacks {missing_input}; delete it, and add its method again with `cookietheft add`"
                )
            if needs.two_classes and not isinstance(params.corpora[run.corpus].prediction_target, BinaryTarget):
                raise UserError(f"{run.method} needs two classes; delete {key}")
            if group != run.run_group:
                raise UserError(f"{key} belongs under runs.{run.run_group}")


def _validate_run_references(params: StudyParams) -> None:
    required_runs = {f"fit.{corpus}": params.get_main_run_name(corpus) for corpus in params.fit}
    required_runs |= {
        f"permutations.{corpus}": f"{corpus}-{test.method}" for corpus, test in params.permutations.items()
    }
    required_runs |= {f"external.{name}": f"{test.fitted_on}-{test.method}" for name, test in params.external.items()}
    required_runs |= {f"figures.{kind}.{run}": run for kind, curves in params.figures.items() for run in curves}
    for key, run in required_runs.items():
        if run not in params.all_runs:
            raise UserError(f"{key} needs a run called {run}; add it with `cookietheft add --methods`")


def fetch_models(params: StudyParams) -> None:
    """Download the pretrained models now, so that a missing one cannot fail a stage hours into a run."""
    languages = {name: corpus.language for name, corpus in params.corpora.items()}
    languages |= {name: translation.to for name, translation in params.translations.items()}
    models = []
    for features in params.features.values():
        if language := languages[features.corpus]:
            models.append((hub.resolve_encoder_name(features.encoder, language), features.revision))
    for translation in params.translations.values():
        if (language := languages[translation.corpus]) and not translation.given:
            models.append((translation.resolve_model_name(language), translation.revision))
    for model in dict.fromkeys(models):
        hub.resolve_model(*model)
