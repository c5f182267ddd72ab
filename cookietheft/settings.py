"""Reading params.yaml and validating its sections."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from ruamel.yaml import YAML, YAMLError

from cookietheft.errors import UserError

Precision = Literal["auto", "float32", "bfloat16"]
_ESCAPED_INTERPOLATION = "＄{"
"""A full-width dollar sign. DVC would remove a backslash escape when it rewrites params.yaml."""


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a hint that gives the choice closest to `value`, or else lists all `choices`."""
    choices = list(choices)
    close_matches = get_close_matches(value, choices, n=1)
    return f"did you mean {close_matches[0]}?" if close_matches else f"use one of: {', '.join(choices)}"


def load_yaml(path: Path, typ: str = "safe") -> Any:
    """Return the file parsed as YAML 1.2, as in DVC. YAML 1.1 would parse `1e-5` as a string."""
    try:
        return YAML(typ=typ).load(path)
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def get_params_entry(params: Any, *keys: str) -> Any:
    """Return the value at the nested `keys`, or raise a `UserError` that names the missing key."""
    for depth, key in enumerate(keys):
        if not isinstance(params, dict) or key not in params:
            hint = format_suggestion(key, params) if isinstance(params, dict) and params else "add it"
            raise UserError(f"params.yaml has no {'.'.join(keys[: depth + 1])}; {hint}")
        params = params[key]
    return params


def split_names(value: Any) -> Any:
    """Return a list of names. `A,B` is equivalent to `[A, B]`."""
    if isinstance(value, list | tuple):
        return value
    return [name.strip() for name in str("" if value is None else value).split(",") if name.strip()]


def parse_value_list(values: Any, key: str) -> list[Any]:
    """Return `values` as a list. A string is parsed as the items of a YAML list, such as `0.1,null,[a,b]`."""
    if not isinstance(values, str):
        items = values if isinstance(values, Iterable) else [values]
        return [item.item() if hasattr(item, "item") else item for item in items]  # converts NumPy's scalars
    try:
        return list(YAML(typ="safe", pure=True).load(f"[{values}]"))
    except YAMLError:
        raise UserError(f"invalid {key}={values!r}: expected values separated by commas, as in 0.1,1,10") from None


AsList = BeforeValidator(split_names)
NameList = Annotated[list[str], AsList]


def escape_interpolation(value: Any) -> Any:
    """Return a string or list with each `${` escaped, which `dvc exp run -S` would evaluate. `Settings` reverts it."""
    return _replace_in_strings(value, "${", _ESCAPED_INTERPOLATION)


def _replace_in_strings(value: Any, old: str, new: str) -> Any:
    if isinstance(value, list):
        return [_replace_in_strings(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) and old in value else value


class Settings(BaseModel):
    """A section of params.yaml. The defaults of its fields are the product's defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _unescape_interpolation(cls, value: Any) -> Any:
        return _replace_in_strings(value, _ESCAPED_INTERPOLATION, "${")

    @classmethod
    def parse(cls, values: Any, parent_key: str = "") -> Self:
        """Return `values` validated, or raise a `UserError` that names the invalid key, prefixed by `parent_key`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key also causes a missing-key error, so report the unknown key first.
            first_error = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            keys = [part for part in first_error["loc"] if isinstance(part, str) and re.fullmatch(r"[^\[\]]+", part)]
            key = ".".join(filter(None, [parent_key, *keys])) or "params.yaml"
            if first_error["type"] == "extra_forbidden":
                hint = format_suggestion(keys[-1], _get_section_class(cls, keys[:-1]).model_fields)
                raise UserError(f"{key} is not a parameter; {hint}") from None
            raise UserError(f"{key}: {first_error['msg'].removeprefix('Value error, ')}") from None


def _get_section_class(section: Any, keys: list[str]) -> Any:
    """Return the settings class at the nested `keys`, each of which is a field name or an entry name."""
    for key in keys:
        section = get_args(section)[1] if get_origin(section) is dict else section.model_fields[key].annotation
    return section


def define_option(default: Any, help_text: str) -> Any:
    """Return a field that is also a command-line option."""
    return Field(default, description=help_text)
