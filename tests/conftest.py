"""Fixtures and pytest hooks that all the tests share."""

import os
import string
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")
SLOW_FILES = ("test_benchmarks.py", "test_manual.py", "test_recordings.py", "test_wheel.py")
"""The files in tests/pipeline that only `make test-all` runs."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests in tests/pipeline, and move them to the start of the run."""
    for item in items:
        if item.path.parent.name == "pipeline":
            item.add_marker("pipeline")
            if item.path.name in SLOW_FILES:
                item.add_marker("slow")
    # Slow tests run first, so that the parallel workers finish at about the same time.
    items.sort(key=lambda item: (item.path.name != "test_benchmarks.py", item.path.parent.name != "pipeline"))


@pytest.fixture(scope="session")
def public_data():
    """The directory of public datasets. The test is skipped if COOKIETHEFT_DATA is not set."""
    if "COOKIETHEFT_DATA" not in os.environ:
        pytest.skip("set COOKIETHEFT_DATA to the directory of public datasets; see docs/development.md")
    return Path(os.environ["COOKIETHEFT_DATA"])


def extract_frozen_archive(name, tmp_path_factory):
    """Extract tests/`name`/frozen.tar.xz into a temporary directory, and return that directory."""
    directory = tmp_path_factory.mktemp(name)
    with tarfile.open(Path(__file__).parent / name / "frozen.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def format1_directory(tmp_path_factory):
    """Studies and fitted models of format 1, with their corpora, written by commit 243c7e5."""
    return extract_frozen_archive("format1", tmp_path_factory)


@pytest.fixture(scope="session")
def format2_directory(tmp_path_factory):
    """A study, fitted models and caches of format 2, written by commit b8565ce."""
    return extract_frozen_archive("format2", tmp_path_factory)


@pytest.fixture(scope="session")
def format3_directory(tmp_path_factory):
    """A study with withdrawals, and fitted models, of format 3, written by commit 32d50ff from synthetic text."""
    return extract_frozen_archive("format3", tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The directory of a BERT with random weights, 3 layers, 64 positions, and an English and Mandarin vocabulary."""
    import torch
    import transformers

    from cookietheft.corpora import synthetic

    source_text = Path(synthetic.__file__).read_text().lower()
    words = sorted({word.strip('",()') for word in source_text.split() if word.strip('",()').isalpha()})
    chinese_characters = sorted({char for char in source_text if char > "\u4e00"})
    characters = [*string.ascii_lowercase, *string.digits, *".'-", *chinese_characters]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{char}" for char in characters), *words]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    directory = tmp_path_factory.mktemp("tiny_bert")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=64,
        initializer_range=0.2,
    )
    model = transformers.BertModel(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # biases are initialized to zero, which would hide code that omits one
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(directory)
    return directory
