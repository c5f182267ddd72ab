"""The `parse` stage: read a corpus into tables."""

from cookietheft import paths
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.manifest import Transcriptions
from stages import run_stage, study


def main(name: str) -> None:
    """Write the transcript table, the utterance table and the record of the corpus `name`."""
    spec = study.params.corpora[name]
    transcriptions = Transcriptions.model_validate_json(paths.get_asr_output_path(name).read_bytes())
    corpus = read_corpus(spec, study.read_excluded_names(name), transcriptions)
    for note in corpus.notes:
        print(f"{name}: {note}")
    table, record = corpus.table, corpus.build_corpus_record(transcriptions.recogniser)
    if spec.tagger:
        from cookietheft.features.grammar import add_grammar_measures, get_tagger_name, load_tagger

        tagger = load_tagger(spec.tagger, table["language"].iloc[0])
        table, record.tagger = add_grammar_measures(table, tagger), get_tagger_name(tagger)
    table.to_parquet(study.prepare_output_path(paths.get_table_path(name)))
    corpus.build_utterance_table().to_parquet(study.prepare_output_path(paths.get_utterances_path(name)))
    record.write(study.prepare_output_path(paths.get_corpus_record_path(name)))


if __name__ == "__main__":
    run_stage(study, main)
