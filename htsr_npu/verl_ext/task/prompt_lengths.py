"""Put a dataset's prompts through the model's processor as the rollout does, and count their tokens."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from omegaconf import DictConfig
from transformers import PreTrainedTokenizerBase, ProcessorMixin
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.utils.tokenizer.continuous_token_wiring import create_continuous_token_builder

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting
from htsr_npu.stack.devices.limits import usable_cores
from htsr_npu.verl_ext.verl_types import Message

# Decoding and resizing release the interpreter's lock, and the rest does not.
MAX_THREADS = 8
ROWS_AT_A_TIME = 256
BAD_ROWS_NAMED = 5


class PromptMeter:
    """Measures the prompts of one dataset, which may be of the user's own class."""

    def __init__(
        self, dataset: object, tokenizer: PreTrainedTokenizerBase, processor: ProcessorMixin | None, data: DictConfig
    ) -> None:
        self._data, self._tools = data, getattr(dataset, "tool_schemas", None)
        self._media_of = getattr(dataset, "process_multi_modal_info", RLHFDataset.process_multi_modal_info)
        self._patch_size = getattr(processor.image_processor, "patch_size", 14) if processor else None
        self._builder = create_continuous_token_builder(
            tokenizer,
            hf_model_type=processor.config.model_type if processor else None,
            chat_template_kwargs=data.get("apply_chat_template_kwargs", {}),
            mm_processor_kwargs=data.get("mm_processor_kwargs", {}),
            processor=processor,
        )

    def length(self, messages: list[Message]) -> int:
        images = videos = audios = None
        if self._patch_size:
            images, videos, audios = asyncio.run(self._media_of(messages, self._patch_size, self._data))
        media = {"images": images, "videos": videos, "audios": audios}
        return len(self._builder.build_initial_tokens(messages, tools=self._tools, **media))

    def lengths(
        self, rows: Sequence[int], prompt_of: Callable[[int], list[Message]], place_of: Callable[[int], str], title: str
    ) -> list[int]:
        """The length of each row's prompt. Raises, and names the first few, if some cannot be read."""

        def measure(row: int) -> int | str:
            try:
                return self.length(prompt_of(row))
            except Exception as error:  # A processor, a template or a user's class may raise anything.
                cause = str(error) if isinstance(error, HtsrError) else f"{type(error).__name__}: {error}"
                return f"{place_of(row)}: {' '.join(cause.split())[:400].removesuffix('.')}."

        lengths, bad = list[int](), list[str]()
        with counting(title) as advance, ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as pool:
            for start in range(0, len(rows), ROWS_AT_A_TIME):
                for outcome in pool.map(measure, rows[start : start + ROWS_AT_A_TIME]):
                    if isinstance(outcome, str):
                        bad.append(outcome)
                    else:
                        lengths.append(outcome)
                    advance(len(rows))
                if len(bad) > BAD_ROWS_NAMED:
                    bad[BAD_ROWS_NAMED:] = ["More rows cannot be read either."]
                    break
        if bad:
            raise HtsrError("\n  ".join(bad))
        return lengths
