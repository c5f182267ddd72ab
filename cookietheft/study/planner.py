"""Converting options into runs, and adding the params.yaml entries that each method needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cookietheft.corpora.tasks import parse_task_option
from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.features.hub import MULTILINGUAL_HINT
from cookietheft.methods.base import Needs
from cookietheft.methods.registry import VARIANTS
from cookietheft.parallel.cost import DEFAULT_SAMPLE_LIMITS, NO_SAMPLE_LIMITS, format_cost_estimate
from cookietheft.parallel.text import validate_chunk_count
from cookietheft.params import (
    CurveSpec,
    EncoderSpec,
    FeatureSpec,
    ParallelFeatures,
    ParallelSpec,
    RunSpec,
    TranslationSpec,
)
from cookietheft.study.options import StudyOptions
from cookietheft.study.params_file import ParamsFile, make_unique_name
from cookietheft.study.pruning import remove_unused_inputs
from cookietheft.targets import BinaryTarget

_PAPER_POOLING_SETTINGS = VARIANTS["contrastive_paper"].overrides
_PAPER_BILINGUAL = "bilingual_paper"
_PAPER_FINE_TUNING_SETTINGS = {"repeats": None, "min_steps": 0}
DEFAULT_METHODS = ("ensemble", "contrastive", "tfidf", "bert_logistic")


class Preset(NamedTuple):
    """A paper's cross-validation protocol and the methods in its results table."""

    cv: dict[str, Any]
    method_overrides: dict[str, dict[str, Any]]
    parents: dict[str, str] = {}
    """For each model, the method entry from which its ablations inherit."""


PRESETS = {
    "guo": Preset(
        {"folds": 10, "repeats": 10},
        {"contrastive_paper": {}, "bilingual_paper": {}}
        | {f"contrastive_{name}": {} for name in ("monologue", "cls", "logistic", "svm")}
        | {f"bilingual_{name}": {} for name in ("no_cr_bi", "no_cr", "no_ae", "separate")}
        | dict.fromkeys(("translation_train", "translation_test"), _PAPER_POOLING_SETTINGS)
        | {"cnn": {"repeats": None}}
        | dict.fromkeys(
            ("bert_finetuned", "bert_frozen", "mbert_finetuned", "mbert_frozen"), _PAPER_FINE_TUNING_SETTINGS
        ),
        {"contrastive": "contrastive_paper", "bilingual": "bilingual_paper"},
    ),
    "liu": Preset(
        {"folds": 5, "repeats": 1, "split": "speaker", "beside": "transcript"},
        {name: {} for name in ("gpnet", "transformer", "transformer_fp")}
        | {name: {} for name in ("bert_cnn", "bert_rcnn", "bert_dpcnn", "bert_logistic", "ernie_dpcnn")},
    ),
}


def plan_runs(params_file: ParamsFile, options: StudyOptions, corpora: list[str]) -> None:
    """Add the requested runs on `corpora`.

    Raise if a requested method applies to none of the corpora. Such a method in a preset is skipped with a message.
    """
    preset = PRESETS[options.preset] if options.preset else Preset({}, {})
    params_file.params["cv"].update(preset.cv)
    for name in options.without:
        params_file.build_method(name)
    tuned = [params_file.set_tuned_method(name, grid, preset.parents) for name, grid in options.grids.items()]
    _update_run_inputs(params_file, tuned)
    requested = _list_requested_methods(params_file, options, corpora) + tuned
    labels_by_corpus: dict[str, list[str]] = {corpus: [] for corpus in corpora}
    for name in (name for name in dict.fromkeys([*requested, *preset.method_overrides]) if name not in options.without):
        errors = []
        for corpus in corpora:
            try:
                labels_by_corpus[corpus].append(add_run(params_file, options, corpus, name, preset))
            except MissingInputError as error:
                errors.append(f"{name} {error}")
        if len(errors) == len(corpora) and name in requested:
            raise UserError(errors[0])
        if len(errors) == len(corpora):
            print(f"Skipped: {errors[0]}.")
    runs = params_file.get_runs()
    if options.source and not any(
        runs[f"{corpus}-{label}"].source for corpus in labels_by_corpus for label in labels_by_corpus[corpus]
    ):
        raise UserError("no method uses --source; pass --parallel too, or name a cross-lingual method in --methods")
    for corpus, labels in labels_by_corpus.items():
        _add_downstream_entries(params_file, options, corpus, labels)
        if _PAPER_BILINGUAL in labels:
            _print_paper_cost(params_file, runs[f"{corpus}-{_PAPER_BILINGUAL}"])


