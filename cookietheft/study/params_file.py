"""Editing a study's params.yaml while preserving its comments."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.methods.base import Method
from cookietheft.methods.registry import MODELS, VARIANTS, get_default_settings, load_method
from cookietheft.methods.tuning import TunedMethod
from cookietheft.params import GRID_KEY, INHERIT, CorpusSpec, CVConfig, ReportSettings, RunSpec, StudyParams
from cookietheft.runtime.files import replace_atomically
from cookietheft.settings import Settings, escape_interpolation, get_params_entry, load_yaml
from cookietheft.study.inputs import InputLocations
from cookietheft.transcripts.language import normalize_language_code

_DOCS_COMMENT = "docs/reference/parameters.md explains every key"
_REQUIRED_CORPUS_KEYS = {"path", "language", "cases", "controls", "labels", "speaker_id", "task", "participant"}
_MAX_LINE_WIDTH = 78
"""The maximum line width. DVC wraps longer lines whenever it sets a parameter."""


class ParamsFile:
    """An editable params.yaml. Nothing is written before `save`."""

    def __init__(self, root: Path, params: Any) -> None:
        self.root, self.params, self.locations = root, params, InputLocations(root)
        self.sources: dict[str, str] = {}
        """The source corpus of each target corpus, for cross-lingual transfer."""
        for run in self.get_runs().values():
            if run.source:
                self.sources[run.corpus] = (
                    self.get_section("translations").get(run.source, {}).get("corpus", run.source)
                )

    @classmethod
    def read(cls, root: Path) -> Self:
        """Return the params.yaml of the study at `root`."""
        return cls(root, load_yaml(root / paths.PARAMS, "rt"))

    @classmethod
    def create_empty(cls, root: Path) -> Self:
        """Return an unsaved file that has only the required sections, with their defaults."""
        params_file = cls(root, CommentedMap())
        for name, values in (
            ("cv", CVConfig().model_dump()),
            ("shortcuts", []),
            ("report", ReportSettings().model_dump()),
        ):
            params_file.set_entry(name, value=values)
        params_file.params.yaml_add_eol_comment(_DOCS_COMMENT, "cv")
        return params_file

    def save(self) -> None:
        """Write the file as DVC would write it, so that an experiment changes only the line of its parameter."""
        self.locations.speaker_names.save()
        with replace_atomically(self.root / paths.PARAMS) as temporary_path:
            temporary_path.write_text(_dump_yaml(YAML().load(_dump_yaml(self.params))), encoding="utf-8")

    def pseudonymize_speaker_names(self) -> None:
        """Replace each speaker's name in the corpus entries with its placeholder."""
        for corpus, values in self.get_section("corpora").items():
            for key, value in self.locations.speaker_names.pseudonymize_entry(values).items():
                if value != values[key]:
                    self.set_entry("corpora", corpus, key, value=value)

    def get_section(self, *keys: str) -> Any:
        """Return the section at the nested `keys`, or an empty dictionary if it is absent."""
        section = self.params
        for key in keys:
            section = section.get(key) or {}
        return section

    def set_entry(self, *keys: str, value: Any) -> None:
        """Set the entry at the nested `keys`, creating its sections if necessary."""
        parent = self.params
        for key in keys[:-1]:
            if not parent.get(key):
                self._insert(parent, key, CommentedMap())
            parent = parent[key]
            parent.fa.set_block_style()
        self._insert(parent, keys[-1], _apply_yaml_style(keys[-1], value, 2 * (len(keys) - 1)))

    def remove_entry(self, *keys: str) -> None:
        """Remove an entry, and any section that becomes empty."""
        del self.get_section(*keys[:-1])[keys[-1]]
        if len(keys) > 1 and not self.get_section(*keys[:-1]):
            self.remove_entry(*keys[:-1])

    def _insert(self, parent: Any, key: str, value: Any) -> None:
        order = list(StudyParams.model_fields)
        if parent is self.params and key not in parent:
            parent.insert(sum(existing_key in order[: order.index(key)] for existing_key in parent), key, value)
        else:
            parent[key] = value

    def to_study_params(self) -> StudyParams:
        """Return the validated parameters, with paths resolved for this machine."""
        return self.locations.resolve_params(self.params)

    def get_runs(self) -> dict[str, RunSpec]:
        """Return the runs of every group, by name."""
        return {
            name: RunSpec.parse(run, f"runs.{name}")
            for group in self.get_section("runs").values()
            for name, run in group.items()
        }

    def get_run_labels(self, corpus: str) -> list[str]:
        """Return the display labels of the runs on `corpus`."""
        return [run.get_label(name) for name, run in self.get_runs().items() if run.corpus == corpus]

    def get_language(self, corpus: str) -> str:
        """Return the normalized language code of `corpus`, or `und` if it is not set."""
        return normalize_language_code(get_params_entry(self.params, "corpora", corpus, "language") or "und")

    def get_corpus_spec(self, name: str) -> CorpusSpec:
        """Return the validated entry of the corpus `name`, with local paths."""
        return CorpusSpec.parse(
            self.locations.resolve_entry(get_params_entry(self.params, "corpora", name)), f"corpora.{name}"
        )

    def build_method(self, name: str, parents: Mapping[str, str] | None = None) -> Method:
        """Return the method `name` with the study's settings, or else with those that `add_method` would write."""
        values, variant = get_default_settings(name), VARIANTS.get(name)
        if name in self.get_section("methods"):
            values = self.to_study_params().resolve_method_settings(name)
        elif parents and variant and variant.inherits_settings and variant.model in parents:
            values = self.build_method(parents[variant.model]).model_dump() | values
        return load_method(name, values, self.root / paths.CUSTOM_METHODS)

    def add_method(self, name: str, parents: Mapping[str, str]) -> None:
        """Add the method `name` with every key, so that `dvc exp run -S` can set any of them.

        `parents` maps a model to the entry from which its ablations inherit.
        """
        if name in self.get_section("methods"):
            return
        values, variant = self.build_method(name).model_dump(mode="json"), VARIANTS.get(name)
        if variant and variant.inherits_settings:
            parent = parents.get(variant.model, variant.model)
            self.add_method(parent, parents)
            values = {"parent": parent} | dict.fromkeys(values, INHERIT) | variant.overrides
        elif variant:
            values = {"model": variant.model} | values
        self.set_entry("methods", name, value=values)
        if name not in MODELS and not variant:  # a custom method may not parse `a,b` as a list
            self.params["methods"][name].update(
                {key: setting for key, setting in values.items() if isinstance(setting, list)}
            )
            self.params["methods"][name].fa.set_block_style()

    def set_tuned_method(self, parent: str, grid: Mapping[str, str], parents: Mapping[str, str]) -> str:
        """Add or replace the method that tunes `parent` over `grid`, and return its name."""
        if parent.endswith("_tuned") or isinstance(self.build_method(parent), TunedMethod):
            raise UserError(f"--tune takes the untuned method; pass --tune {parent.removesuffix('_tuned')}.KEY=VALUES")
        self.add_method(parent, parents)
        name = f"{parent}_tuned"
        existing = self.get_section("methods", name)
        if existing and (GRID_KEY not in existing or existing.get("parent") != parent):
            raise UserError(f"methods.{name} exists, and is not a tuned {parent}; rename or remove it first")
        inherited = {key: existing.get(key, INHERIT) for key, _ in self.build_method(parent) if key not in grid}
        self.set_entry("methods", name, value={"parent": parent, GRID_KEY: grid} | inherited)
        self.build_method(name)
        if existing and existing[GRID_KEY] != grid:
            print(f"The new grid of {name} replaces its previous one.")
        return name

    def add_corpus(self, spec: CorpusSpec, name: str | None = None) -> str:
        """Add a corpus and return its entry's name, which by default comes from its path."""
        omitted_keys = {
            key for key, value in spec if value == CorpusSpec.model_fields[key].default
        } - _REQUIRED_CORPUS_KEYS
        default_name = spec.path.stem if spec.path.is_file() else spec.path.name
        if default_name in self.get_section("corpora") and (spec.target or spec.match):
            default_name += f"_{spec.target or 'matched'}"
        entry_name = self.add_entry("corpora", name or default_name, spec, omitted_keys)
        if name and entry_name != name:
            raise UserError(
                f"cannot use --name {name!r}: the study already has that name or an identical corpus entry, or the "
                "name has characters other than letters, digits and _"
            )
        return entry_name

    def add_entry(self, section: str, name: str, spec: Settings, omitted_keys: set[str] | None = None) -> str:
        """Add an entry and return its name, which is unique and safe in a shell command. An equal entry is reused."""
        values = self.locations.to_portable_entry(spec.model_dump(mode="json", exclude=omitted_keys))
        for entry_name, existing in self.get_section(section).items():
            if type(spec).parse(existing, f"{section}.{entry_name}") == type(spec).parse(values, section):
                return entry_name
        namespace_sections = ("corpora", "translations") if section in ("corpora", "translations") else (section,)
        name = make_unique_name(
            name, {existing_name for other in namespace_sections for existing_name in self.get_section(other)}
        )
        self.set_entry(section, name, value=values)
        return name


