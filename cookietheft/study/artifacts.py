"""The tables, vectors and scores that a study's stages write, and the inputs of each run."""

from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cookietheft import paths
from cookietheft.corpora.validation.duplicates import compute_overlap_mask
from cookietheft.errors import UserError
from cookietheft.evaluation.folds import Fold, iter_folds
from cookietheft.features.store import open_store
from cookietheft.methods.base import Dataset, Method, Needs
from cookietheft.methods.registry import get_model_name, load_method
from cookietheft.methods.tasks import split_by_task
from cookietheft.parallel.shards import ParallelVectors
from cookietheft.params import EncoderSpec, RunSpec, StudyParams
from cookietheft.records import CorpusRecord, RunRecord, read_parquet
from cookietheft.runtime.checkpoints import Checkpoints
from cookietheft.runtime.files import stream_lines
from cookietheft.runtime.hashing import hash_file, hash_values
from cookietheft.study.context import StudyContext
from cookietheft.targets import BinaryTarget
from cookietheft.transcripts.language import tokenize_words


class PreparedRun(NamedTuple):
    """A run's spec and record, with its method and data loaded."""

    spec: RunSpec
    method: Method
    data: Dataset
    record: RunRecord


@dataclass(frozen=True)
class ArtifactStore:
    """Reads and writes a study's tables, vectors and scores."""

    study: StudyContext

    def read_table(self, corpus: str) -> pd.DataFrame:
        """Return the transcript table of a corpus or translation."""
        return read_parquet(self.study.workspace / paths.get_table_path(corpus))

    def read_corpus_record(self, corpus: str) -> CorpusRecord:
        """Return the record of a corpus or translation."""
        return CorpusRecord.read(self.study.workspace / paths.get_corpus_record_path(corpus))

    def read_folds(self, corpus: str) -> list[Fold]:
        """Return the cross-validation folds of `corpus`."""
        return list(iter_folds(read_parquet(self.study.workspace / paths.get_folds_path(corpus))))

    def read_run_record(self, run_directory: Path) -> RunRecord:
        """Return the record in `run_directory`."""
        return RunRecord.read(self.study.workspace / run_directory / "run.json")

    def read_scores(
        self, run_directory: Path, kind: Literal["scores", "inner", "tasks"] = "scores"
    ) -> pd.DataFrame | None:
        """Return a run's held-out (`scores`), inner-fold (`inner`) or per-task (`tasks`) scores, or None if absent."""
        path = self.study.workspace / run_directory / f"{kind}.parquet"
        return read_parquet(path) if path.exists() else None

    def compute_table_hash(self, corpus: str) -> str:
        """Return the hash of the transcript table of `corpus`."""
        return hash_file(self.study.workspace / paths.get_table_path(corpus))

    def load_dataset(self, corpus: str, features: str | None = None) -> Dataset:
        """Return the dataset of `corpus`, with the embeddings of the `features` entry, if any."""
        table, target = self.read_table(corpus), self.read_corpus_record(corpus).target
        if features is None:
            return Dataset(table, target=target)
        store_directory = self.study.workspace / paths.VECTORS / features
        speech_columns = open_store(store_directory).manifest["speech"]
        # All speech columns use one memory map, because each map counts towards the memory commit limit.
        vectors = open_store(store_directory, (text for column in speech_columns for text in table[column]))
        vectors = replace(vectors, manifest=self.study.locations.resolve_entry(vectors.manifest))
        rows_by_column = np.arange(len(vectors)).reshape(len(speech_columns), -1)
        return Dataset(
            table, {column: vectors.take(rows) for column, rows in zip(speech_columns, rows_by_column)}, target=target
        )

    def prepare_run(self, name: str) -> PreparedRun:
        """Return the run `name`, validated and ready for cross-validation."""
        params = self.study.params
        raw_entry = next(group[name] for group in self.study.raw_params["runs"].values() if name in group)
        spec = RunSpec.parse(raw_entry, f"runs.{name}")  # its record must be the same on every machine
        method = load_method(
            spec.method, params.resolve_method_settings(spec.method), self.study.workspace / paths.CUSTOM_METHODS
        )
        if missing_input := method.needs().find_missing_input(spec):
            raise UserError(
                f"{spec.method} needs {missing_input}, which its run lacks; use `cookietheft add` to configure it"
            )
        validate_layers(params, spec, method.needs())
        sensitivity = params.corpora[spec.corpus].sensitivity
        transcripts, overlap = self._load_inputs(spec, sensitivity)
        data = split_by_task(transcripts)
        if method.needs().two_classes and not isinstance(data.target, BinaryTarget):
            raise UserError(f"{spec.method} needs two classes; delete its run on {spec.corpus}")
        method.check(transcripts)
        record = RunRecord(
            run=spec,
            model=get_model_name(method),
            parameters=method.model_dump(mode="json"),
            changed_parameters=method.model_dump(mode="json", exclude_defaults=True),
            settings=method.describe(),
            encoder=self._read_encoder_spec(spec.features) if spec.features and method.needs().vectors else None,
            sensitivity=sensitivity,
            source_language=data.source.language if data.source else None,
            source_transcripts=len(data.source or ()),
            overlap=overlap,
            probabilities=method.needs().probabilities or (bool(data.tasks) and isinstance(data.target, BinaryTarget)),
            transcripts=self.compute_table_hash(spec.corpus),
            inputs=hash_values(
                self.study.read_stamp(f"evaluate.{name}"), data.target.model_dump(), self._hash_inputs(spec)
            ),
        )
        return PreparedRun(spec, method, self._attach_checkpoints(data, record.inputs), record)

    def load_finished_run(self, name: str, *checkpoint_key: object) -> PreparedRun:
        """Return the cross-validated run `name`.

        `checkpoint_key` holds the other inputs of the caller's computation. Without it, no checkpoints are attached.
        """
        record = self.read_run_record(paths.SCORES / name)
        assert record.run
        method = load_method(record.model, record.parameters, self.study.workspace / paths.CUSTOM_METHODS)
        data = split_by_task(self._load_inputs(record.run, record.sensitivity)[0])
        return PreparedRun(
            record.run,
            method,
            self._attach_checkpoints(data, record.inputs, *checkpoint_key) if checkpoint_key else data,
            record,
        )

    def write_scores(
        self,
        run_directory: Path,
        scores: pd.DataFrame | None,
        record: RunRecord,
        inner: pd.DataFrame | None = None,
        tasks: pd.DataFrame | None = None,
    ) -> None:
        """Write `record`, and each table that is not None, to `run_directory`."""
        record.write(self.study.workspace / run_directory / "run.json")
        for kind, table in (("scores", scores), ("inner", inner), ("tasks", tasks)):
            if table is not None:
                table.to_parquet(self.study.workspace / run_directory / f"{kind}.parquet")

    def write_curve_points(self, kind: str, name: str, run: PreparedRun, points: pd.DataFrame) -> None:
        """Write the `shrinking` or `masking` curve of the run `name`, and delete its checkpoints."""
        labels = pd.DataFrame({"corpus": run.spec.corpus, "method": run.spec.get_label(name)}, points.index)
        labels.join(points).to_parquet(self.study.workspace / paths.get_curve_path(kind, name))
        run.data.checkpoints.clear()

    def _load_inputs(self, spec: RunSpec, sensitivity: float | None) -> tuple[Dataset, int]:
        """Return a run's data, and the number of source participants excluded for being in both corpora."""
        data, overlap = self.load_dataset(spec.texts or spec.corpus, spec.features), 0
        if spec.word_vectors:
            data = attach_word_vectors(data, self.study.locations.resolve_path(spec.word_vectors.as_posix()))
        if spec.source:
            parallel = self.study.workspace / paths.PARALLEL / spec.parallel if spec.parallel else None
            data, overlap = attach_source_corpus(
                data, self.load_dataset(spec.source, spec.source_features), parallel, spec
            )
        return replace(data, sensitivity=sensitivity), overlap

    def _hash_inputs(self, spec: RunSpec) -> list[str]:
        """Return the hashes of the files that change whenever one of the run's inputs does."""
        files = [paths.get_folds_path(spec.corpus)]
        files += [paths.get_table_path(name) for name in (spec.texts or spec.corpus, spec.source) if name]
        files += [paths.VECTORS / name / "manifest.json" for name in (spec.features, spec.source_features) if name]
        files += [paths.PARALLEL / spec.parallel / "manifest.json"] if spec.parallel else []
        return [hash_file(self.study.workspace / path) for path in files]

    def _read_encoder_spec(self, features: str) -> EncoderSpec:
        return EncoderSpec.from_manifest(open_store(self.study.workspace / paths.VECTORS / features).manifest)

    def _attach_checkpoints(self, data: Dataset, *key: object) -> Dataset:
        return replace(data, checkpoints=Checkpoints(self.study.root / paths.CHECKPOINTS / hash_values(*key)))


