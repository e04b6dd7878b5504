"""Know the questions that a run trained on, for any task, whatever file or split they turn up in later."""

import base64
import hashlib
import json
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.pictures import picture_bytes
from htsr_npu.datasets.card import Card
from htsr_npu.datasets.files import read_rows
from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER, has_measurements

DIGEST_BYTES = 8


def card_for_training(files: Sequence[Path], base: Path | None) -> Card:
    """The card of a run that trains the model in `base` on these files. It keeps what that model was trained on."""
    cards = [Card.read(folder) for folder in dict.fromkeys(file.parent for file in files)]
    known = [*cards, *([Card.read(base)] if base else [])]
    rows = {digest for file in files for digests in row_digests(file) for digest in digests}
    content = {
        "format_version": Card().format_version,
        "trained_readings": list(dict.fromkeys(text for card in known for text in card.trained_readings)),
        "trained_rows": base64.b64encode(b"".join(sorted(rows.union(*map(trained_rows, known))))).decode(),
    }
    return cards[0].model_copy(update=content)


def trained_rows(card: Card) -> set[bytes]:
    joined = base64.b64decode(card.trained_rows)
    return {joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)}


def row_digests(file: Path) -> Iterator[list[bytes]]:
    """For each row, a digest of its prompt, images and answer, and one of its bare question and images.

    The second outlives another import, which may ask for another format. A question that is less than half of its
    prompt has none, since it may be asked of many passages. A question about a stored series that shows only its
    measurements has neither, since other series have the same ones. It is known by its readings.
    """
    for row in read_rows(file, [], ["prompt", "reward_model", "extra_info", "images"]):
        prompt, about = row.get("prompt"), row.get("extra_info")
        contents = [each.get("content") for each in prompt if each.get("role") != "system"] if _is_chat(prompt) else []
        parts = [part for each in contents or [prompt] for part in (each if isinstance(each, list) else [each])]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        shown = [*(row.get("images") or []), *(part for part, text in zip(parts, texts, strict=True) if text is None)]
        pictures = [_picture_digest(each, file.parent) for each in shown]
        asked = _plain(" ".join(map(str, filter(None, texts))))
        if not pictures and isinstance(about, dict) and about.get("series_id") and has_measurements(asked):
            yield []
            continue
        question = _plain(str(about.get("question") or "")) if isinstance(about, dict) else ""
        truth = scoring.get("ground_truth") if isinstance(scoring := row.get("reward_model"), dict) else None
        is_bare = question and 2 * len(question) >= len(asked)
        yield [_digest(asked, pictures, truth), *([_digest(question, pictures)] if is_bare else [])]


def _is_chat(prompt: Any) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(prompt, list) and all(isinstance(each, dict) for each in prompt)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text.replace(IMAGE_PLACEHOLDER, " ")).casefold().split())


def _picture_digest(picture: object, folder: Path) -> str:
    """A relative path is beside the file or under the working folder. One that leads nowhere stands for itself."""
    for base in (folder, None):
        with suppress(HtsrError):
            return hashlib.sha256(picture_bytes(picture, base)).hexdigest()
    return repr(picture)


def _digest(*content: object) -> bytes:
    return hashlib.sha256(json.dumps(content, default=str).encode()).digest()[:DIGEST_BYTES]
