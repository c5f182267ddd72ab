"""A default `bilingual` study on 10 million generated pairs of lines, with a small random encoder and ten folds."""

import json
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import inputs
from benchmarks.common.sizes import save_random_encoder, select_size
from benchmarks.common.timing import measure_seconds, print_measurement, run_command
from benchmarks.speed.reading import write_moses_zip
from cookietheft import paths
from cookietheft.methods.guo.bilingual import Bilingual
from cookietheft.study.params_file import ParamsFile

_WIDTH_RATIO = 768 / 16


def main() -> None:
    """Print the study's time, disk use and training steps."""
    with tempfile.TemporaryDirectory() as directory_name:
        root = Path(directory_name)
        write_moses_zip(root / "moses.zip", select_size(10_000_000, 5000))
        corpus, source = inputs.write_chat_corpus(root / "ward", 60, "zh"), inputs.write_chat_corpus(root / "pitt", 100)
        options = "--source", source, "--parallel", "moses.zip", "--encoder", save_random_encoder(is_small=True)
        run_command("cookietheft", "init", "study", "--corpus", corpus, *options, "--methods", "bilingual", cwd=root)
        params_file = ParamsFile.read(study := root / "study")
        params_file.params["cv"]["repeats"] = 1
        params_file.save()
        print_measurement(
            "cookietheft run", measure_seconds(partial(run_command, "cookietheft", "run", cwd=study)), "s"
        )
        vector_gb = sum(path.stat().st_size for path in (study / paths.PARALLEL).rglob("*.npy")) / 1e9
        print_measurement(
            "the parallel text's vectors, scaled to width 768", vector_gb * _WIDTH_RATIO, "GB", at_most=10
        )
        steps = json.loads((study / paths.METRICS / "summary.json").read_text())["ward"]["bilingual"]["steps"]
        print_measurement("training steps in each fold", steps, "", at_most=Bilingual().max_steps)
