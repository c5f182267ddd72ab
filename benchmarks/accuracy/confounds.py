"""How often the report's summary warns of a confound, in simulated two-site studies with synthetic diagnoses.

The speech is from real learners, and each site uses a different picture, so a model can detect only the site.
"""

import numpy as np
import pandas as pd

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.tables import build_method
from cookietheft.corpora.validation.confounds import compute_associations
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.results import Evaluation
from cookietheft.methods.base import Dataset
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.text import build_summary_sentences
from cookietheft.schema import CUSTOM_COLUMN_PREFIX, PARTICIPANT_COLUMNS
from cookietheft.targets import BINARY_TARGET

_PARTICIPANT_COUNT = 60


def main() -> None:
    """Print the proportion of studies with a warning, when the site is a confound and when it is not."""
    corpora = [public_datasets.load_english_learners(name) for name in ("room", "restaurant")]
    for agreement, study_count in ((0.8, select_size(200, 1)), (0.5, select_size(1000, 1))):
        warning_count = sum(
            _has_confound_warning(_simulate_study(corpora, agreement, seed)) for seed in range(study_count)
        )
        print(
            f"site matches the label with probability {agreement:.0%}: "
            f"{warning_count / study_count:.1%} of {study_count} studies are flagged"
        )


def _simulate_study(corpora: list[pd.DataFrame], agreement: float, seed: int) -> pd.DataFrame:
    """Return a corpus table in which each participant's site equals their label with probability `agreement`.

    The examiner, year and room columns are random noise.
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(_PARTICIPANT_COUNT) % 2
    sites = np.where(rng.random(_PARTICIPANT_COUNT) < agreement, labels, 1 - labels)
    samples = [corpus.sample(_PARTICIPANT_COUNT, random_state=rng) for corpus in corpora]
    table = pd.DataFrame([samples[site].iloc[row] for row, site in enumerate(sites)]).reset_index(drop=True)
    noise_columns = {
        CUSTOM_COLUMN_PREFIX + name: rng.choice(list("abc"), _PARTICIPANT_COUNT)
        for name in ("examiner", "year", "room")
    }
    metadata = {"site": sites.astype(str), "speaker": table["group"], "format": "plain text", "partition": None}
    return table.assign(label=labels, **metadata, **noise_columns, **dict.fromkeys(PARTICIPANT_COLUMNS, np.nan))


def _has_confound_warning(table: pd.DataFrame) -> bool:
    confounds = {test.name: test.values for test in compute_associations(table, BINARY_TARGET) if test.is_confound}
    if not confounds:
        return False
    data, method = Dataset(table.assign(**confounds)), build_method("tfidf")
    columns = {name: name for name in confounds}
    folds = inputs.build_folds(data, 5, 1)
    evaluation = Evaluation("", data.table, CorpusRecord(confounds=columns), ReportSettings(draws=500))
    evaluation.add_run("tfidf", cross_validate(method, data, folds).scores, RunRecord(), "speaker")
    return "may confound the results" in " ".join(build_summary_sentences(evaluation))
