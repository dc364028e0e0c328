"""Drafting concept lists with a language model, by Label-Free CBM's recipe (Oikarinen et al., 2023), as MuCIL does."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.concepts.checking import SAME_CONCEPT_COSINE, Encode, unit_embeddings
from mucil_jax.concepts.lists import lists_by_class, refuse_flat
from mucil_jax.concepts.reading import read_concept_file
from mucil_jax.errors import InputError, ResourceError, listing
from mucil_jax.files import names
from mucil_jax.runtime import storage
from mucil_jax.runtime.chat import Chat, Reply
from mucil_jax.runtime.progress import log, progress

# Each question comes after a worked example, which small models need to keep to a list.
_EXAMPLE_CLASS = "bicycle"
_EXAMPLE_ANSWERS = {
    "Which visible features help most to recognise a {} in a photo?": [
        "two thin wheels",
        "metal frame",
        "handlebars",
        "pedals",
        "narrow saddle",
    ],
    "Which things are often seen around a {}?": ["road", "helmet", "cyclist", "bike rack"],
    "Which broader categories does a {} belong to?": ["vehicle", "machine", "sports equipment"],
}
_INSTRUCTION = "Answer with a list of at most 8 phrases, one a line, each of one to four words. Write nothing else."
_REPLIES_PER_QUESTION = 2
_MAX_PHRASE_CHARACTERS = 30
_MAX_PHRASES_PER_REPLY = 10
_MAX_OFFERED_CONCEPTS = 30
# A phrase that is this close to a class name only repeats that name.
_CLASS_NAME_COSINE = 0.85

_BULLET = re.compile(r"\s*(?:[-*+\u2022\u2013]\s|\d+[.)]\s)")


def suggest(
    classes: Sequence[str], learned: dict[str, list[str]], out: Path, chat: Chat, encode: Encode, about: str
) -> dict[str, list[str]]:
    """Drafts a concept list for each class that has none, adds those to a JSON file, and returns them.

    Args:
        classes: The classes that need concepts.
        learned: The lists that a model has already. Their concepts are offered for reuse.
        out: The file. It is saved after each class, so that a second call goes on where a failed one stopped.
        chat: The language model.
        encode: Embeds phrases, to find those that mean the same.
        about: What the photos show, for the prompt. It may be empty.
    """
    if out.suffix.lower() != ".json":
        raise InputError(f"The draft is JSON, so {out} must end in .json.")
    existing = refuse_flat(read_concept_file(out), "a draft") if out.exists() else None
    saved = {name: list(concepts) for name, concepts in existing.by_class.items()} if existing else {}
    already_listed = lists_by_class(classes, {}, existing)[0] if existing else {}
    done = set(map(names.loose, [*already_listed, *learned]))
    wanted = [name for name in classes if names.loose(name) not in done]
    if not wanted:
        return {}

    known = [concept for concepts in (*learned.values(), *saved.values()) for concept in concepts]
    vocabulary = _Vocabulary(list(dict.fromkeys([*classes, *learned])), known, encode)
    drafted: dict[str, list[str]] = {}
    with progress("Asking for concepts", len(wanted)) as advance:
        for name in wanted:
            offered = vocabulary.nearest_to_class(name) if learned else []
            if concepts := vocabulary.add(_ask_for_phrases(chat, name, about, offered)):
                drafted[name] = concepts
                storage.write_text(out, json.dumps(saved | drafted, indent=2, ensure_ascii=False) + "\n")
            else:
                log.warning("No usable concept came for %r.", name)
            advance()
    if failed := [name for name in wanted if name not in drafted]:
        note = f"The other lists are in {out}. " if out.exists() else ""
        raise ResourceError(
            f"There are still no concepts for {listing(failed)}. {note}Run it again, or try a larger model."
        )
    return drafted


class _Vocabulary:
    """The concepts so far. A phrase that is close to one of them is given its wording, so that classes share it."""

    def __init__(self, classes: Sequence[str], concepts: Iterable[str], encode: Encode) -> None:
        self._encode = encode
        self._classes = list(classes)
        self._concepts = list(dict.fromkeys(concepts))
        self._initial_count = len(self._concepts)
        vectors = unit_embeddings([*map(names.tidy, classes), *self._concepts], encode)
        self._class_vectors = vectors[: len(classes)]
        self._concept_vectors = vectors[len(classes) :]

    def nearest_to_class(self, name: str) -> list[str]:
        """Lists the concepts that are most likely to fit a class, among those that were there at the start."""
        cosines = self._concept_vectors[: self._initial_count] @ self._class_vectors[self._classes.index(name)]
        return [self._concepts[row] for row in np.argsort(-cosines, kind="stable")[:_MAX_OFFERED_CONCEPTS]]

    def add(self, candidates: Sequence[str]) -> list[str]:
        """Adds phrases, and returns them in the vocabulary's wording, without those that just name a class."""
        if not candidates:
            return []
        kept = []
        for phrase, vector in zip(candidates, unit_embeddings(candidates, self._encode), strict=True):
            if (self._class_vectors @ vector).max() >= _CLASS_NAME_COSINE:
                continue
            cosines = self._concept_vectors @ vector
            if len(cosines) and cosines.max() >= SAME_CONCEPT_COSINE:
                kept.append(self._concepts[cosines.argmax()])
            else:
                kept.append(phrase)
                self._concepts.append(phrase)
                self._concept_vectors = np.vstack([self._concept_vectors, vector])
        return list(dict.fromkeys(kept))