def _update_run_inputs(params_file: ParamsFile, methods: list[str]) -> None:
    """Plan the existing runs of `methods` again, since a new grid may need other layers."""
    with remove_unused_inputs(params_file):
        for name, run in params_file.get_runs().items():
            if run.method in methods:
                encoder = params_file.get_section("features", run.features or "").get("encoder")
                planner = InputPlanner(params_file, StudyOptions(encoder=encoder), run.corpus)
                if (new_run := planner.build_run_spec(run.method, params_file.build_method(run.method).needs())) != run:
                    params_file.remove_entry("runs", run.run_group, name)
                    _set_run_entry(params_file, name, new_run)


def _print_paper_cost(params_file: ParamsFile, run: RunSpec) -> None:
    params = params_file.to_study_params()
    spec = params.parallel[params.parallel_features[str(run.parallel)].parallel]
    if not (spec.max_chunks or spec.max_text_mb) and spec.path.exists():  # a demo's text is generated later
        max_epochs = dict(params_file.build_method(run.method))["max_epochs"]
        print(format_cost_estimate(spec, params.cv.folds * params.cv.repeats, max_epochs))


def _list_requested_methods(params_file: ParamsFile, options: StudyOptions, corpora: list[str]) -> list[str]:
    names = list(options.methods)
    if not (options.methods or options.preset):
        if options.corpus:
            is_binary = isinstance(options.corpus.prediction_target, BinaryTarget)
            for candidates in (_list_parent_methods(params_file, options), DEFAULT_METHODS):
                names = names or [
                    name for name in candidates if is_binary or not params_file.build_method(name).needs().two_classes
                ]
        elif options.changes_encoder:  # compare encoders on each method that uses the study's encoder
            existing_methods = (run.method for run in params_file.get_runs().values() if run.corpus in corpora)
            names += [
                name
                for name in existing_methods
                if (needs := params_file.build_method(name).needs()).vectors
                and needs.encoder == "auto"
                and (options.encoder or not needs.layers)
            ]
        names += ["aligned"] if options.parallel else []
    if options.fit and not all(options.fit in params_file.get_run_labels(corpus) for corpus in corpora):
        names.append(options.fit)
    return names


def _list_parent_methods(params_file: ParamsFile, options: StudyOptions) -> list[str]:
    """Return the monolingual methods of the corpus from which a new analysis derives, starting with its main method."""
    if not options.parent_corpus:
        return []
    main_method = params_file.get_section("fit", options.parent_corpus, "method")
    runs = params_file.get_runs()
    methods = [run.method for run in runs.values() if run.corpus == options.parent_corpus and not run.source]
    return sorted(dict.fromkeys(methods), key=lambda name: name != main_method)


def add_run(
    params_file: ParamsFile, options: StudyOptions, corpus: str, name: str, preset: Preset | None = None
) -> str:
    """Add a run and return its label. An existing run with other inputs is kept, and the new run gets a suffix."""
    planner, parents = InputPlanner(params_file, options, corpus), preset.parents if preset else {}
    run = planner.build_run_spec(name, params_file.build_method(name, parents).needs())
    params_file.add_method(name, parents)
    if preset and (changes := preset.method_overrides.get(name)):
        params_file.set_entry("methods", name, value={**params_file.params["methods"][name], **changes})
    existing = {other.get_label(key): other for key, other in params_file.get_runs().items() if other.corpus == corpus}
    if equal_runs := [label for label, other in existing.items() if other == run]:
        return equal_runs[0]
    label = name
    if name in existing:
        label = make_unique_name(f"{name}_{planner.format_run_suffix(run, existing[name])}", set(existing))
        print(f"{corpus} already has a {name} run, so the new run is named {label}.")
    _set_run_entry(params_file, f"{corpus}-{label}", run)
    return label


