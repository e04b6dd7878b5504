"""What `serve`, `evaluate` and `analyze` share: the options of a server, and a model behind an endpoint."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from htsr_npu.evaluation.generation import ModelClient
    from htsr_npu.inference.serving import ServerOptions


class ServerKind(str, Enum):
    vllm = "vllm"
    transformers = "transformers"


Step = Annotated[str, typer.Option(help="For a run: a saved step's number, last, or best by validation.")]
Server = Annotated[
    ServerKind | None, typer.Option(help="By default, vllm on an accelerator and transformers on a CPU.")
]
TensorParallel = Annotated[int | None, typer.Option(min=1, help="The devices that vLLM spreads the model over.")]
MaxLength = Annotated[int | None, typer.Option(min=64, help="vLLM's limit on prompt and answer. By default, 8192.")]
MaxPixels = Annotated[int, typer.Option(min=4096, envvar="MAX_PIXELS", help="For a model that was not merged here.")]
Workers = Annotated[int, typer.Option(min=1, max=1024, help="Requests at a time.")]
Rpm = Annotated[float, typer.Option(min=0, help="Requests a minute to each remote service. 0 is no limit.")]
# transformers answers one request at a time, and prepares the next meanwhile.
TRANSFORMERS_WORKERS = 2


def is_remote() -> bool:
    from htsr_npu.inference.endpoints import model_endpoint

    return model_endpoint("", 0, os.environ) is not None


@contextmanager
def candidate_for(
    model: str, folder: Path | None, serving: "ServerOptions", log: Path, rpm: float, workers: int
) -> Iterator["ModelClient"]:
    """The model at VLM_BASE_URL or, given its `folder`, behind a server that starts when it is first needed."""
    from htsr_npu.evaluation.cache import key_of
    from htsr_npu.evaluation.generation import ModelClient, weights_in
    from htsr_npu.inference.endpoints import model_endpoint
    from htsr_npu.inference.service import NO_KEY, Endpoint, Service
    from htsr_npu.inference.serving import served, server_kind

    with ExitStack() as stack:

        @cache
        def connect() -> Service:
            if folder is None and (endpoint := model_endpoint(model, rpm, os.environ)):
                return stack.enter_context(closing(Service(endpoint)))
            server = stack.enter_context(served(folder or Path(model), serving, log))
            return stack.enter_context(
                closing(Service(Endpoint(server.url, server.name, os.environ.get("VLLM_API_KEY") or NO_KEY)))
            )

        if folder is None:
            yield ModelClient(connect, None, workers)
        else:
            kind = server_kind(serving)
            weights = key_of(weights_in(folder), kind, serving.max_pixels)
            yield ModelClient(connect, weights, workers if kind == "vllm" else min(workers, TRANSFORMERS_WORKERS))
