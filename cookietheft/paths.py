"""The paths of a study's files, relative to its root. dvc.yaml uses the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
DVC_LOCK = Path("dvc.lock")
CUSTOM_METHODS = Path("methods")
METRICS = Path("metrics")
SUMMARY = METRICS / "summary.json"
REPORT = METRICS / "report.html"
MANUSCRIPT = METRICS / "report.docx"
REPORT_OUTPUTS = (REPORT, MANUSCRIPT, METRICS / "tables", METRICS / "figures")
"""The outputs that describe the participants, which git ignores."""
INPUTS_LOCK = Path("inputs.lock")
EXCLUSIONS_LOCK = Path("exclusions.lock")
DATA = Path("data")
"""The directory that holds all patient data, which git ignores."""
DEMO = DATA / "demo"
EXPORT = DATA / "export"
EXCLUSIONS = DATA / "exclude.txt"
EXCLUSIONS_SEEN = DATA / ".exclusions-seen"
EXCLUSIONS_PURGED = DATA / ".exclusions-purged"
EXCLUSIONS_HISTORY = DATA / ".exclusions-history.json"
SPEAKER_NAMES = DATA / "speaker-names.json"
TRACKED_FILES = DATA / ".method-files.json"
WORKER_TRACKED_FILES = DATA / ".worker-method-files.json"
EXTERNAL_CACHES = DATA / ".outside-caches"
OUTPUT_MANIFEST = DATA / ".outputs.json"
LOCATIONS = DATA / "locations.json"
PYTHON = DATA / ".python"
COMMAND_LOCK = DATA / ".lock"
STAGE_LOCK = DATA / ".stages.lock"
FORMAT_1_PARAMS = DATA / "params.format1.yaml"
# The stages' outputs.
STAMPS = DATA / "stamps"
ASR_OUTPUTS = DATA / "recognised"
TRANSCRIPTS = DATA / "transcripts"
FOLDS = DATA / "folds"
VECTORS = DATA / "vectors"
CHUNKS = DATA / "chunks"
PARALLEL = DATA / "parallel"
SCORES = DATA / "scores"
MODELS = DATA / "models"
PATIENT_OUTPUTS = (ASR_OUTPUTS, TRANSCRIPTS, FOLDS, VECTORS, SCORES, MODELS)
OUTPUTS = (*PATIENT_OUTPUTS, STAMPS, CHUNKS, PARALLEL)
# Caches and checkpoints, which persist between runs. DVC does not track them.
SCRATCH = DATA / "scratch"
VECTOR_CACHE = SCRATCH / "vectors"
TRANSLATION_CACHE = SCRATCH / "translations"
RECORDING_CACHE = SCRATCH / "recordings"
SHARD_CACHE = SCRATCH / "shards"
CHECKPOINTS = SCRATCH / "runs"
WORKER_LOGS = CHECKPOINTS / "logs"
HASH_CACHE = SCRATCH / "hashes.json"
RESOLVED_EXCLUSIONS = SCRATCH / "exclusions.json"
STAMP_SIGNATURE = SCRATCH / "stamp-signature"
VALIDATED_PARAMS = SCRATCH / "checked"
PATIENT_CACHES = (VECTOR_CACHE, TRANSLATION_CACHE, RECORDING_CACHE, CHECKPOINTS)


def get_asr_output_path(corpus: str) -> Path:
    """Return the path of a corpus's ASR output."""
    return ASR_OUTPUTS / f"{corpus}.json"


def get_table_path(corpus: str) -> Path:
    """Return the path of a corpus's transcript table."""
    return TRANSCRIPTS / f"{corpus}.parquet"


def get_utterances_path(corpus: str) -> Path:
    """Return the path of a corpus's utterance table."""
    return TRANSCRIPTS / f"{corpus}.utterances.parquet"


def get_corpus_record_path(corpus: str) -> Path:
    """Return the path of a corpus's `CorpusRecord`."""
    return TRANSCRIPTS / f"{corpus}.json"


def get_folds_path(corpus: str) -> Path:
    """Return the path of a corpus's fold assignments."""
    return FOLDS / f"{corpus}.parquet"


def get_chunks_path(parallel: str) -> Path:
    """Return the path of the chunks of the parallel text named `parallel`."""
    return CHUNKS / f"{parallel}.parquet"


def get_scores_directory(stage: str, name: str) -> Path:
    """Return the scores directory of a stage other than `evaluate`, whose runs are directly under `SCORES`."""
    return SCORES / f"{stage}.{name}"


def get_curve_path(stage: str, run: str) -> Path:
    """Return the path of a run's curve from the `shrinking` or `masking` stage."""
    return SCORES / f"{stage}.{run}.parquet"


def get_permutations_path(corpus: str) -> Path:
    """Return the path of a corpus's `PermutationRecord`."""
    return SCORES / f"permutations.{corpus}.json"


def get_export_path(corpus: str, output_directory: Path = EXPORT) -> Path:
    """Return the path of a corpus's exported CSV file."""
    return output_directory / f"{corpus}.csv"
