"""The model's folder, and the data's columns, ground truths, images and prompt lengths."""

import io
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from htsr_npu.data.files import MAKE_DATA, paths_in, read_rows
from htsr_npu.doctor.situation import MODEL, Situation
from htsr_npu.errors import HtsrError
from htsr_npu.finding import Findings, error, ok, warning
from htsr_npu.models.hub import local_folder
from htsr_npu.rewards import check_ground_truth
from htsr_npu.task.prompt import IMAGE_PLACEHOLDER

OUR_REWARD = "pkg://htsr_npu.rewards"
# Pictures are most of a file. The trainer measures every prompt before it loads the model.
ROWS_WITH_PICTURES = 1000
TEMPLATE_TOKENS_A_MESSAGE = 5
CUT_OFF_SHARE = 0.02


def model(run: Situation) -> Findings:
    name = run.get(f"{MODEL}.path", "")
    try:
        yield ok("model", str(local_folder(name) or f"{name} will be fetched"))
    except HtsrError as problem:
        yield error("model", str(problem), "Set MODEL_PATH to a model's folder or a hub name.")


def files(run: Situation) -> Findings:
    if not run.has_data:
        yield ok("data", f"DATA_DIR is not set, so no data was checked. {MAKE_DATA}")
        return
    try:
        train, val = (paths_in(run.get(f"data.{split}_files", [])) for split in ("train", "val"))
        rows = {path: _check_truths(run, path) for path in train + val}
        longest, pictures = max((_longest_prompt(run, path) for path in rows), default=(0, 0))
    except HtsrError as problem:
        message, _, remedy = str(problem).partition("\n")
        yield error("data", message, remedy or "docs/data.md describes the columns.")
        return
    questions, batch = sum(rows[path] for path in train), run.get("data.train_batch_size", 1)
    if (most := run.get("data.train_max_samples", -1)) > 0:
        questions = min(questions, most)
    if questions < batch:
        yield error(
            "data-size",
            f"The training data has {questions} questions, fewer than one batch of {batch}.",
            "Make more, or lower data.train_batch_size.",
        )
    else:
        yield ok("data", f"{questions} training questions; the longest prompt measured has about {longest} tokens")
    limit = run.get("data.max_prompt_length", longest)
    if longest > limit and not run.get("data.filter_overlong_prompts"):
        message = f"A prompt has about {longest} tokens ({pictures} for pictures); data.max_prompt_length is {limit}."
        yield error("prompt-length", message, "Raise it, or lower MAX_PIXELS.")


def answers(run: Situation) -> Findings:
    """A warm start teaches answers as long as the worked ones, and an answer that is cut off has no claim."""
    limit, count = run.get("data.max_response_length"), _token_counter(run.model_folder)
    paths = [path for path in paths_in(run.get("data.train_files", [])) if run.has_data]
    # `files` reports what cannot be read.
    with suppress(HtsrError):
        rows = (row for path in paths for row in islice(read_rows(path, ["extra_info"]), ROWS_WITH_PICTURES))
        lengths = [count(answer) for row in rows if (answer := (row["extra_info"] or {}).get("answer"))]
        if limit and (over := sum(length >= limit for length in lengths)) > CUT_OFF_SHARE * len(lengths):
            yield warning(
                "answer-length",
                f"{over / len(lengths):.0%} of the worked answers are longer than data.max_response_length, {limit}.",
                f"Raise it to {max(lengths) + 1}, or make the data with --brief: an answer that is cut off scores 0.",
            )


def _check_truths(run: Situation, path: Path) -> int:
    ours, rows = run.get("reward.custom_reward_function.path") == OUR_REWARD, 0
    for rows, row in enumerate(read_rows(path, ["data_source", "reward_model"]), start=1):
        try:
            if not isinstance(row["reward_model"], dict) or "ground_truth" not in row["reward_model"]:
                raise HtsrError("reward_model has no ground_truth")
            if ours:
                check_ground_truth(row["data_source"], row["reward_model"]["ground_truth"])
        except HtsrError as problem:
            raise HtsrError(f"{path}, row {rows - 1}: {problem}.\ndocs/reward.md describes the ground truth.") from None
    return rows


def _longest_prompt(run: Situation, path: Path) -> tuple[int, int]:
    """Its tokens, and how many of those are for pictures."""
    prompt_key, image_key = run.get("data.prompt_key", "prompt"), run.get("data.image_key", "images")
    count, longest = _token_counter(run.model_folder), (0, 0)
    max_pixels = run.get("data.mm_processor_kwargs.max_pixels")
    for index, row in enumerate(islice(read_rows(path, [prompt_key], optional=[image_key]), ROWS_WITH_PICTURES)):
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
        longest = max(longest, (words + pictures, pictures))
    return longest


def _size(image: Any) -> tuple[int, int]:
    if isinstance(image, dict):
        image = io.BytesIO(image["bytes"]) if image.get("bytes") else image.get("image") or image["path"]
    if not isinstance(image, str | io.BytesIO):
        raise TypeError("it is neither a path nor {bytes}")
    with Image.open(image) as picture:
        return picture.size


def _token_counter(model: Path | None) -> Callable[[str], int]:
    """The model's own tokenizer if it is here, and otherwise four bytes a token."""
    try:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str((model or Path()) / "tokenizer.json"))
    except Exception:  # tokenizers raises nothing narrower.
        return lambda text: len(text.encode()) // 4
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
