"""Which services the environment names. A key goes to its own service and no other."""

from collections.abc import Mapping
from dataclasses import replace

from htsr_npu._base.errors import UsageError
from htsr_npu.inference.service import NO_KEY, Endpoint

DASHSCOPE = "https://dashscope.aliyuncs.com/compatible-mode/v1"
LOCAL = "local"
LOCAL_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def model_endpoint(model: str, rpm: float, environ: Mapping[str, str]) -> Endpoint | None:
    """None if the model is to be served from here."""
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


def _endpoint(prefix: str, model: str, rpm: float, environ: Mapping[str, str]) -> Endpoint | None:
    url, key = environ.get(f"{prefix}_BASE_URL", "").strip(), environ.get(f"{prefix}_API_KEY", "").strip() or NO_KEY
    return Endpoint(url or DASHSCOPE, model, key, rpm) if url or key != NO_KEY else None
