"""`cookietheft init` and `cookietheft add`, and the demo that a study contains until a real corpus is added."""

import getpass
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cookietheft import paths
from cookietheft.corpora.audio import validate_recordings
from cookietheft.corpora.conditions import Condition
from cookietheft.corpora.corpus import Corpus, format_corpus_summary
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.metadata.tables import get_column_role
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.errors import UserError
from cookietheft.evaluation.folds import iter_folds, make_folds, validate_task_sizes
from cookietheft.evaluation.permutations import find_exchangeable_blocks
from cookietheft.features import hub
from cookietheft.features.grammar import load_tagger
from cookietheft.methods.fitting import validate_case_count
from cookietheft.methods.registry import load_method
from cookietheft.params import CorpusSpec, CVConfig, ParallelSpec
from cookietheft.runtime.files import remove_tree
from cookietheft.runtime.git import run_git
from cookietheft.settings import get_params_entry
from cookietheft.study import demo, inputs, study_directory
from cookietheft.study.exclusions.resolver import ExclusionResolver
from cookietheft.study.gitignore import update_gitignore
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.params_validation import validate_params
from cookietheft.study.planner import DEFAULT_METHODS, plan_external_tests, plan_runs
from cookietheft.study.pruning import remove_corpora

_INITIAL_FILES = (".gitignore", ".dvcignore", ".dvc/.gitignore", "data/README.md")
_TARGET_OPTIONS = ("cases", "controls", "classes", "target", "covariates")
_IN_PLACE_OPTIONS = {
    "covariates",
    "decimal",
    "is_missing",
    "is_real",
    "sensitivity",
    "follows_diagnosis",
    "tagger",
    "date_column",
}
"""The options that update a corpus's entry in place. Any other option creates a new entry for the same files."""
_PROVISIONAL_CORPUS_NAME = "new corpus"
_DVC_CONFIG = '[core]\n    analytics = false\n    check_update = false\n[cache]\n    type = "reflink,hardlink,copy"\n'


def create_study(root: Path, options: StudyOptions) -> None:
    """Create a study in the new or empty directory `root`, and make its first commit."""
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise UserError(
            f"{root} exists and is not an empty directory; "
            "choose a new directory, or use `cookietheft add` inside a study"
        )
    if not shutil.which("git"):
        raise UserError("git is not installed, and a study needs it")
    change = _StudyChange(ParamsFile.create_empty(root), options)
    if options.corpus:
        change.apply_options()
    else:
        if options.corpus_overrides:
            raise UserError(
                f"--{next(iter(options.corpus_overrides)).replace('_', '-')} describes a corpus; pass --corpus too"
            )
        change.validate_no_corpus_options()
        change.add_source([])
        add_demo(change.params_file, options)
    change.validate()
    root_existed = root.exists()
    try:
        _write_study(root, change)
    except BaseException:
        if root.exists():
            remove_tree(root)
        if root_existed:
            root.mkdir(exist_ok=True)
        raise


def extend_study(root: Path, options: StudyOptions) -> None:
    """Add the corpus or methods in `options` to the study at `root`."""
    if not options.has_additions:
        raise UserError(
            "nothing to add; pass an option such as --corpus, --methods, --preset, --tune, --encoder, --target or --fit"
        )
    change = _StudyChange(ParamsFile.read(root), options)
    if options.corpus and not options.external and change.params_file.get_section("demo"):
        remove_demo(change.params_file)
    change.apply_options()
    change.validate()
    change.save()


