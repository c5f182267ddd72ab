"""The options that several commands share, generated from the fields of the settings classes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import typer

from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.settings import Settings
from cookietheft.study.options import StudyOptions


class OptionSpec(NamedTuple):
    """The type and help text of a command-line option."""

    value_type: Any
    help: str


OptionSpecs = dict[str, OptionSpec]


def _build_option_specs(model: type[Settings]) -> OptionSpecs:
    """Return an option for each field that has a description.

    Paths and integers keep their types. A field that defaults to False is a flag, and `where` and `tune` repeat.
    `model` parses the other values from strings.
    """
    options = {}
    for name, field in model.model_fields.items():
        members = [getattr(member, "__origin__", member) for member in get_args(field.annotation)]
        value_type = next((member for member in members if member in (Path, int)), str)
        if field.default is False:
            value_type = bool
        elif name in ("where", "tune"):
            value_type = list[str]
        if field.description:
            options[name] = OptionSpec(list[Path] if field.annotation == list[Path] else value_type, field.description)
    return options


_READ_OPTIONS = _build_option_specs(CorpusSpec)
_EXCLUDE_OPTION = {"exclude": OptionSpec(list[str], "A file or participant to exclude. Can be repeated.")}
CORPUS_OPTIONS = (
    {"corpus": OptionSpec(Path, "A directory or zip archive of transcripts, or a table with a text column.")}
    | _READ_OPTIONS
    | _EXCLUDE_OPTION
)
_TARGET_CORPUS_ONLY_OPTIONS = (
    "classes",
    "target",
    "covariates",
    "match",
    "sensitivity",
    "follows_diagnosis",
    "tagger",
    "date_column",
)
METHOD_OPTIONS = _build_option_specs(StudyOptions)
TRANSFER_OPTIONS = {
    "source": OptionSpec(Path, "A source corpus for cross-lingual transfer, all of which is used for training.")
}
TRANSFER_OPTIONS |= {
    name: METHOD_OPTIONS.pop(name) for name in ("parallel", "chunk_lines", "max_chunks", "translator", "translations")
}
TRANSFER_OPTIONS |= {
    f"source_{name}": OptionSpec(value_type, f"Like --{name.replace('_', '-')}, for the source corpus.")
    for name, (value_type, _) in (_READ_OPTIONS | _EXCLUDE_OPTION | TRANSFER_OPTIONS).items()
    if name not in ("source", "parallel", "chunk_lines", "max_chunks", *_TARGET_CORPUS_ONLY_OPTIONS)
}


def add_options(**panels: OptionSpecs) -> Callable[[Any], Any]:
    """Return a decorator that adds options, grouped by help panel, to a command that accepts `**options`."""
    added_parameters = [
        _build_parameter(name, *spec, panel) for panel, options in panels.items() for name, spec in options.items()
    ]

    def decorate_command(command: Any) -> Any:
        declared_parameters = [
            parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"
        ]
        command.__signature__ = inspect.Signature(declared_parameters + added_parameters)
        command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in declared_parameters + added_parameters
        }
        return command

    return decorate_command


def _build_parameter(name: str, value_type: Any, help_text: str, panel: str) -> inspect.Parameter:
    flag = [f"--{name.replace('_', '-')}"] if value_type is bool else []  # omits the --no-* flag
    option = typer.Option(*flag, help=help_text, rich_help_panel=panel, show_default=False)
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def build_corpus_spec(options: dict[str, Any], role: str = "corpus") -> CorpusSpec | None:
    """Return the spec for `role` (`corpus` or `source`), or None if its path option is absent."""
    prefix = "" if role == "corpus" else f"{role}_"
    values = _collect_read_options(options, prefix)
    if values and not options[role]:
        raise UserError(f"--{(prefix + next(iter(values))).replace('_', '-')} describes a corpus; pass --{role} too")
    if not options[role]:
        return None
    from cookietheft.corpora.layouts import apply_layout_defaults  # imported lazily to keep `--help` fast

    return apply_layout_defaults(CorpusSpec.parse(values | {"path": _resolve_paths(options[role])}, role))


def _collect_read_options(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    values = {name: _resolve_paths(options[prefix + name]) for name in _READ_OPTIONS if options.get(prefix + name)}
    return values | {name: resolve_model_option(values[name]) for name in ("recogniser", "tagger") if name in values}


def build_study_options(options: dict[str, Any]) -> StudyOptions:
    """Return the validated options of `init` or `add`."""
    raw_values = {name: value for name, value in options.items() if name in StudyOptions.model_fields}
    values = {name: _resolve_paths(value) for name, value in raw_values.items() if value not in (None, "", [])}
    for name in ("encoder", "translator", "source_translator"):
        if name in values:
            values[name] = resolve_model_option(values[name])
    values["source"] = build_corpus_spec(options, "source")
    if options["corpus"]:
        values["corpus"] = build_corpus_spec(options)
    else:
        values["corpus_overrides"] = _collect_read_options(options)
    return StudyOptions.parse(values, "options")


def resolve_model_option(raw_value: str) -> str:
    """Return the absolute path of a local model directory, or else `raw_value` as a Hugging Face or spaCy name."""
    is_directory = any((Path(raw_value).expanduser() / name).exists() for name in ("config.json", "config.cfg"))
    return str(_resolve_paths(Path(raw_value))) if is_directory else raw_value


def _resolve_paths(value: Any) -> Any:
    """Make the paths in `value` absolute, because commands change directory to the study's root."""
    if isinstance(value, list):
        return list(map(_resolve_paths, value))
    return value.expanduser().resolve() if isinstance(value, Path) else value
