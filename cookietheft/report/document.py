"""The report's content, in a form from which both the HTML page and the Word file are rendered."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import pandas as pd


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of plain text."""

    kind: ClassVar[str] = "paragraph"
    text: str
    style: Literal["prose", "opening", "warning", "note", "heading"] = "prose"


@dataclass(frozen=True)
class Table:
    """A table with a caption above it and a note below it."""

    kind: ClassVar[str] = "table"
    frame: pd.DataFrame
    caption: str
    note: str = ""
    is_prose: bool = False
    """True if the cells hold sentences, which must wrap."""


@dataclass(frozen=True)
class Image:
    """A figure in both formats, with a caption below it."""

    kind: ClassVar[str] = "image"
    svg: bytes
    png: bytes
    width_inches: float
    caption: str


type Block = Paragraph | Table | Image


@dataclass(frozen=True)
class Section:
    """A titled part of a chapter."""

    title: str
    blocks: list[Block]
    is_collapsed: bool = False
    """True if the HTML page shows only the title until it is clicked."""


@dataclass(frozen=True)
class Chapter:
    """The part of the report on one question: a corpus with an outcome."""

    title: str
    sections: list[Section] = field(default_factory=list)
