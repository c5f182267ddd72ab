"""The speed of parsing CHAT files and of chunking parallel text."""

import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from benchmarks.common import inputs
from benchmarks.common.sizes import select_size
from benchmarks.common.timing import CLI_EXECUTABLE, measure_command, measure_seconds, print_measurement
from cookietheft.corpora.loader import read_corpus
from cookietheft.params import CorpusSpec

_CHUNKING_PROGRAM = """
import sys; from pathlib import Path
from cookietheft.parallel.text import write_chunks
from cookietheft.params import ParallelSpec
write_chunks(ParallelSpec(path=sys.argv[1], languages="en,zh"), Path(sys.argv[2]))
"""


def write_moses_zip(path: Path, line_count: int) -> None:
    """Write a Moses archive of `line_count` subtitle-length line pairs, with 1,000 lines per film."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for language in ("en", "zh", "ids"):
            words = " ".join(inputs.generate_texts(100, 0, language)).split()
            subtitles = "".join(f"{' '.join(words[7 * i : 7 * i + 7])}\n" for i in range(1000))
            with archive.open(f"OpenSubtitles.en-zh.{language}", "w", force_zip64=True) as file:
                for film in range(line_count // 1000):
                    ids = f"en/0/{film}/4681542.xml.gz\tzh/0/{film}/5937424.xml.gz\t1 2\t2\n" * 1000
                    file.write((ids if language == "ids" else subtitles).encode())


def main() -> None:
    """Print the time to read corpora of two sizes, and the time and peak memory to chunk parallel text."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        corpora = {
            count: inputs.write_chat_corpus(directory / str(count), count)
            for count in select_size((500, 5000), (10, 20))
        }
        small_seconds, large_seconds = (
            measure_seconds(partial(read_corpus, CorpusSpec(path=path)), 2) for path in corpora.values()
        )
        print_measurement("read_corpus, 5,000 CHAT files", large_seconds, "s", at_most=5)
        print_measurement("time for 5,000 files, relative to 500", large_seconds / small_seconds, "x", at_most=12)
        for count, path in corpora.items():
            print_measurement(
                f"cookietheft check, {count:,} files",
                measure_command([CLI_EXECUTABLE, "check", "--corpus", path])[0],
                "s",
            )
        write_moses_zip(directory / "moses.zip", select_size(10_000_000, 2000))
        seconds, peak_mb = measure_command(
            [sys.executable, "-c", _CHUNKING_PROGRAM, directory / "moses.zip", directory / "chunks.parquet"]
        )
        print_measurement("chunking a Moses archive of 10 million line pairs", seconds, "s", at_most=60)
        print_measurement("peak memory of chunking", peak_mb, "MB", at_most=1000)
