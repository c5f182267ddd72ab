"""The `chunk` stage: join aligned lines of parallel text into chunks."""

from cookietheft import paths
from cookietheft.parallel.text import write_chunks
from stages import run_stage, study


def main(name: str) -> None:
    """Write the chunks of the `parallel` entry `name`."""
    spec = study.params.parallel[name]
    chunk_count = write_chunks(spec, study.prepare_output_path(paths.get_chunks_path(name)))
    print(f"Wrote {chunk_count:,} chunks of {spec.lines} lines.")


if __name__ == "__main__":
    run_stage(study, main)
