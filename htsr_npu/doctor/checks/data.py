"""Checks of the model's folder, and of the data's columns, ground truths, images and prompt lengths."""

import io
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok, warning
from htsr_npu.data.files import MAKE_DATA, read_rows
from htsr_npu.data.shards import require_joinable
from htsr_npu.doctor.checks.extensions import names_ours
from htsr_npu.doctor.context import MODEL, CheckContext
from htsr_npu.models.files import read_settings, require_sound
from htsr_npu.models.hub import local_folder
from htsr_npu.rewards import check_ground_truth
from htsr_npu.task.prompt import IMAGE_PLACEHOLDER

# Pictures are most of a file. The trainer measures every prompt before it loads the model.
ROWS_WITH_PICTURES = 1000
TEMPLATE_TOKENS_A_MESSAGE = 5
CUT_OFF_SHARE = 0.02
# Each with the value that does nothing.
SAMPLING = {"temperature": 1, "top_p": 1, "top_k": 50, "min_p": None, "typical_p": 1}


def model(run: CheckContext) -> Findings:
    """Check that the model's folder is whole, if it is on this machine yet."""
    name = str(run.get(f"{MODEL}.path", ""))
    try:
        if folder := local_folder(name):
            require_sound(folder)
            yield from generation(folder)
        yield ok("model", str(folder or f"{name} will be fetched"))
    except (HtsrError, OSError) as problem:
        yield error("model", str(problem), "Set MODEL_PATH to a model's folder or a hub name.")


def generation(model: Path) -> Findings:
    """Check generation_config.json for values that transformers refuses, or that it ignores and vLLM does not."""
    path = model / "generation_config.json"
    given = {name: value for name, value in read_settings(path).items() if value is not None} if path.is_file() else {}
    counts = {name: given.get(name, 1) for name in ("max_new_tokens", "num_return_sequences", "num_beams")}
    refused = [name for name, count in counts.items() if not isinstance(count, int | float) or count < 1]
    if not refused and (beams := counts["num_beams"]) < counts["num_return_sequences"]:
        refused = ["num_return_sequences"] if beams > 1 or not given.get("do_sample") else []
    if refused:
        message = f"transformers does not load a model whose {refused[0]} is {given[refused[0]]!r} with these settings."
        yield error("generation-config", message, f"Remove it from {path}")
    elif not given.get("do_sample") and (
        idle := [name for name, neutral in SAMPLING.items() if given.get(name, neutral) != neutral]
    ):
        yield warning(
            "generation-config",
            f"{path} sets {', '.join(idle)} and does not sample. `merge` keeps the file as it is.",
            "Set do_sample to true there, or remove those: transformers ignores them, and vLLM samples with them.",
        )


def files(run: CheckContext) -> Findings:
    """Check every row's ground truth, the first rows' prompts and pictures, and that there is a batch of questions."""
    if not run.has_data:
        yield ok("data", f"DATA_DIR is not set, so no data was checked. {MAKE_DATA}")
        return
    try:
        train, val = run.data_files("train"), run.data_files("val")
        rows = {path: _check_truths(run, path) for path in train + val}
        require_joinable(train)
        require_joinable(val)
        sizes = {path: list(islice(_prompt_sizes(run, path), ROWS_WITH_PICTURES)) for path in rows}
        yield from _sizes(run, rows, sizes)
    except (HtsrError, OSError) as problem:
        message, _, remedy = str(problem).partition("\n")
        yield error("data", message, remedy or "docs/data.md describes the columns.")
        return
    if len(train) > 1 and (shared := [path for path in val if path in train]):
        message = f"{shared[0]} is among both the training and the validation files."
        yield warning("data-overlap", message, "Narrow data.train_files, as with train*.parquet")


def _sizes(run: CheckContext, rows: dict[Path, int], sizes: dict[Path, list[tuple[int, int]]]) -> Findings:
    longest, pictures = max(map(max, sizes.values()), default=(0, 0))
    total, batch = sum(rows[path] for path in run.data_files("train")), run.get("data.train_batch_size", 1)
    questions = min(total, most) if (most := run.get("data.train_max_samples", -1)) > 0 else total
    if questions < batch:
        yield error(
            "data-size",
            f"The training data has {questions} questions, fewer than one batch of {batch}.",
            "Make more, or lower data.train_batch_size.",
        )
    else:
        yield ok("data", f"{questions} training questions; the longest prompt measured has about {longest} tokens")
    if longest <= (limit := run.get("data.max_prompt_length", longest)):
        return
    too_long = f"A prompt has about {longest} tokens ({pictures} for pictures); data.max_prompt_length is {limit}."
    if not run.get("data.filter_overlong_prompts"):
        yield error("prompt-length", too_long, "Raise it, or lower MAX_PIXELS.")
        return
    remedy = "Raise data.max_prompt_length, or lower MAX_PIXELS."
    for split, needed, what in (("train", batch, f"fewer than one batch of {batch}"), ("val", 1, "and verl needs one")):
        if run.data_files(split) and (left := _left_by_filter(run, split, rows, limit, needed)) < needed:
            message = f"{too_long} filter_overlong_prompts leaves {left} questions of data.{split}_files, {what}."
            yield error("data-size", message, remedy)
            return
    yield warning("prompt-length", f"{too_long} filter_overlong_prompts leaves such questions out.", remedy)


