"""Find a model and open it for asking, whether it is a folder, a run, a hub's name or a name at an endpoint."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from htsr_npu._base.errors import UsageError
from htsr_npu._base.staging import typed_path
from htsr_npu.inference.cache import key_of
from htsr_npu.inference.chat import ChatSettings
from htsr_npu.inference.endpoints import model_endpoint
from htsr_npu.inference.local import SAMPLER, LocalService
from htsr_npu.inference.options import ModelOptions
from htsr_npu.inference.service import NO_KEY, Endpoint, Service
from htsr_npu.inference.serving import served, server_kind
from htsr_npu.models.merge_run import weights_of
from htsr_npu.series.learned.detector import Detector
from htsr_npu.task.card import CARD_FILE, Card

# transformers answers one request at a time, and prepares the next meanwhile.
TRANSFORMERS_WORKERS = 2


@dataclass(frozen=True)
class Model:
    """A model that has been found and checked. Its `location` is a remote endpoint, or a folder to serve from here.

    A folder that holds a `detector` is not served: that judges the readings itself.
    """

    name: str
    location: Endpoint | Path
    card: Card
    chat_settings: ChatSettings
    options: ModelOptions
    detector: Detector | None = None

    @cached_property
    def server_kind(self) -> str | None:
        """The server that is started for it, `sampler` if it needs none, or None for a model at an endpoint."""
        if not isinstance(self.location, Path):
            return None
        serving, kind = self.options.server, server_kind(self.options.server)
        # The sampler has none of a server's own settings.
        needs_a_server = serving.server or serving.max_length or serving.tensor_parallel or self.options.extra_body
        return SAMPLER if kind == "transformers" and not needs_a_server else kind

    @property
    def weights_key(self) -> str:
        """What tells this model's answers from another's. An endpoint is known only by its address and name."""
        if isinstance(self.location, Path):
            return key_of(weights_in(self.location), self.server_kind, self.options.server.max_pixels)
        return key_of(self.location.url, self.name)

    @property
    def workers(self) -> int:
        """The requests to send it at a time."""
        wanted = self.options.workers
        return min(wanted, TRANSFORMERS_WORKERS) if self.server_kind == "transformers" else wanted

    @contextmanager
    def opened(self, log: Path) -> Iterator[Callable[[], Service]]:
        """Give a function that connects to the model. A folder's server starts at its first call, and writes to `log`.

        The connection and the server end with the block.
        """
        with ExitStack() as stack:

            @cache
            def connect() -> Service:
                endpoint = self.location
                if isinstance(endpoint, Path) and self.server_kind == SAMPLER:
                    return stack.enter_context(closing(LocalService(endpoint, self.options.server)))
                if isinstance(endpoint, Path):
                    server = stack.enter_context(served(endpoint, self.options.server, log))
                    endpoint = Endpoint(server.url, server.name, _local_key(self.options.variables))
                return stack.enter_context(closing(Service(endpoint)))

            yield connect


def find_model(name: str, options: ModelOptions) -> Model:
    """Look `name` up at the endpoint if there is one, and otherwise here. A run is merged and a hub's model fetched."""
    if detector := Detector.read(folder := typed_path(name)):
        return Model(name, folder, Card.read(folder), ChatSettings(), options, detector)
    location = model_endpoint(name, options.rpm, options.variables) or weights_of(name, options.step)
    card = card_of(location if isinstance(location, Path) else name, options)
    return Model(name, location, card, options.chat.settings_for(card), options)


def weights_in(folder: Path) -> str:
    """A digest of a model's files, from their sizes and times: to read 16 GB would take longer than many a job."""
    files = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".jinja"))
    return key_of([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def card_of(model: str | Path, options: ModelOptions) -> Card:
    """What a model was trained with. A name is tried as a folder too, since a server often names a model so."""
    if options.card and not (options.card / CARD_FILE).is_file():
        raise UsageError(f"--card: {options.card} has no {CARD_FILE}.")
    return Card.read(options.card or Path(model))


def _local_key(variables: Mapping[str, str]) -> str:
    """vLLM asks for this key if its variable is set."""
    return variables.get("VLLM_API_KEY") or NO_KEY
