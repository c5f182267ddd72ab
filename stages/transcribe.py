"""The `transcribe` stage: transcribe a corpus's recordings, or align its manual transcripts with them."""

from cookietheft import paths
from stages import run_stage, study


def main(name: str) -> None:
    """Write the ASR output of the corpus `name`, which is empty if the corpus uses no audio."""
    spec, path = study.params.corpora[name], study.prepare_output_path(paths.get_asr_output_path(name))
    if not spec.uses_audio:
        path.write_text("{}")
        return
    from cookietheft.corpora.audio import transcribe_corpus

    transcriptions = transcribe_corpus(spec, study.read_excluded_names(name), study.root / paths.RECORDING_CACHE)
    assert transcriptions.recogniser
    transcriptions.recogniser = transcriptions.recogniser.model_copy(
        update=study.locations.to_portable_entry(transcriptions.recogniser.model_dump())
    )
    path.write_text(transcriptions.model_dump_json(indent=1), encoding="utf-8")


if __name__ == "__main__":
    run_stage(study, main)
