"""Progress reporting and prefetching for long computations."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, override

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30.0


class ProgressBar(tqdm):
    """A tqdm progress bar that, if standard error is not a terminal, writes one line at long intervals instead."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._is_log = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if self._is_log:
            options |= {"delay": LOG_INTERVAL_SECONDS, "mininterval": LOG_INTERVAL_SECONDS, "maxinterval": 0}
            options |= {"ncols": 0, "miniters": 0, "leave": False}
        super().__init__(*arguments, **options)

    @override
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self._is_log:
            return super().display(msg, pos)
        if msg is None:  # tqdm passes an empty message to erase the bar
            print(self, file=sys.stderr)
        return False


class TrainingProgress:
    """A progress bar over training steps, with tqdm's estimate of the remaining time."""

    def __init__(self, step_count: int, fold_count: int) -> None:
        fold_text = f"{fold_count} fold{'s' * (fold_count > 1)}"
        print(f"Training takes up to {step_count:,} steps in {fold_text}. An interrupted run resumes.", file=sys.stderr)
        self.bar = ProgressBar(desc="train", total=step_count, unit="step", leave=False, delay=2)

    def step(self, steps: int = 1) -> None:
        """Advance the bar by `steps`."""
        self.bar.update(steps)


def prefetch_items[Item, Job](start: Callable[[Item], Job], items: Iterable[Item]) -> Iterator[Job]:
    """Yield `start(item)` for each item, after starting the next item, so that consecutive jobs overlap."""
    running: deque[Job] = deque()
    for item in items:
        running.append(start(item))
        if len(running) > 1:
            yield running.popleft()
    yield from running
