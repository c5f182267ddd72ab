"""The demo study: synthetic text, with settings reduced so that a first run takes a few minutes."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cookietheft import paths
from cookietheft.corpora.synthetic import write_synthetic_corpus, write_synthetic_subtitles
from cookietheft.runtime.files import walk_files
from cookietheft.runtime.outputs import replace_generated_files

DEMO_CORPORA: dict[str, dict[str, Any]] = {
    "synthetic_en": {"language": "en", "people": 48, "seed": 0},
    "synthetic_zh": {"language": "zh", "people": 36, "seed": 0},
    "synthetic_subtitles": {"films": 20, "lines": 40, "seed": 0},
}
EXTRA_METHODS = {"synthetic_en": ["gpnet", "transformer"], "synthetic_zh": ["aligned", "bilingual"]}
CV_OVERRIDES = {"folds": 4, "repeats": 2}
METHOD_OVERRIDES = {
    "bilingual": {"hidden": 128, "max_epochs": 30},
    "gpnet": {"width": 32, "epochs": 15, "min_steps": 30},
}
CHUNK_LINES = 5


def write_demo_corpora(demo: dict[str, dict[str, Any]]) -> None:
    """Generate the demo's corpora. This is fast, and the pipeline then treats them like any other input."""
    for name, settings in demo.items():
        with TemporaryDirectory() as temporary_name:
            directory = Path(temporary_name)
            (write_synthetic_subtitles if "films" in settings else write_synthetic_corpus)(directory, **settings)
            contents = {
                path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in walk_files(directory)
            }
        replace_generated_files(paths.DEMO / Path(name).name, contents)