def validate_layers(params: StudyParams, run: RunSpec, needs: Needs) -> None:
    """Raise unless the features of `run` hold exactly the layers among which its method chooses, if there are any."""
    for name in filter(None, (run.features, run.source_features)):
        if needs.layers and params.features[name].layer != needs.layers:
            raise UserError(
                f"{run.method} tunes layer over {list(needs.layers)}, which differs from features.{name}.layer; "
                "set both to the same list, or repeat `cookietheft add --tune` with the new layers"
            )


def attach_source_corpus(data: Dataset, source: Dataset, parallel: Path | None, spec: RunSpec) -> tuple[Dataset, int]:
    """Return `data` with `source` attached, and the number of speakers dropped from `source` for being in both."""
    overlap_mask = compute_overlap_mask(data.table, source.table)
    filtered_source = source.take(np.flatnonzero(~overlap_mask))
    if np.bincount(filtered_source.labels, minlength=2).min() < 2:
        raise UserError(f"nearly all of {spec.source}'s speakers are also in {spec.corpus}; use another source")
    transfer_data = replace(data, source=filtered_source, parallel=ParallelVectors(parallel) if parallel else None)
    return transfer_data, source.table["speaker"][overlap_mask].nunique()


def attach_word_vectors(data: Dataset, path: Path) -> Dataset:
    """Return `data` with the pretrained vectors of its vocabulary, read from `path`."""
    texts = [*data.table["dialogue"], *data.table["participant"]]
    vocabulary = {word for text in texts for word in tokenize_words(text.lower())}
    return replace(data, word_vectors=read_word_vectors(path, vocabulary))


def read_word_vectors(path: Path, vocabulary: Container[str]) -> dict[str, np.ndarray]:
    """Return the vectors of the lower-case words in `vocabulary`. Of several case variants, the first is used."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for line_number, line in enumerate(stream_lines(path.name, lambda: path.open("rb")), 1):
        word, numbers = line.replace("\t", " ").lstrip(" ").partition(" ")[::2]  # a word may hold a no-break space
        if (
            word.lower() not in vocabulary
            or word.lower() in vectors
            or (line_number == 1 and len(numbers.split()) == 1)
        ):
            continue  # word2vec and fastText have a header line
        try:
            vector = np.array(numbers.split(), np.float32)
        except ValueError:
            continue  # GloVe has a few tokens that contain spaces
        if len(vector) != (width := width or len(vector)) or not np.isfinite(vector).all():
            raise UserError(
                f"{path}: line {line_number} is invalid: expected a word and {width} finite numbers; fix that line"
            )
        vectors[word.lower()] = vector
    if not width:
        raise UserError(
            f"{path}: the file has no vector for any word of the corpus; "
            "use a GloVe-format file in the corpus's language"
        )
    return vectors
