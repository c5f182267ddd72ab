"""The `report` stage: compute every metric from the held-out scores."""

import json

from cookietheft import paths
from cookietheft.report.report import write_report
from cookietheft.report.terminal import print_summary
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.results import read_curves, read_results
from stages import run_stage, study


def main() -> None:
    """Write the metrics and the report, and print a summary."""
    store, versions = ArtifactStore(study), json.loads(study.read_stamp("report"))["versions"]
    print_summary(write_report(paths.METRICS, read_results(store), read_curves(store), study.params.cv, versions))


if __name__ == "__main__":
    run_stage(study, main)
