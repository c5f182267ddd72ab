"""Hashes of files and values that are identical on every machine."""

import hashlib
import json
from pathlib import Path


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_text(text: str) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def hash_values(*values: object) -> str:
    """Return a hash of JSON-serializable `values`, as 20 hexadecimal digits."""
    return hash_text(json.dumps(values, sort_keys=True))[:20]
