"""The parameters and paths of a study, for its stages and commands."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cookietheft import paths
from cookietheft.params import StudyParams
from cookietheft.settings import load_yaml
from cookietheft.study.inputs import InputLocations, StudyInput, iter_file_entries, list_inputs
from cookietheft.study.speaker_names import SpeakerNames


@dataclass
class StudyContext:
    """A study's directories, with its parameters loaded on first use."""

    root: Path
    """The study's root directory, which holds the caches and the exclusions."""
    workspace: Path = Path()
    """The directory of params.yaml and the outputs. In a queued experiment, it is a copy of the study."""

    @cached_property
    def raw_params(self) -> Any:
        """The plain values of params.yaml, with unresolved paths."""
        return load_yaml(self.workspace / paths.PARAMS)

    @cached_property
    def params(self) -> StudyParams:
        """The validated params.yaml, with paths resolved for this machine."""
        return self.locations.resolve_params(self.raw_params)

    @cached_property
    def locations(self) -> InputLocations:
        """The locations of the study's inputs on this machine."""
        return InputLocations(self.root)

    @cached_property
    def inputs(self) -> list[StudyInput]:
        """The external files that params.yaml names."""
        return list_inputs(self.raw_params, self.locations)

    def read_stamp(self, name: str) -> str:
        """Return the text of the stamp `name`."""
        return (self.workspace / paths.STAMPS / name).read_text()

    def read_excluded_names(self, corpus: str) -> list[str]:
        """Return the transcripts that the stamp stage excluded from `corpus`, as names for `read_corpus`."""
        return json.loads(self.read_stamp(f"parse.{corpus}"))["excluded"]

    def prepare_output_path(self, path: Path) -> Path:
        """Return `path` within the workspace, after creating its parent directory."""
        (self.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        return self.workspace / path

    @cached_property
    def has_speaker_names(self) -> bool:
        """Whether params.yaml contains a speaker's name instead of a placeholder."""
        entries = (values for key, values in iter_file_entries(self.raw_params) if key.startswith("corpora."))
        return any(SpeakerNames(self.root).pseudonymize_entry(values) != values for values in entries)
