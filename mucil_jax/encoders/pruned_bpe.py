"""Tokenizing a few short texts with a huge BPE vocabulary, without loading all of it.

`tokenizers` takes two seconds over SigLIP 2's 256,000 pieces, and holds Python's lock meanwhile. BPE only ever joins
neighbouring parts of a text. So a tokenizer with just the pieces that occur in the texts gives them the same ids.
"""

import json
from collections.abc import Sequence
from typing import Any

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
# Gemma's tokenizer, which changes no character but the space.
_STEPS = {
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE},
    "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
}
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]  # They spell a character that has no piece.


def can_prune(whole: dict[str, Any]) -> bool:
    """Tells whether the contents of a `tokenizer.json` are of the kind that `pruned` keeps exact."""
    model = whole["model"]
    return (
        all(whole.get(step) == wanted for step, wanted in _STEPS.items())
        and model.get("type") == "BPE"
        and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
        and not any(isinstance(merge, str) for merge in model["merges"][:1])  # An older format.
        and all(model["vocab"].get(it["content"]) == it["id"] for it in whole["added_tokens"])
    )


def pruned(whole: dict[str, Any], texts: Sequence[str]) -> str:
    """Returns a `tokenizer.json` that splits these texts as the whole one does."""
    model = whole["model"]
    ids = model["vocab"]
    longest = max(map(len, ids))
    pieces = {model.get("unk_token"), *_BYTES, *(it["content"] for it in whole["added_tokens"])}
    for text in {it.replace(" ", _SPACE) for it in texts}:
        parts = (text[start : start + size] for start in range(len(text)) for size in range(1, longest + 1))
        pieces.update(part for part in parts if part in ids)
    kept = {piece: ids[piece] for piece in pieces if piece in ids}
    merges = [(left, right) for left, right in model["merges"] if left in kept and right in kept]
    merges = [(left, right) for left, right in merges if left + right in kept]
    return json.dumps(whole | {"model": model | {"vocab": kept, "merges": merges}})
