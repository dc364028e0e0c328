"""Splitting text into token ids with a checkpoint's own tokenizer."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from mucil_jax.encoders import pruned_bpe
from mucil_jax.errors import DamagedError

_TEXTS_AT_ONCE = 1024
_CHARACTERS_PER_TOKEN = 32  # Several times what any text needs.


@dataclasses.dataclass(frozen=True, eq=False)
class Tokenizer:
    """A checkpoint's tokenizer. It is loaded at its first use, because `transformers` is slow to import.

    Attributes:
        files: The vocabulary file, and then the other files that decide the ids.
    """

    files: Sequence[Path]

    def split(self, texts: Sequence[str], limit: int) -> tuple[list[Int[np.ndarray, " token"]], list[bool]]:
        """Returns each text's ids, and whether they were cut to `limit`.

        A cut text keeps its end marker. A marker that is written in a text, such as "[SEP]", is read as plain text.
        """
        ids: list[np.ndarray] = []
        is_cut: list[bool] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            # A text may be a whole web page, and the tokenizer splits all of it before it cuts.
            part = [text[: limit * _CHARACTERS_PER_TOKEN] for text in texts[start : start + _TEXTS_AT_ONCE]]
            rows, longer_rows = self._ids(part, (limit, limit + 1))
            ids += [np.array(row, np.int32) for row in rows]
            is_cut += [len(row) > limit for row in longer_rows]
        return ids, is_cut

    def pieces(self, ids: Int[np.ndarray, " token"]) -> list[str]:
        """Returns the word piece that each id stands for."""
        return self._loaded.convert_ids_to_tokens(ids.tolist())

    def _ids(self, texts: list[str], limits: Sequence[int]) -> list[list[list[int]]]:
        """Returns the texts' ids as cut to each of some limits."""
        split = functools.partial(self._loaded, texts, truncation=True, split_special_tokens=True)
        return [split(max_length=limit)["input_ids"] for limit in limits]

    def _load(self) -> Any:
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would advise installing PyTorch.
        import transformers

        folder = self.files[0].parent
        return transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)

    @functools.cached_property
    def _loaded(self) -> Any:
        with self._load_errors():
            return self._load()

    @contextlib.contextmanager
    def _load_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The Rust tokenizers raise the bare type.
            raise DamagedError(
                f"Cannot load the tokenizer in {self.files[0].parent}: {error}. Download the model again."
            ) from error


@dataclasses.dataclass(frozen=True, eq=False)
class SiglipTokenizer(Tokenizer):
    """SigLIP's tokenizer, which lower-cases its text.

    It reads `tokenizer.json` directly, because `transformers` would need SentencePiece for the first SigLIP.

    Attributes:
        padding: The token that fills a text up to the fixed length.
    """

    padding: str

    @functools.cached_property
    def padding_id(self) -> int:
        found = self._for_texts([self.padding]).token_to_id(self.padding)
        if found is None:
            raise DamagedError(f"{self.files[0]} lacks the padding token {self.padding!r}. Download the model again.")
        return found

    def pieces(self, ids: Int[np.ndarray, " token"]) -> list[str]:
        return [self._loaded.id_to_token(token) for token in ids.tolist()]

    def _ids(self, texts: list[str], limits: Sequence[int]) -> list[list[list[int]]]:
        texts = [text.lower() for text in texts]
        tokenizer = self._for_texts(texts)

        def cut(encoding: Any, limit: int) -> list[int]:
            # Each text is cut by itself: a limit set on the tokenizer would be shared between threads.
            encoding.truncate(limit - tokenizer.num_special_tokens_to_add(False))
            return tokenizer.post_process(encoding).ids

        return [[cut(it, limit) for it in tokenizer.encode_batch(texts, add_special_tokens=False)] for limit in limits]

    def _for_texts(self, texts: Sequence[str]) -> Any:
        """Returns a tokenizer that serves at least these texts."""
        with self._load_errors():
            if self._prunable is not None:
                return self._parsed(pruned_bpe.pruned(self._prunable, texts))
        return self._loaded

    @functools.cached_property
    def _prunable(self) -> dict[str, Any] | None:
        whole = json.loads(self.files[0].read_bytes())
        return whole if pruned_bpe.can_prune(whole) else None

    def _load(self) -> Any:
        return self._parsed(self.files[0].read_text(encoding="utf-8"))

    @staticmethod
    def _parsed(text: str) -> Any:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(text)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # Reads a marker in the text as plain text.
        return tokenizer
