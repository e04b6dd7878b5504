"""Cut a user's documents into passages, and search them with BM25."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import bm25s
from bm25s.stopwords import STOPWORDS_EN
from charset_normalizer import from_bytes

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.json_lines import read_json_lines

SUFFIXES = (".txt", ".md", ".rst", ".jsonl")
MAX_BYTES = 200 << 20
PASSAGE_CHARACTERS = 600
TEXT_KEYS = ("contents", "text", "content")
_HAN = "\u3400-\u9fff"
_TERM = re.compile(f"[{_HAN}]+|[^\\W_{_HAN}]+")


@dataclass(frozen=True)
class Passage:
    """A piece of a document that is short enough to show to a model."""

    title: str
    text: str


class DocumentIndex:
    """A search index over the documents in a file or a folder."""

    def __init__(self, path: Path) -> None:
        self.passages = [each for file in document_files(path) for each in _passages(file)]
        if not any(terms := [_terms(f"{each.title} {each.text}") for each in self.passages]):
            raise HtsrError(f"{path} holds no text.")
        self._bm25 = bm25s.BM25()
        self._bm25.index(terms, show_progress=False)

    def search(self, query: str, count: int) -> list[Passage]:
        """Up to `count` passages that share a term with the query, the best first."""
        if not (terms := [term for term in _terms(query) if term in self._bm25.vocab_dict]):
            return []
        scores = self._bm25.get_scores(terms)
        return [self.passages[at] for at in (-scores).argsort(kind="stable")[:count] if scores[at] > 0]


def document_files(path: Path) -> list[Path]:
    """The documents at a path. Raises `HtsrError` if there are none, or too much to index."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [file for file in found if file.suffix.lower() in SUFFIXES and file.is_file()]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    if not files:
        raise HtsrError(f"There is no {', '.join(SUFFIXES)} file at {path}. Save PDF and Word files as text first.")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise HtsrError(f"{path} holds over {MAX_BYTES >> 20} MiB of text. Use a retrieval server for so much.")
    return files


def _passages(file: Path) -> Iterator[Passage]:
    if file.suffix.lower() != ".jsonl":
        yield from _cut(file.stem, str(from_bytes(file.read_bytes()).best() or ""))
        return
    for where, row in read_json_lines(file):
        if not isinstance(text := next((row[key] for key in TEXT_KEYS if key in row), None), str):
            raise HtsrError(f"{where}: there is no text under {', '.join(TEXT_KEYS)}.")
        yield from _cut(str(row.get("title") or ""), text)


def _cut(title: str, text: str) -> Iterator[Passage]:
    """Cut a text into passages of whole paragraphs where they fit, so that a heading stays with what follows it."""
    passage = ""
    for paragraph in re.split(r"\n\s*\n", text):
        for piece in textwrap.wrap(" ".join(paragraph.split()), PASSAGE_CHARACTERS):
            if len(passage) > PASSAGE_CHARACTERS // 6 and len(passage) + len(piece) > PASSAGE_CHARACTERS:
                yield Passage(title, passage)
                passage = ""
            passage = f"{passage} {piece}".lstrip()
    if passage:
        yield Passage(title, passage)


def _terms(text: str) -> list[str]:
    """The search terms of a text. Chinese has no spaces, so its terms are characters and their pairs."""
    terms: list[str] = []
    for word in _TERM.findall(unicodedata.normalize("NFKC", text).casefold()):
        if re.match(f"[{_HAN}]", word):
            terms += [*word, *map("".join, pairwise(word))]
        elif word not in STOPWORDS_EN:
            terms.append(word)
    return terms