def _set_run_entry(params_file: ParamsFile, name: str, run: RunSpec) -> None:
    values = params_file.locations.to_portable_entry(run.model_dump(mode="json", exclude_none=True))
    params_file.set_entry("runs", run.run_group, name, value=values)


def _add_downstream_entries(
    params_file: ParamsFile, options: StudyOptions, corpus: str, added_labels: list[str]
) -> None:
    if not (labels := params_file.get_run_labels(corpus)):
        return
    if corpus not in params_file.params["shortcuts"]:
        params_file.set_entry("shortcuts", value=[*params_file.params["shortcuts"], corpus])
    if options.fit in labels:
        main_method = options.fit
    elif options.parent_corpus and added_labels and not (options.methods or options.preset):
        main_method = added_labels[0]
    elif corpus not in params_file.get_section("fit") or "ensemble" in added_labels:
        main_method = "ensemble" if "ensemble" in labels else (added_labels or labels)[0]
    else:
        main_method = params_file.params["fit"][corpus]["method"]
    params_file.set_entry("fit", value={**params_file.get_section("fit"), corpus: {"method": main_method}})
    if count := options.permutations or params_file.get_section("permutations", corpus, "count"):
        params_file.set_entry("permutations", corpus, value={"method": main_method, "count": count})
    if options.figures and not isinstance(params_file.get_corpus_spec(corpus).prediction_target, BinaryTarget):
        raise UserError(f"--figures needs two classes, which {corpus} does not have; select another corpus with --to")
    for kind in options.figures:
        for label in added_labels or labels:
            params_file.set_entry("figures", kind, f"{corpus}-{label}", value=CurveSpec().model_dump())


def plan_external_tests(params_file: ParamsFile, options: StudyOptions, corpus: str) -> None:
    """Add a test on `corpus` of each fitted model in its language, or of the methods in `options.methods`."""
    fitted_corpora = [name for name in params_file.get_section("fit") if options.to in (None, name) and name != corpus]
    language, target_type = (
        params_file.get_language(corpus),
        type(params_file.get_corpus_spec(corpus).prediction_target),
    )
    fitted_corpora = [
        name for name in fitted_corpora if isinstance(params_file.get_corpus_spec(name).prediction_target, target_type)
    ]
    if not fitted_corpora:
        raise UserError(
            "--external found no model with the same target; pass the --classes or --target of a fitted model"
        )
    if not (
        fitted_corpora := [
            name for name in fitted_corpora if options.across_languages or params_file.get_language(name) == language
        ]
    ):
        raise UserError(
            f"--external found no model in {language}; add a corpus in that language first, or pass --across-languages"
        )
    for name in fitted_corpora:
        model_tasks, corpus_tasks = (
            parse_task_option(params_file.get_corpus_spec(corpus_name).task) for corpus_name in (name, corpus)
        )
        if len(model_tasks) > 1 and not corpus_tasks:
            raise UserError(
                f"the model of {name} combines tasks; "
                f"pass --task {','.join(model_tasks)}, or those of them that the corpus has"
            )
        for method in options.methods or [params_file.params["fit"][name]["method"]]:
            label = (
                method if method in params_file.get_run_labels(name) else add_run(params_file, options, name, method)
            )
            test: dict[str, object] = {"corpus": corpus, "fitted_on": name, "method": label}
            if params_file.get_language(name) != language:
                _validate_cross_lingual(params_file, f"{name}-{label}", language)
                test["across_languages"] = True
            params_file.set_entry("external", f"{corpus}-{name}-{label}", value=test)