def _left_by_filter(run: CheckContext, split: str, rows: dict[Path, int], limit: int, enough: int) -> int:
    """Counts no further than `enough`. verl draws its sample first, in this way, and filters afterwards."""
    paths, most = run.data_files(split), run.get(f"data.{split}_max_samples", -1)
    drawn: Container[int] = range(total := sum(rows[path] for path in paths))
    if 0 < most < total:
        drawn = range(most)
        if run.get("data.shuffle"):
            drawn = set(np.random.default_rng(run.get("data.seed")).choice(total, most, replace=False).tolist())
    lengths = (tokens for path in paths for tokens, _ in _prompt_sizes(run, path))
    return len(list(islice((index for index, each in enumerate(lengths) if index in drawn and each <= limit), enough)))


def answers(run: CheckContext) -> Findings:
    """Check that the worked answers fit in a response.

    A warm start teaches answers as long as those, and an answer that is cut off has no claim.
    """
    limit, count = run.get("data.max_response_length"), run.count_tokens
    # `files` reports what cannot be read.
    with suppress(HtsrError, OSError):
        paths = run.data_files("train") if run.has_data else []
        rows = (row for path in paths for row in islice(read_rows(path, ["extra_info"]), ROWS_WITH_PICTURES))
        lengths = [count(answer) for row in rows if (answer := worked_answer(row))]
        if limit and (over := sum(length >= limit for length in lengths)) > CUT_OFF_SHARE * len(lengths):
            yield warning(
                "answer-length",
                f"{over / len(lengths):.0%} of the worked answers are longer than data.max_response_length, {limit}.",
                f"Raise it to {max(lengths) + 1}, or make the data with --brief: an answer that is cut off scores 0.",
            )


def worked_answer(row: dict[str, Any]) -> str | None:
    """The answer that the warm start would teach for this row, if it has one."""
    answer = row["extra_info"].get("answer") if isinstance(row["extra_info"], dict) else None
    return answer if isinstance(answer, str) else None


def _check_truths(run: CheckContext, path: Path) -> int:
    ours, rows = names_ours(run, "reward.custom_reward_function", "compute_score"), 0
    for rows, row in enumerate(read_rows(path, ["data_source", "reward_model"]), start=1):
        try:
            if not isinstance(row["reward_model"], dict) or "ground_truth" not in row["reward_model"]:
                raise HtsrError("reward_model has no ground_truth")
            if ours:
                check_ground_truth(row["data_source"], row["reward_model"]["ground_truth"])
        except HtsrError as problem:
            raise HtsrError(f"{path}, row {rows - 1}: {problem}.\ndocs/data.md describes the ground truth.") from None
    return rows


def _prompt_sizes(run: CheckContext, path: Path) -> Iterator[tuple[int, int]]:
    """Each prompt's tokens, and how many of those are for pictures."""
    prompt_key, image_key = run.get("data.prompt_key", "prompt"), run.get("data.image_key", "images")
    count = run.count_tokens
    max_pixels = run.get("data.mm_processor_kwargs.max_pixels")
    for index, row in enumerate(read_rows(path, [prompt_key], optional=[image_key])):
        messages, images = row[prompt_key], row.get(image_key) or []
        if not isinstance(messages, list) or not all(isinstance(each, dict) and "content" in each for each in messages):
            raise HtsrError(f"{path}, row {index}: {prompt_key} is not a list of chat messages.")
        texts = [message["content"] for message in messages if isinstance(message["content"], str)]
        text = "".join(texts)
        if len(texts) == len(messages) and text.count(IMAGE_PLACEHOLDER) != len(images):
            raise HtsrError(
                f"{path}, row {index}: {text.count(IMAGE_PLACEHOLDER)} {IMAGE_PLACEHOLDER} for {len(images)} images."
            )
        if images and run.shape and not run.shape.vision:
            raise HtsrError(f"{path} has pictures, and the model reads only text.\nDrop RECIPE=text, or use a VLM.")
        try:
            sizes = [_size(image) for image in images]
        except (OSError, KeyError, TypeError, Image.DecompressionBombError) as problem:
            raise HtsrError(
                f"{path}, row {index}: an image cannot be read ({problem}).\nStore its bytes or its absolute path."
            ) from None
        pictures = sum(run.shape.picture_tokens(*size, max_pixels) for size in sizes) if run.shape else 0
        words = count(text.replace(IMAGE_PLACEHOLDER, "")) + TEMPLATE_TOKENS_A_MESSAGE * len(messages)
        yield words + pictures, pictures


def _size(image: Any) -> tuple[int, int]:
    if isinstance(image, dict):
        image = io.BytesIO(image["bytes"]) if image.get("bytes") else image.get("image") or image["path"]
    if not isinstance(image, str | io.BytesIO):
        raise TypeError("it is neither a path nor {bytes}")
    with Image.open(image) as picture:
        return picture.size
