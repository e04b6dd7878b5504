"""`htsr-npu serve`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import model_options


def serve(
    model: Annotated[str, typer.Argument(help="A model's folder or hub name, or a run.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="After --, arguments for the server itself.")] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    name: Annotated[str | None, typer.Option(help="What requests call it. By default, the folder's name.")] = None,
    step: model_options.Step = "last",
    server: model_options.Server = None,
    tensor_parallel: model_options.TensorParallel = None,
    max_length: model_options.MaxLength = None,
    max_pixels: model_options.MaxPixels = None,
    log: Annotated[Path | None, typer.Option(help="The server's log. By default, a temporary file.")] = None,
) -> None:
    """Serve a model at an OpenAI-compatible endpoint, until Ctrl-C."""
    from htsr_npu.inference import api

    with api.serve(
        model,
        arguments,
        host=host,
        port=port,
        name=name,
        step=step,
        server=server,
        tensor_parallel=tensor_parallel,
        max_length=max_length,
        max_pixels=max_pixels,
        log=log,
    ) as running:
        print(f"Serving {running.name} at {running.url}", flush=True)
        raise running.failure(f"The server ended with exit code {running.process.wait()}")
