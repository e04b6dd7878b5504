"""Text embeddings from a local sentence-transformers model."""

from collections.abc import Sequence
from pathlib import Path

from htsr_npu.errors import HtsrError


class LocalEmbedder:
    def __init__(self, folder: Path) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise HtsrError("Local embeddings need their library: pip install sentence-transformers") from None
        self.model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
        # It would cut a longer text short without a word. A token is at least one character.
        self.longest_text: int = self.model.max_seq_length - 2

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        return self.model.encode(list(texts), show_progress_bar=False).tolist()
