"""The `translate` stage: translate a corpus into another language."""

from cookietheft import paths
from cookietheft.corpora.translations import apply_translations
from cookietheft.features.translator import Translator
from cookietheft.params import TranslatorSpec
from cookietheft.records import CorpusRecord, read_parquet
from cookietheft.runtime.checkpoints import Checkpoints
from stages import run_stage, study


def main(name: str) -> None:
    """Write the transcript table and the record of the `translations` entry `name`."""
    spec = study.params.translations[name]
    table = read_parquet(paths.get_table_path(spec.corpus))
    record = CorpusRecord.read(paths.get_corpus_record_path(spec.corpus))
    if spec.given:
        table = apply_translations(table, spec.given, spec.to, record.task)
    else:
        translator = Translator(spec, table["language"].iloc[0])
        translator.validate_target_prefix()
        record.translator = TranslatorSpec(**study.locations.to_portable_entry(translator.manifest))
        record.translated_from = translator.language
        table = translator.translate_table(table, Checkpoints(study.root / paths.TRANSLATION_CACHE))
    table.to_parquet(study.prepare_output_path(paths.get_table_path(name)))
    record.write(study.prepare_output_path(paths.get_corpus_record_path(name)))


if __name__ == "__main__":
    run_stage(study, main)