def _ask_for_phrases(chat: Chat, name: str, about: str, offered: Sequence[str]) -> list[str]:
    """Asks each question about a class, and returns the distinct phrases of the replies."""
    instruction = _INSTRUCTION
    if about:
        instruction += f" The photos are of {about}."
    if offered:
        instruction += f" Where one of these fits, use its exact words: {'; '.join(offered)}."
    found = []
    for question, example in _EXAMPLE_ANSWERS.items():
        messages = [
            {"role": "user", "content": f"{instruction}\n\n{question.format(_EXAMPLE_CLASS)}"},
            {"role": "assistant", "content": "\n".join(f"- {phrase}" for phrase in example)},
            {"role": "user", "content": question.format(names.tidy(name))},
        ]
        for _ in range(_REPLIES_PER_QUESTION):
            answers = phrases(chat.ask(messages))
            repeats_example = len(set(example).intersection(answers)) >= len(example) - 1
            if repeats_example and _EXAMPLE_CLASS not in name.lower():
                answers = [phrase for phrase in answers if phrase not in example]
            found += answers
    return list(dict.fromkeys(found))


def phrases(reply: Reply) -> list[str]:
    """Extracts the phrases that a reply lists, without the talk around the list or the explanations in it."""
    found = []
    for raw in _list_items(reply):
        item = re.sub(r"[*`\"\u201c\u201d]", "", raw).strip()
        is_talk = item.endswith((":", "!", "?")) or item.startswith("#") or re.match(r"(I|I'm|Sorry|Sure|Here)\b", item)
        before_explanation = re.split(r":\s|\s[-\u2013\u2014]\s|\s\(", item)[0]
        phrase = re.sub(r"^(and |or )?(an? |the )?", "", names.spaced(before_explanation).lower()).strip(" .,;")
        has_letters = re.search(r"[^\W\d_]", phrase)
        if has_letters and not is_talk and phrase.isprintable() and len(phrase) <= _MAX_PHRASE_CHARACTERS:
            found.append(phrase)
    return list(dict.fromkeys(found))[:_MAX_PHRASES_PER_REPLY]


def _list_items(reply: Reply) -> list[str]:
    """Finds the list in a reply: a JSON array, or else bullet points, or else short lines and runs of commas."""
    if array := re.search(r'\[\s*"[^\[\]]*\]', reply.text):
        return re.findall(r'"([^"\n]+)"', array[0])
    lines = reply.text.splitlines()
    if reply.is_cut:
        lines = lines[:-1]
    if bulleted := [_BULLET.sub("", line, count=1) for line in lines if _BULLET.match(line)]:
        return bulleted
    items = []
    for line in lines:
        parts = line.rpartition(":")[2].split(",") if line.count(",") > 1 else [line]
        if all(len(part.split()) <= 5 for part in parts):
            items += parts
    return items
