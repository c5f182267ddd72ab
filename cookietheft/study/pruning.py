"""Removing entries from params.yaml, together with the entries that depend on them or that only they use."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cookietheft.study.params_file import ParamsFile
from cookietheft.study.params_validation import REFERENCES

_INPUT_SECTIONS = ("parallel_features", "parallel", "features", "translations")
"""The sections that only provide inputs to runs. An entry refers only to later sections, and to `corpora`."""


@contextmanager
def remove_unused_inputs(params_file: ParamsFile) -> Iterator[None]:
    """Remove the embeddings, translations and parallel text whose last user is removed within the context."""
    previously_used = _find_used_entries(params_file)
    yield
    for section in _INPUT_SECTIONS:
        unused = previously_used - _find_used_entries(params_file)
        for name in [name for name in params_file.get_section(section) if (section, name) in unused]:
            params_file.remove_entry(section, name)


def _find_used_entries(params_file: ParamsFile) -> set[tuple[str, str]]:
    return {target for _, _, target in _iter_references(params_file)}


def _iter_references(params_file: ParamsFile) -> Iterator[tuple[str, str, tuple[str, str]]]:
    """Yield the section and name of each entry that refers to another, with that entry's section and name."""
    runs = {name: run.model_dump() for name, run in params_file.get_runs().items()}
    for section, references in REFERENCES.items():
        for name, values in (runs if section == "runs" else params_file.get_section(section)).items():
            for key, target_sections in references.items():
                yield from ((section, name, (target, values.get(key) or "")) for target in target_sections)


def remove_corpora(params_file: ParamsFile, names: Collection[str]) -> None:
    """Remove the corpora `names`, and every entry that depends on one of them."""
    removed = {("corpora", name) for name in names}
    references = list(_iter_references(params_file))
    while dependents := {(section, name) for section, name, target in references if target in removed} - removed:
        removed |= dependents
    with remove_unused_inputs(params_file):
        remove_runs(params_file, [name for section, name in removed if section == "runs"])
        for section, name in removed | {("demo", name) for name in names}:
            if section != "runs" and name in params_file.get_section(section):
                params_file.remove_entry(section, name)
    params_file.set_entry("shortcuts", value=[name for name in params_file.params["shortcuts"] if name not in names])
    params_file.sources = {
        corpus: source for corpus, source in params_file.sources.items() if corpus not in names and source not in names
    }


def remove_runs(params_file: ParamsFile, names: Collection[str]) -> None:
    """Remove the runs `names`, with their curves and tests. A corpus that loses its main method gets another."""
    runs = params_file.get_runs()
    for name in names:
        params_file.remove_entry("runs", runs[name].run_group, name)
    for kind, curves in list(params_file.get_section("figures").items()):
        for name in set(curves).intersection(names):
            params_file.remove_entry("figures", kind, name)
    for name, test in list(params_file.get_section("external").items()):
        if f"{test['fitted_on']}-{test['method']}" in names:
            params_file.remove_entry("external", name)
    for section in ("fit", "permutations"):
        for corpus, entry in list(params_file.get_section(section).items()):
            if f"{corpus}-{entry['method']}" not in names:
                continue
            if labels := params_file.get_run_labels(corpus):
                main_method = params_file.get_section("fit", corpus, "method")
                entry["method"] = next(label for label in (main_method, "ensemble", labels[0]) if label in labels)
            else:
                params_file.remove_entry(section, corpus)
