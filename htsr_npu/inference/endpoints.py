"""Find the model's, the judge's and the embeddings' endpoints. A key goes to its own service and no other."""

from collections.abc import Mapping
from dataclasses import replace

from htsr_npu._base.errors import UsageError
from htsr_npu._base.progress import inform
from htsr_npu.inference.service import NO_KEY, Endpoint

DASHSCOPE = "https://dashscope.aliyuncs.com/compatible-mode/v1"
SERVICES = ("VLM", "JUDGE", "EMBEDDING")
LOCAL = "local"
LOCAL_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def model_endpoint(model: str, rpm: float, environ: Mapping[str, str]) -> Endpoint | None:
    """The endpoint that the VLM_ variables name, or None if the model is to be served from here."""
    return _endpoint("VLM", model, rpm, environ)


def judge_endpoints(rpm: float, environ: Mapping[str, str]) -> tuple[Endpoint, Endpoint] | None:
    """The judge and the embeddings, or None if HES is off. Local embeddings have the address `local`."""
    judge = _endpoint("JUDGE", environ.get("JUDGE_MODEL") or "qwen-plus", rpm, environ)
    if judge is None:
        if stray := [name for name in environ if name in ("EMBEDDING_BASE_URL", "JUDGE_MODEL") and environ[name]]:
            raise UsageError(f"{stray[0]} is set, but HES is off. Set JUDGE_BASE_URL or JUDGE_API_KEY too.")
        return None
    url = environ.get("EMBEDDING_BASE_URL") or judge.url
    model = environ.get("EMBEDDING_MODEL") or (LOCAL_EMBEDDINGS if url == LOCAL else "text-embedding-v3")
    embeddings = Endpoint(url, model, rpm=rpm)
    shared_key = judge.key if embeddings.origin == judge.origin else NO_KEY
    return judge, replace(embeddings, key=environ.get("EMBEDDING_API_KEY", "").strip() or shared_key)


def with_keywords(environ: Mapping[str, str], **keywords: str | None) -> dict[str, str]:
    """A copy of the environment in which a call's keywords win: `judge_base_url` sets JUDGE_BASE_URL, and so on.

    A key from the environment is left out where a keyword has changed its service's address. An empty address
    switches that service off, whatever else is given for it.
    """
    given = {name.upper(): value for name, value in keywords.items() if value is not None}
    if wrong := [name for name, value in given.items() if not isinstance(value, str)]:
        raise UsageError(f"{wrong[0].lower().removeprefix('vlm_')} takes a string.")
    variables = {**environ, **given}
    off = [service for service in SERVICES if not given.get(f"{service}_BASE_URL", "not given").strip()]
    # Otherwise a key alone would mean DashScope.
    variables |= {f"{service}_API_KEY": "" for service in off}
    if "JUDGE" in off:
        variables |= {"JUDGE_MODEL": "", "EMBEDDING_BASE_URL": ""}
    before, after = _addresses(environ), _addresses(variables)
    for service, address in after.items():
        key = f"{service}_API_KEY"
        if key not in given and address != before[service]:
            if variables.get(key, "").strip() not in ("", NO_KEY):
                inform(f"{key} is for another address than the one given, and is not sent. Pass a key with it.")
            variables[key] = ""
    # Without a key of their own, the embeddings would borrow the judge's anywhere on its host.
    is_elsewhere = after["EMBEDDING"] not in (before["EMBEDDING"], after["JUDGE"])
    if is_elsewhere and "JUDGE_API_KEY" not in given and not variables["EMBEDDING_API_KEY"].strip():
        variables["EMBEDDING_API_KEY"] = NO_KEY
    return variables


def _addresses(environ: Mapping[str, str]) -> dict[str, str]:
    """Where each service's key would be sent."""
    model, judge, embeddings = (environ.get(f"{service}_BASE_URL", "").strip().rstrip("/") for service in SERVICES)
    return {"VLM": model or DASHSCOPE, "JUDGE": judge or DASHSCOPE, "EMBEDDING": embeddings or judge or DASHSCOPE}


def _endpoint(prefix: str, model: str, rpm: float, environ: Mapping[str, str]) -> Endpoint | None:
    url, key = environ.get(f"{prefix}_BASE_URL", "").strip(), environ.get(f"{prefix}_API_KEY", "").strip() or NO_KEY
    return Endpoint(url or DASHSCOPE, model, key, rpm) if url or key != NO_KEY else None
