"""The options of `cookietheft init` and `cookietheft add`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.settings import AsList, NameList, Settings, define_option


class StudyOptions(Settings):
    """The corpora and methods to add to a study. Fields that have a description become command-line options."""

    corpus: CorpusSpec | None = None
    corpus_overrides: dict[str, Any] = {}
    """Corpus options that were passed without --corpus, and so apply to a corpus that the study already has."""
    parent_corpus: str | None = None
    """The corpus entry from which `corpus` was derived, whose methods are the default."""
    exclude: list[str] = []
    external: bool = False
    across_languages: bool = False
    to: str | None = None

    name: str | None = define_option(
        None, "The study's name for this corpus, or for this new analysis of an existing corpus."
    )
    methods: NameList = define_option(
        [], "The methods to run. The default is ensemble,contrastive,tfidf,bert_logistic."
    )
    tune: list[str] = define_option(
        [],
        "Add METHOD_tuned, which chooses among these values within each training set, as in tfidf.c=0.1,1,10. "
        "`layer` is a key of any method that reads embeddings. Can be repeated.",
    )
    preset: Literal["guo", "liu"] | None = define_option(
        None, "Run a paper's protocol and every row of its table: guo or liu."
    )
    without: NameList = define_option([], "Exclude these methods from the preset or the defaults.")
    fit: str | None = define_option(None, "The main method, which is saved for `predict`. The default is ensemble.")
    permutations: PositiveInt | None = define_option(
        None, "Run a permutation test of the main method, with this many permutations of the labels."
    )
    figures: Annotated[list[Literal["shrinking", "masking"]], AsList] = define_option(
        [], "Plot accuracy with fewer training participants (shrinking), or with words masked (masking)."
    )
    encoder: str | None = define_option(
        None, "An encoder's name or directory. The default is a BERT model for the language."
    )
    layer: int | None = define_option(None, "The encoder layer to read. The default is -2, the penultimate layer.")
    word_vectors: Path | None = define_option(
        None, "Initialise learned word embeddings from this file, in GloVe format."
    )

    source: CorpusSpec | None = None
    source_exclude: list[str] = []
    parallel: Annotated[list[Path], Field(max_length=2)] = define_option(
        [], "Parallel text, as a Moses zip, a directory, a table, TMX or JSON Lines. Pass it twice for a pair of files."
    )
    chunk_lines: PositiveInt | None = define_option(
        None, "The number of lines of parallel text in a chunk. The default is 50."
    )
    max_chunks: int | None = define_option(
        None, "The size of the seeded sample of chunks. The default is 2,000, or all for the paper's protocol."
    )
    translator: str | None = define_option(
        None, "A model that translates the corpus into the source corpus's language."
    )
    translations: Path | None = define_option(
        None, "Existing translations of the corpus, with the same file names as the transcripts."
    )
    source_translator: str | None = None
    source_translations: Path | None = None

    @property
    def grids(self) -> dict[str, dict[str, str]]:
        """The text of the candidate values in `tune`, by method and key."""
        grids: dict[str, dict[str, str]] = {}
        for text in self.tune:
            if not (match := re.fullmatch(r" *(?:methods\.)?(\w+)\.(\w+) *= *(\S.*)", text)):
                raise UserError(f"invalid --tune {text!r}: expected METHOD.KEY=VALUES, as in tfidf.c=0.1,1,10")
            method, key, values = match.groups()
            if key in grids.setdefault(method, {}):
                raise UserError(f"--tune names {method}.{key} twice; list all its values once")
            grids[method][key] = values.strip()
        return grids

    @property
    def changes_encoder(self) -> bool:
        """Whether --encoder or --layer was passed."""
        return self.encoder is not None or self.layer is not None

    @property
    def has_additions(self) -> bool:
        """Whether the options request anything that `cookietheft add` can add."""
        requested = self.corpus, self.methods, self.preset, self.parallel, self.fit, self.figures, self.changes_encoder
        return any(requested) or bool(self.corpus_overrides or self.permutations or self.tune)
