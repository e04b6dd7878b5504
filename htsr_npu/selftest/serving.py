"""A stage of the self-test: serve a model as `htsr-npu serve` does, and ask it about an image."""

import io
from pathlib import Path

from htsr_npu.datasets.toy_task import picture
from htsr_npu.inference.service import Endpoint, Service, with_pictures
from htsr_npu.inference.serving import ServerOptions, served
from htsr_npu.models.merge_run import weights_of
from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER


def serve_and_ask(model: Path, server: str, log: Path) -> None:
    """Raise `HtsrError` unless it answers. `model` may be a run, which is merged first."""
    png = io.BytesIO()
    picture(0).save(png, "PNG")
    question = with_pictures([{"role": "user", "content": f"{IMAGE_PLACEHOLDER}Is it well?"}], [png.getvalue()])
    with served(weights_of(str(model)), ServerOptions(server=server), log) as running:
        # A temperature above 0 reaches the sampler's kernels, which vLLM may have to compile.
        Service(Endpoint(running.url, running.name)).chat(question, lambda reply: reply, max_tokens=1, temperature=1)
