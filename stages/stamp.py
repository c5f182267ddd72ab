"""The `stamp` stage: hash each stage's code, packages and external files."""

from pathlib import Path

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.study import demo, inputs
from cookietheft.study.exclusions.exclusion_list import ExclusionList
from cookietheft.study.stage_outputs import validate_no_foreign_files
from cookietheft.study.stamps import Stamper
from cookietheft.study.study_directory import restrict_cache_permissions, validate_study_current
from stages import run_stage, study


def main() -> None:
    """Validate the study, and write the stamps and inputs.lock."""
    validate_study_current(Path())
    restrict_cache_permissions(study.root)
    if study.has_speaker_names:
        raise UserError(
            f"{paths.PARAMS} contains a speaker's name; `cookietheft run` moves it to {paths.SPEAKER_NAMES}"
        )
    validate_purged()
    validate_no_foreign_files(study.workspace, list(study.params.fit), list(study.params.features))
    demo.write_demo_corpora(study.params.demo)
    inputs.validate_inputs(study.inputs, study.locations)
    stamper = Stamper(study)
    stamper.write()
    for line in inputs.write_inputs_lock(paths.INPUTS_LOCK, study.raw_params, stamper.input_hasher):
        print(line)


def validate_purged() -> None:
    """Raise if a withdrawal was added after this copy of the study derived data. A stage cannot delete DVC's cache."""
    exclusion_list = ExclusionList(study.root)
    keys = exclusion_list.find_unpurged_withdrawals()
    if keys and any((study.root / name).exists() for name in (*paths.PATIENT_OUTPUTS, ".dvc/cache")):
        raise UserError(f"{paths.EXCLUSIONS} has a new withdrawal; `cookietheft run` deletes the derived data")
    exclusion_list.append_lines(paths.EXCLUSIONS_PURGED, keys)


if __name__ == "__main__":
    run_stage(study, main)
