"""Regenerates the manual's tables of options and parameters from the code. Run `python docs/generate.py`."""

import re
from pathlib import Path
from typing import Any, get_args, get_origin

from typer.main import get_command

from cookietheft.cli import app
from cookietheft.cli.options import CORPUS_OPTIONS, METHOD_OPTIONS, TRANSFER_OPTIONS, OptionSpecs
from cookietheft.methods.registry import MODELS, load_method_class
from cookietheft.params import CorpusSpec, StudyParams
from cookietheft.settings import Settings

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
_GENERATED_SECTION = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.S)


def render_options() -> str:
    """Return the Markdown tables of the commands and of their shared options."""
    option_groups = {
        "Corpus options, for `check`, `init`, `add` and `validate`": CORPUS_OPTIONS,
        "Methods, for `init` and `add`": METHOD_OPTIONS,
        "Cross-lingual transfer, for `init` and `add`": {
            name: spec for name, spec in TRANSFER_OPTIONS.items() if "source_" not in name
        },
    }
    lines = ["## Commands", "", "| Command | Description | Specific options |", "|---|---|---|"]
    commands: Any = get_command(app)
    for name, command in commands.commands.items():
        declared = [option for option in command.params if getattr(option, "rich_help_panel", None) is None]
        arguments = "".join(f" {option.name.upper()}" for option in declared if option.param_type_name == "argument")
        specific = [_format_specific_option(option) for option in declared if option.param_type_name == "option"]
        lines.append(f"| `{name}{arguments}` | {command.help} | {'<br>'.join(specific)} |")
    for title, specs in option_groups.items():
        lines += ["", f"## {title}", "", *_format_option_table(specs)]
    return "\n".join(lines) + "\n"


def _format_specific_option(option: Any) -> str:
    is_explained_below = option.name in CORPUS_OPTIONS and option.help == CORPUS_OPTIONS[option.name].help
    return f"`{option.opts[0]}`" + ("" if is_explained_below else f": {option.help}")


def _format_option_table(specs: OptionSpecs) -> list[str]:
    rows = [f"| `--{name.replace('_', '-')}` | {option.help} |" for name, option in specs.items()]
    return ["| Option | Meaning |", "|---|---|", *rows]


def render_parameters() -> str:
    """Return the Markdown table of the sections of params.yaml, with their keys and defaults."""
    lines = ["| Section | Keys, with their defaults |", "|---|---|"]
    for name, field in StudyParams.model_fields.items():
        section: Any = field.annotation
        while get_origin(section) is dict:
            name, section = f"{name}.*", get_args(section)[1]
        if isinstance(section, type) and issubclass(section, Settings) and section is not CorpusSpec:
            lines.append(f"| `{name}` | {_format_keys(section)} |")
    lines += [f"| `methods.{name}` | {_format_keys(load_method_class(name))} |" for name in MODELS]
    return "\n".join(lines) + "\n"


def _format_keys(section: type[Settings]) -> str:
    def format_key(name: str, default: Any) -> str:
        text = ",".join(map(str, default)) if isinstance(default, list | tuple) else str(default)
        return f"`{name}={text.lower()}`" if text not in ("", "None", "PydanticUndefined") else f"`{name}`"

    return " ".join(format_key(name, field.default) for name, field in section.model_fields.items())


def pages() -> dict[Path, str]:
    """Return the text of each page, by path, with its generated section up to date."""
    sections = {
        REFERENCE_DIRECTORY / "options.md": render_options(),
        REFERENCE_DIRECTORY / "parameters.md": render_parameters(),
    }
    return {
        path: _GENERATED_SECTION.sub(section.replace("\\", "\\\\"), path.read_text(encoding="utf-8"))
        for path, section in sections.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
