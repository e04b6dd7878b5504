"""`htsr-npu serve`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import server_options as options
from htsr_npu.cli.reader_options import value_of


def serve(
    model: Annotated[str, typer.Argument(help="A model's folder or hub name, or a run.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="After --, arguments for the server itself.")] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    name: Annotated[str | None, typer.Option(help="What requests call it. By default, the folder's name.")] = None,
    step: options.Step = "last",
    server: options.Server = None,
    tensor_parallel: options.TensorParallel = None,
    max_length: options.MaxLength = None,
    max_pixels: options.MaxPixels = 512 * 512,
    log: Annotated[Path | None, typer.Option(help="The server's log. By default, a temporary file.")] = None,
) -> None:
    """Serve a model at an OpenAI-compatible endpoint, until Ctrl-C."""
    from htsr_npu._base.staging import require_writable
    from htsr_npu.inference.serving import ServerOptions, default_name, served
    from htsr_npu.models.merge_run import weights_of

    serving = ServerOptions(
        name or default_name(model),
        host,
        port,
        value_of(server),
        tensor_parallel,
        max_length,
        max_pixels,
        arguments or [],
    )
    if log:
        require_writable(log)
    folder = weights_of(model, step)
    if host not in ("127.0.0.1", "localhost", "::1"):
        typer.echo(
            f"warning: anyone who reaches {host}:{port} can use this server. Only vLLM takes a key: VLLM_API_KEY.",
            err=True,
        )
    with served(folder, serving, log or Path(tempfile.mkdtemp(prefix="htsr-log-"), "server.log")) as running:
        print(f"Serving {running.name} at {running.url}", flush=True)
        raise running.failure(f"The server ended with exit code {running.process.wait()}")