def make_unique_name(name: str, existing_names: set[str]) -> str:
    """Return `name` with only letters, digits and _, and with a numeric suffix if it is in `existing_names`."""
    stem = re.sub(r"\W+", "_", name).strip("_") or "corpus"
    numbered = (f"{stem}_{number}" for number in range(2, len(existing_names) + 3))
    return next(candidate for candidate in (stem, *numbered) if candidate not in existing_names)


def _apply_yaml_style(key: str, value: Any, indent: int) -> Any:
    """Return `value` styled for YAML, with a mapping on one line where it fits.

    DVC writes each item of a list on a separate line, so lists of names are joined with commas.
    """
    value = escape_interpolation(value)
    if isinstance(value, list | tuple):
        should_join = key != "shortcuts" and value and all(map(_is_name, value))  # DVC loops over shortcuts
        return ",".join(value) if should_join else list(value)
    if not isinstance(value, Mapping):
        return value
    styled = CommentedMap({name: _apply_yaml_style(name, member, indent + 2) for name, member in value.items()})
    styled.fa.set_flow_style()
    line = _dump_yaml({key: styled}).rstrip("\n")
    if "\n" in line or indent + len(line) > _MAX_LINE_WIDTH or None in value.values():
        styled.fa.set_block_style()
    return styled


def _is_name(item: Any) -> bool:
    return isinstance(item, str) and item == item.strip() != "" and "," not in item


def _dump_yaml(values: Any) -> str:
    text = io.StringIO()
    YAML().dump(values, text)
    return text.getvalue()
