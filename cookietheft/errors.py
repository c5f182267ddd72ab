"""Errors that the user can fix."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """An error whose message names the file or key, and the fix. It never quotes a transcript."""


@contextmanager
def handle_user_errors() -> Iterator[None]:
    """Wrap a command or stage, so that a `UserError`, `OSError` or interrupt exits without a traceback."""
    gc.set_threshold(100_000)  # importing large packages allocates many objects and no garbage
    atexit.register(_skip_final_garbage_collection)
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {prefix}{error.strerror or error}. Fix that and run again; finished work is kept")
    except KeyboardInterrupt:
        sys.exit(130)


def _skip_final_garbage_collection() -> None:
    """Skip garbage collection at exit, unless Triton (which torch may import) is loaded and would report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
