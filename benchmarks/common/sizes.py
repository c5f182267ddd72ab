"""Input sizes for full mode and for tiny mode, which is for the tests and gives meaningless results."""

import os
import string
import tempfile
from functools import cache
from pathlib import Path

from cookietheft.corpora.synthetic import SCENES

TINY = bool(os.environ.get("COOKIETHEFT_BENCH_TINY"))
_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
CACHE_DIRECTORY = Path(_TEMPORARY_DIRECTORY.name if TINY else os.environ.get("COOKIETHEFT_BENCH", "data/bench"))
"""The directory in which embeddings are cached between runs."""


def select_size[Size](full: Size, tiny: Size) -> Size:
    """Return `tiny` in tiny mode, and `full` otherwise."""
    return tiny if TINY else full


def select_encoder(name: str = "auto") -> str:
    """Return the encoder `name`, or the directory of a BERT with random weights.

    That BERT is small in tiny mode. With COOKIETHEFT_BENCH_RANDOM, for offline runs, it has the size of BERT-base.
    """
    return save_random_encoder(is_small=TINY) if TINY or os.environ.get("COOKIETHEFT_BENCH_RANDOM") else name


@cache
def save_random_encoder(is_small: bool) -> str:
    """Return the directory of a BERT with random weights: two layers of width 16 if `is_small`, or else BERT-base."""
    import transformers

    words = sorted({word for scene, _ in SCENES for part in scene for word in part.split()})
    characters = [*string.ascii_lowercase, *string.digits, *string.punctuation, *map(chr, range(0x4E00, 0xA000))]
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *characters,
        *(f"##{character}" for character in characters[:36]),
        *words,
    ]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    directory = Path(_TEMPORARY_DIRECTORY.name, "small" if is_small else "base")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    tiny_config = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.BertForPreTraining(
        transformers.BertConfig(vocab_size=len(vocabulary), **(tiny_config if is_small else {}))
    ).save_pretrained(directory)
    return str(directory)


INIT_METHOD_OPTIONS: tuple[str, ...] = select_size((), ("--methods", "tfidf"))
"""The options of `cookietheft init` that select the methods of a benchmark's study."""