@dataclass
class _StudyChange:
    """A pending change to a study. Nothing is written before `save`, which follows `validate`."""

    params_file: ParamsFile
    options: StudyOptions
    loaded_corpora: dict[str, Corpus] = field(default_factory=dict)

    @cached_property
    def resolver(self) -> ExclusionResolver:
        return ExclusionResolver(self.params_file.root, self.params_file.params)

    def apply_options(self) -> None:
        if self.options.corpus_overrides:
            self._apply_corpus_options()
        params_file, options = self.params_file, self.options
        if options.corpus:
            targets = [self._add_corpus(options.corpus, options.exclude, options.name)]
            if (self.loaded_corpora[targets[0]].table["partition"] == "test").any() and not options.external:
                params_file.params["cv"]["beside"] = params_file.params["cv"].get("beside") or "official"
        else:
            self.validate_no_corpus_options()
            targets = (
                [options.to]
                if options.to
                else list(params_file.get_section("fit") or params_file.get_section("corpora"))
            )
            for name in targets:
                get_params_entry(params_file.params, "corpora", name)
        targets = self.add_source(targets)
        if options.across_languages and not options.external:
            raise UserError("--across-languages is for an external test; pass --external too")
        if options.external and options.tune:
            raise UserError("--tune and --external are mutually exclusive; add the tuned method first")
        if options.external:
            plan_external_tests(params_file, options, targets[0])
        else:
            plan_runs(params_file, options, targets)

    def _apply_corpus_options(self) -> None:
        """Apply corpus options that came without --corpus, by updating the existing entries or requesting a new one."""
        params_file, options = self.params_file, self.options
        corpora = [options.to] if options.to else list(params_file.get_section("fit"))
        if (
            len({params_file.get_corpus_spec(name).path for name in corpora}) != 1
            and not options.corpus_overrides.keys() <= _IN_PLACE_OPTIONS
        ):
            raise UserError("the corpus is ambiguous; select one of the study's corpora with --to NAME")
        if options.corpus_overrides.keys() <= _IN_PLACE_OPTIONS and not options.name:
            for name in corpora:
                spec = CorpusSpec.parse(
                    params_file.get_corpus_spec(name).model_dump() | options.corpus_overrides, "corpus"
                )
                self.loaded_corpora[name] = read_corpus(spec, self.resolver.resolve()[name])
                for key in options.corpus_overrides:
                    params_file.set_entry("corpora", name, key, value=getattr(spec, key))
            return
        if corpora[0] in params_file.get_section("demo"):
            raise UserError("the demo's corpus options cannot be changed; add a real corpus with --corpus")
        changes_target = not options.corpus_overrides.keys().isdisjoint(_TARGET_OPTIONS[:-1])
        existing_values = params_file.get_corpus_spec(corpora[0]).model_dump(
            exclude={*_TARGET_OPTIONS, "match"} if changes_target else None
        )
        if "target" in options.corpus_overrides or str(options.corpus_overrides.get("classes")).count(",") > 1:
            existing_values["sensitivity"] = None
        if "target" in options.corpus_overrides:  # a continuous outcome is predicted whatever the diagnosis
            conditions = {text: Condition.parse(text).column for text in existing_values["where"]}
            existing_values["where"] = [
                text for text, column in conditions.items() if get_column_role(column) != "label"
            ]
        if existing_values["where"] and "where" not in options.corpus_overrides:
            print(f"Kept --where {', '.join(existing_values['where'])} from {corpora[0]}; pass --where to replace it.")
        spec = CorpusSpec.parse(existing_values | options.corpus_overrides, "corpus")
        self.options = options.model_copy(update={"corpus": spec, "corpus_overrides": {}, "parent_corpus": corpora[0]})

    def validate_no_corpus_options(self) -> None:
        if self.options.name:
            raise UserError(
                "--name applies to a new corpus or prediction target; pass --corpus, --classes or --target too"
            )
        if self.options.external or self.options.exclude:
            raise UserError(
                "--external and --exclude describe a corpus; pass --corpus too, or use `cookietheft forget`"
            )

    def add_source(self, targets: list[str]) -> list[str]:
        """Add the source corpus, if any, and return the corpora in `targets` other than the source."""
        if not self.options.source:
            return targets
        source = self._add_corpus(self.options.source, self.options.source_exclude)
        if not (transfer_targets := [name for name in targets if name != source]):
            raise UserError("--source needs a different target corpus; pass --corpus")
        self.params_file.sources |= dict.fromkeys(transfer_targets, source)
        return transfer_targets

    def _add_corpus(self, spec: CorpusSpec, excluded: list[str], name: str | None = None) -> str:
        # An equal entry keeps its name, and equality depends on the language, which is known only after reading.
        corpus = read_corpus(spec, self.resolver.add_corpus(_PROVISIONAL_CORPUS_NAME, spec, excluded))
        validate_recordings(corpus, spec)
        name = self.params_file.add_corpus(corpus.manifest.spec.model_copy(update={"language": corpus.language}), name)
        self.resolver.rename_corpus(_PROVISIONAL_CORPUS_NAME, name)
        self.loaded_corpora[name] = corpus
        return name

    def validate(self) -> None:
        params_file = self.params_file
        validate_params(params_file.params, params_file.root, params_file.locations)
        study_inputs = inputs.list_inputs(params_file.params, params_file.locations)
        inputs.validate_inputs(study_inputs, params_file.locations)
        for study_input in study_inputs:
            if study_input.is_model and not study_input.key.endswith("tagger"):
                hub.resolve_model(str(params_file.locations.resolve_path(study_input.raw_path)))
        for name, corpus in self.loaded_corpora.items():
            _validate_corpus(
                corpus, params_file.get_corpus_spec(name), params_file.to_study_params().get_cv_config(name)
            )
            if name in params_file.get_section("permutations"):
                find_exchangeable_blocks(aggregate_by_visit(corpus.table), params_file.params["cv"]["split"])
        for name, corpus in self.loaded_corpora.items():
            print(f"{name}: {format_corpus_summary(corpus)}", *corpus.notes, sep="\n  ")

    def save(self) -> None:
        self.resolver.save()
        self.params_file.save()


