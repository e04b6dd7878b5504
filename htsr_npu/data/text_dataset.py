"""Make a dataset from questions in plain text."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import require_unused, staged_folder
from htsr_npu.data.sources.text import TextQuestion, read_text
from htsr_npu.data.splits import HELD_OUT_SHARE, SPLITS
from htsr_npu.data.subject import SCHEMA
from htsr_npu.data.writer import FORMAT_VERSION
from htsr_npu.task.claim import CLOSE, OPEN

TEXT_SCHEMA = SCHEMA.remove(SCHEMA.get_field_index("images"))
# Validation samples every question, so more would only make it slow.
MOST_HELD_OUT = 500
SPLIT_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}
_NUMBER_LAST = "End with the final number after ####."
FORMATS = {
    "gsm8k": _NUMBER_LAST,
    "combined": _NUMBER_LAST,
    "exact_match": f"End with the answer alone, in a few words, between {OPEN} and {CLOSE}.",
}

# Raises if a reward cannot use a ground truth.
Check = Callable[[str, str], object]


def import_text(files: Sequence[Path], out: Path, reward: str | None, seed: int, check: Check) -> dict[str, Any]:
    """Write a dataset from JSONL files of questions, and return its manifest.

    A file keeps the split that its name gives. A split that has no file is drawn from the training questions.
    """
    require_unused(out)
    splits: dict[str, list[dict[str, Any]]] = {split: [] for split in SPLITS}
    seen: set[str] = set()
    repeats = 0
    # Held-out files first, so that a question that is in both is not trained on.
    for file in sorted(files, key=lambda file: -SPLITS.index(_split_of(file))):
        for question in read_text(file):
            if question.key in seen:
                repeats += 1
            else:
                seen.add(question.key)
                splits[_split_of(file)].append(_row(question, file, reward, check))
    lacking = [split for split in SPLITS[1:] if not splits[split]]
    if not splits["train"] and len(files) == 1:
        splits = {"train": splits[_split_of(files[0])], "val": [], "test": []}
        lacking = list(SPLITS[1:])
    rows = [splits["train"][index] for index in np.random.default_rng(seed).permutation(len(splits["train"]))]
    if len(rows) <= len(lacking):
        raise HtsrError(f"There are {len(rows)} questions to train on, and it takes {len(lacking) + 1}.")
    size = min(MOST_HELD_OUT, max(1, round(HELD_OUT_SHARE * len(rows))))
    splits |= {split: rows[at * size : (at + 1) * size] for at, split in enumerate(lacking)}
    splits["train"] = rows[len(lacking) * size :]

    notes = [f"{repeats} repeated questions were left out"] * bool(repeats)
    counts = {split: {"questions": len(each)} for split, each in splits.items()}
    origin = {"files": list(map(str, files)), "notes": notes}
    manifest = {"format_version": FORMAT_VERSION, "seed": seed, "origin": origin, "splits": counts}
    with staged_folder(out) as folder:
        for split, each in splits.items():
            for index, row in enumerate(each):
                row["extra_info"] |= {"index": index, "split": split}
            pq.write_table(pa.Table.from_pylist(each, TEXT_SCHEMA), folder / f"{split}.parquet")
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
    return manifest


def _split_of(file: Path) -> str:
    return next((SPLIT_WORDS[word] for word in re.findall("[a-z]+", file.stem.lower()) if word in SPLIT_WORDS), "train")


def _row(question: TextQuestion, file: Path, reward: str | None, check: Check) -> dict[str, Any]:
    reward = reward or ("exact_match" if question.listed else "gsm8k")
    truth = answer = question.references[0]
    if reward == "exact_match":
        truth, answer = json.dumps(question.references, ensure_ascii=False), f"{OPEN}{answer}{CLOSE}"
    try:
        check(reward, truth)
    except HtsrError as problem:
        advice = " For answers in words, pass --reward exact_match." if reward in ("gsm8k", "combined") else ""
        raise HtsrError(f"{question.where}: {problem}.{advice}") from None
    messages, asked = question.messages, question.messages[-1]["content"]
    if question.bare and reward in FORMATS:
        messages = [{"role": "user", "content": f"{asked}\n{FORMATS[reward]}"}]
    return {
        "data_source": reward,
        "prompt": messages,
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"source": file.name, "question": asked, "answer": answer},
    }