def _validate_cross_lingual(params_file: ParamsFile, name: str, language: str) -> None:
    run = params_file.get_runs()[name]
    source = params_file.sources.get(run.corpus) if run.source else None
    if source and params_file.get_language(source) == language:
        return
    encoder = params_file.get_section("features", run.features).get("encoder", "auto") if run.features else None
    if not encoder or hub.is_monolingual(hub.resolve_encoder_name(encoder, params_file.get_language(run.corpus))):
        raise UserError(f"{name} cannot read {language}; {MULTILINGUAL_HINT}")


class MissingInputError(UserError):
    """A method needs something that this corpus does not have."""


@dataclass
class InputPlanner:
    """Finds or adds the params.yaml entries that a method needs in order to run on `corpus`."""

    params_file: ParamsFile
    options: StudyOptions
    corpus: str

    def build_run_spec(self, method: str, needs: Needs) -> RunSpec:
        """Return the spec of a run of `method`, or raise `MissingInputError` if its `needs` cannot be met."""
        if needs.two_classes and not isinstance(
            self.params_file.get_corpus_spec(self.corpus).prediction_target, BinaryTarget
        ):
            raise MissingInputError(
                "needs two classes, since its equations are binary; use --cases and --controls, or another method"
            )
        inputs: dict[str, str | Path | None] = {}
        if needs.source:
            inputs |= self._plan_transfer_inputs(needs, self.options.preset == "guo" or method == _PAPER_BILINGUAL)
        elif needs.vectors:
            inputs["features"] = self._plan_features(self.corpus, needs)
        if needs.word_vectors:
            inputs["word_vectors"] = self.options.word_vectors or self._get_existing_word_vectors(method)
        return RunSpec.parse({"corpus": self.corpus, "method": method} | inputs, "runs")

    def format_run_suffix(self, run: RunSpec, other: RunSpec) -> str:
        """Return a short suffix that distinguishes `run` from `other`, a run of the same method."""
        if run.features and other.features and run.features != other.features:
            return _format_encoder_difference(
                self._get_feature_spec(run.features), self._get_feature_spec(other.features)
            )
        return run.source if run.source and run.source != other.source else "2"

    def _get_existing_word_vectors(self, method: str) -> Path | None:
        existing = self.params_file.get_runs().get(f"{self.corpus}-{method}")
        return existing.word_vectors if existing else None

    def _get_feature_spec(self, name: str) -> FeatureSpec:
        return FeatureSpec.parse(self.params_file.get_section("features", name), f"features.{name}")

    def _plan_features(self, corpus: str, needs: Needs) -> str:
        default_spec = self._get_default_features(corpus)
        layer = needs.layers or self.options.layer
        changes: dict[str, object] = {} if layer is None else {"layer": layer}
        encoder = self.options.encoder if needs.encoder == "auto" else needs.encoder
        if encoder and encoder != default_spec.encoder:
            try:
                hub.resolve_encoder_name(encoder, self.params_file.get_language(corpus))
            except UserError:
                raise MissingInputError(
                    f"has no {encoder} model for {self.params_file.get_language(corpus)}; choose another encoder"
                ) from None
            changes |= {"encoder": encoder, "revision": None}
        return self._add_features(default_spec.model_copy(update=changes), default_spec)

    def _add_features(self, spec: FeatureSpec, default_spec: FeatureSpec) -> str:
        is_first = spec.corpus not in self.params_file.get_section("features")
        return self.params_file.add_entry(
            "features",
            spec.corpus if is_first else f"{spec.corpus}_{_format_encoder_difference(spec, default_spec)}",
            spec,
        )

    def _get_default_features(self, corpus: str) -> FeatureSpec:
        """Return the features of the corpus's first run, ignoring methods that specify an encoder."""
        specs, tuned_specs = [], []
        for run in self.params_file.get_runs().values():
            needs = self.params_file.build_method(run.method).needs()
            for name in filter(None, (run.features, run.source_features) if needs.encoder == "auto" else ()):
                if needs.layers:
                    tuned_specs.append(self._get_feature_spec(name).model_copy(update={"layer": EncoderSpec().layer}))
                else:
                    specs.append(self._get_feature_spec(name))
        specs += tuned_specs
        paths = {name: values["path"] for name, values in self.params_file.get_section("corpora").items()}
        same_corpus = [spec for spec in specs if spec.corpus == corpus]
        same_files = [spec for spec in specs if paths.get(spec.corpus) == paths[corpus]]  # so that they share vectors
        return next(iter(same_corpus + same_files), FeatureSpec(corpus=corpus)).model_copy(update={"corpus": corpus})

    def _plan_transfer_inputs(self, needs: Needs, is_paper_protocol: bool) -> dict[str, str]:
        if not (source := self.params_file.sources.get(self.corpus)):
            raise MissingInputError("needs a source corpus; pass --source")
        parallel = self._plan_parallel_text(source, is_paper_protocol) if needs.parallel else None
        names = {"target": self.corpus, "source": source}
        features = {side: self._plan_features(name, needs) for side, name in names.items() if side != needs.translate}
        if side := needs.translate:
            [(other, other_features)] = features.items()
            names[side] = self._plan_translation(names[side], names[other], side == "source")
            spec = self._get_feature_spec(other_features).model_copy(update={"corpus": names[side]})
            features[side] = self._add_features(spec, spec)
        run = {"features": features["target"], "source": names["source"], "source_features": features["source"]}
        if not parallel:
            return run | {"texts": names["target"]}
        parallel_features = ParallelFeatures(parallel=parallel, source=features["source"], target=features["target"])
        return run | {"parallel": self.params_file.add_entry("parallel_features", parallel, parallel_features)}

    def _plan_parallel_text(self, source: str, is_paper_protocol: bool) -> str:
        """Return the name of the `parallel` entry. The paper's protocol uses the whole text, unless --max-chunks."""
        languages, paths = (
            [self.params_file.get_language(name) for name in (source, self.corpus)],
            self.options.parallel,
        )
        if paths:
            values: dict[str, Any] = dict(
                zip(("path", "second"), paths), languages=languages, max_chunks=self.options.max_chunks
            )
            values |= {} if self.options.max_chunks or is_paper_protocol else DEFAULT_SAMPLE_LIMITS
            values |= {"lines": self.options.chunk_lines} if self.options.chunk_lines else {}
            spec = ParallelSpec.parse(values, "parallel")
            validate_chunk_count(spec)
            return self.params_file.add_entry("parallel", "_".join(languages), spec)
        if self.options.chunk_lines or self.options.max_chunks:
            raise UserError("--chunk-lines and --max-chunks describe parallel text; pass --parallel too")
        for name, values in self.params_file.get_section("parallel").items():
            if list((spec := self.params_file.to_study_params().parallel[name]).languages) == languages:
                if is_paper_protocol and DEFAULT_SAMPLE_LIMITS.items() <= values.items():
                    return self.params_file.add_entry("parallel", name, spec.model_copy(update=NO_SAMPLE_LIMITS))
                return name
        raise MissingInputError(f"needs parallel text in {' and '.join(languages)}; pass --parallel")

    def _plan_translation(self, corpus: str, other_corpus: str, is_source: bool) -> str:
        options, target_language = self.options, self.params_file.get_language(other_corpus)
        model = options.source_translator if is_source else options.translator
        translations_path = options.source_translations if is_source else options.translations
        for name, values in self.params_file.get_section("translations").items():
            if (values["corpus"], values["to"]) == (corpus, target_language) and not (model or translations_path):
                return name
        if target_language == self.params_file.get_language(corpus):
            raise MissingInputError("needs a source corpus in another language")
        spec = TranslationSpec(corpus=corpus, to=target_language, translator=model or "auto", given=translations_path)
        return self.params_file.add_entry("translations", f"{corpus}_in_{target_language}", spec)


def _format_encoder_difference(spec: EncoderSpec, other: EncoderSpec) -> str:
    parts = [Path(spec.encoder).name] if spec.encoder != other.encoder else []
    if spec.layer != other.layer:
        parts.append(f"layer{spec.layer}".replace("-", "_minus") if isinstance(spec.layer, int) else "layers")
    return "_".join(parts) or "2"