def _validate_corpus(corpus: Corpus, spec: CorpusSpec, cv: CVConfig) -> None:
    """Raise the errors that would otherwise stop a later stage."""
    table = aggregate_by_visit(corpus.table)
    folds = make_folds(table, cv, corpus.target)
    validate_task_sizes(corpus.table, corpus.target)
    if spec.sensitivity:
        cases = table["group"].where(table["label"] == 1)
        validate_case_count(min(cases.iloc[fold.train].nunique() for fold in iter_folds(folds)), spec.sensitivity)
    if spec.tagger:
        load_tagger(spec.tagger, table["language"].iloc[0])


def _write_study(root: Path, change: _StudyChange) -> None:
    for name in _INITIAL_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(study_directory.TEMPLATE_DIRECTORY / name, root / name)
    update_gitignore(root)
    (root / ".dvc" / "config").write_text(_DVC_CONFIG)
    study_directory.refresh_study(root)
    change.save()
    inputs.write_inputs_lock(
        root / paths.INPUTS_LOCK,
        change.params_file.params,
        inputs.InputHasher(change.params_file.locations, change.params_file.params),
    )
    run_git(root, "init", check=True)
    # DVC commits experiments too, and fails without an identity.
    for key, value in (("user.name", getpass.getuser()), ("user.email", f"{getpass.getuser()}@localhost")):
        if run_git(root, "config", key).returncode:
            run_git(root, "config", key, value, check=True)
    run_git(root, "add", "--all", check=True)
    run_git(root, "commit", "--message", "Start the study", check=True)


def add_demo(params_file: ParamsFile, options: StudyOptions) -> None:
    """Add the demo, with the methods in `options` or else the demo's default methods."""
    for name, settings in demo.DEMO_CORPORA.items():
        params_file.set_entry("demo", name, value=settings)
        path = paths.DEMO / name
        if "language" in settings:
            params_file.add_corpus(CorpusSpec(path=path, language=str(settings["language"])))
        else:
            params_file.add_entry(
                "parallel", name, ParallelSpec(path=path, languages=("en", "zh"), lines=demo.CHUNK_LINES)
            )
    params_file.sources["synthetic_zh"] = "synthetic_en"
    params_file.params["cv"].update(demo.CV_OVERRIDES)
    if options.methods or options.preset:
        plan_runs(params_file, options, list(demo.EXTRA_METHODS))
    else:
        for corpus, extra_methods in demo.EXTRA_METHODS.items():
            plan_runs(params_file, options.model_copy(update={"methods": [*DEFAULT_METHODS, *extra_methods]}), [corpus])
    for name in demo.METHOD_OVERRIDES.keys() & params_file.get_section("methods").keys():
        params_file.params["methods"][name].update(demo.METHOD_OVERRIDES[name])


def remove_demo(params_file: ParamsFile) -> None:
    """Remove the demo's entries, and reset each of its reduced settings that the user has not changed."""
    demo_names = list(params_file.get_section("demo"))
    remove_corpora(params_file, demo_names)
    for name in set(params_file.get_section("parallel")).intersection(demo_names):
        params_file.remove_entry("parallel", name)
    _restore_defaults(params_file.params["cv"], demo.CV_OVERRIDES, CVConfig().model_dump())
    for name, values in params_file.get_section("methods").items():
        model = params_file.to_study_params().resolve_method_settings(name)["model"]
        if model in demo.METHOD_OVERRIDES:
            _restore_defaults(values, demo.METHOD_OVERRIDES[model], load_method(model, {}).model_dump())
    print("Replaced the demo with your corpus, and reset the demo's reduced settings to their defaults.")


def _restore_defaults(values: dict[str, object], overrides: dict[str, int], defaults: dict[str, object]) -> None:
    values.update({key: defaults[key] for key, value in overrides.items() if values.get(key) == value})
