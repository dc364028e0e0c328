"""Drafting concept lists with a language model, by Label-Free CBM's recipe (Oikarinen et al., 2023), as MuCIL does."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.concepts.checking import SAME, Encode, unit
from mucil_jax.concepts.lists import lists_by_class
from mucil_jax.concepts.reading import read_concept_file
from mucil_jax.errors import MucilError, listing
from mucil_jax.files import names
from mucil_jax.runtime import storage
from mucil_jax.runtime.chat import Chat, Reply
from mucil_jax.runtime.progress import log, progress

# Each question comes after a worked example, which small models need to keep to a list.
_QUESTIONS = {
    "Which visible features help most to recognise a {} in a photo?": (
        "two thin wheels\n- metal frame\n- handlebars\n- pedals\n- narrow saddle"
    ),
    "Which things are often seen around a {}?": "road\n- helmet\n- cyclist\n- bike rack",
    "Which broader categories does a {} belong to?": "vehicle\n- machine\n- sports equipment",
}
_INSTRUCTION = "Answer with a list of at most 8 phrases, one a line, each of one to four words. Write nothing else."
_REPEATS = 2
_LONGEST = 30
_LIKE_A_CLASS = 0.85
_PHRASES_A_REPLY = 10
_OFFERED = 30

_BULLET = re.compile(r"\s*(?:[-*+\u2022\u2013]\s|\d+[.)]\s)")


def phrases(reply: Reply) -> list[str]:
    """The items of the list in a reply, without the talk around it, and without their explanations."""
    if array := re.search(r'\[\s*"[^\[\]]*\]', reply.text):
        items = re.findall(r'"([^"\n]+)"', array[0])
    else:
        lines = [line for line in reply.text.splitlines()[: -1 if reply.is_cut else None] if line.strip()]
        items = [line[bullet.end() :] for line in lines if (bullet := _BULLET.match(line))]
        if not items:
            parts = [line.rpartition(":")[2].split(",") if line.count(",") > 1 else [line] for line in lines]
            items = [item for part in parts if all(len(it.split()) <= 5 for it in part) for item in part]
    found = []
    for item in (re.sub(r"[*`\"\u201c\u201d]", "", item).strip() for item in items):
        is_talk = item.endswith((":", "!", "?")) or item.startswith("#") or re.match(r"(I|I'm|Sorry|Sure|Here)\b", item)
        head = re.split(r":\s|\s[-\u2013\u2014]\s|\s\(", item)[0]
        phrase = re.sub(r"^(and |or )?(an? |the )?", "", names.spaced(head).lower()).strip(" .,;")
        if not is_talk and phrase.isprintable() and len(phrase) <= _LONGEST and re.search(r"[^\W\d_]", phrase):
            found.append(phrase)
    return list(dict.fromkeys(found))[:_PHRASES_A_REPLY]


class _Vocabulary:
    """The concepts so far. A phrase that is close to one of them is given its wording, so that classes share it."""

    def __init__(self, classes: Sequence[str], concepts: Iterable[str], encode: Encode) -> None:
        self._encode, self._concepts = encode, list(dict.fromkeys(concepts))
        vectors = unit(encode([*map(names.tidy, classes), *self._concepts]))
        self._classes = dict(zip(classes, vectors, strict=False))
        self._vectors, self._given = vectors[len(classes) :], len(self._concepts)

    def offered(self, name: str) -> list[str]:
        """Of the concepts that were there at the start, those most likely to fit."""
        closeness = self._vectors[: self._given] @ self._classes[name]
        return [self._concepts[row] for row in np.argsort(-closeness, kind="stable")[:_OFFERED]]

    def admit(self, candidates: Sequence[str]) -> list[str]:
        kept, classes = [], np.stack(list(self._classes.values()))
        for phrase, vector in zip(candidates, unit(self._encode(candidates)) if candidates else (), strict=True):
            cosines = self._vectors @ vector
            if (classes @ vector).max() >= _LIKE_A_CLASS:
                continue
            if len(cosines) and cosines.max() >= SAME:
                kept.append(self._concepts[cosines.argmax()])
            else:
                kept.append(phrase)
                self._concepts.append(phrase)
                self._vectors = np.vstack([self._vectors, vector])
        return list(dict.fromkeys(kept))


def _ask(chat: Chat, name: str, about: str, offered: Sequence[str]) -> list[str]:
    instruction = _INSTRUCTION + (f" The photos are of {about}." if about else "")
    instruction += f" Where one of these fits, use its exact words: {'; '.join(offered)}." if offered else ""
    found = []
    for question, example in _QUESTIONS.items():
        messages = [
            {"role": "user", "content": f"{instruction}\n\n{question.format('bicycle')}"},
            {"role": "assistant", "content": f"- {example}"},
            {"role": "user", "content": question.format(names.tidy(name))},
        ]
        for _ in range(_REPEATS):
            answers, shown = phrases(chat.ask(messages)), set(example.split("\n- "))
            is_echo = len(shown.intersection(answers)) >= len(shown) - 1 and "bicycle" not in name.lower()
            found += [it for it in answers if not (is_echo and it in shown)]
    return list(dict.fromkeys(found))


def suggest(
    classes: Sequence[str], learned: dict[str, list[str]], out: Path, chat: Chat, encode: Encode, about: str
) -> dict[str, list[str]]:
    """Adds to `out` a list for each class that has none there or in `learned`, and returns the new lists.

    The file is saved after each class, so that a second call goes on where a failed one stopped.
    """
    if out.suffix.lower() != ".json":
        raise MucilError(f"The draft is JSON, so {out} must end in .json.")
    before = read_concept_file(out) if out.exists() else None
    whole = {name: list(concepts) for name, concepts in before.by_class.items()} if before else {}
    listed = lists_by_class(classes, {}, before)[0] if before else {}
    taken = set(map(names.loose, [*listed, *learned]))
    wanted = [name for name in classes if names.loose(name) not in taken]
    drafted: dict[str, list[str]] = {}
    if not wanted:
        return drafted
    known = [concept for concepts in (*learned.values(), *whole.values()) for concept in concepts]
    vocabulary = _Vocabulary(list(dict.fromkeys([*classes, *learned])), known, encode)
    with progress("Asking for concepts", len(wanted)) as advance:
        for name in wanted:
            if concepts := vocabulary.admit(_ask(chat, name, about, vocabulary.offered(name) if learned else ())):
                drafted[name] = concepts
                storage.write_text(out, json.dumps(whole | drafted, indent=2, ensure_ascii=False) + "\n")
            else:
                log.warning("No usable concept came for %r.", name)
            advance()
    if failed := [name for name in wanted if name not in drafted]:
        saved = f"The other lists are in {out}. " if out.exists() else ""
        raise MucilError(
            f"There are still no concepts for {listing(failed)}. {saved}Run it again, or try a larger model."
        )
    return drafted
