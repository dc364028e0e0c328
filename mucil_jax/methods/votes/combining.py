"""Joining what several voting models keep apart from their photos: named motifs, rules for ignoring, and crops.

The votes are then fitted afresh. Motifs that nobody has named are found again by that fit, as in any new model.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.motifs import Motif, Motifs
from mucil_jax.methods.votes.naming import Impressions


class Part(NamedTuple):
    """One model's whole state, with the joined model's label for each of its own labels that has one."""

    state: State
    labels: Mapping[int, int]


def joined(parts: Sequence[Part], keys: Mapping[int, int]) -> State:
    """Returns a state that has learned no photo. `keys` leads from a shared photo's key to that of the copy kept.

    The first model's motifs keep their ids, and each other's are counted on from those before it.
    """
    offsets = [0, *itertools.accumulate(Motifs.of(it.state).next_id - 1 for it in parts)]
    rules, notes, boxed = _rules(parts, offsets)
    motifs, members = _named_motifs(parts, offsets, keys)
    memory: dict[str, Any] = {"members": members, "boxed": np.array(boxed, np.float16)}
    own_choices = [set(it.state.info.get("chosen", ())) for it in parts]
    written = [set(it.state.info["concepts"]) - chosen for it, chosen in zip(parts, own_choices, strict=True)]
    info = {"ignored": notes, "fitted_on": "", "chosen": sorted(set().union(*own_choices).difference(*written))}
    centres = np.zeros((len(motifs), rules.means.shape[1]), np.float32)  # The fit works them out from the members.
    state = Motifs(motifs, centres, offsets[-1] + 1).into(State({"rules": rules._asdict()}, memory, info=info))

    seen = [Impressions.of(it.state) for it in parts]
    crops = {(keys.get(key, key), voter): crop for it in seen for (key, voter), crop in it.crops.items()}
    return Impressions(crops, {text: row for it in seen for text, row in it.sentences.items()}).into(state)


def _rules(parts: Sequence[Part], offsets: Sequence[int]) -> tuple[Rules, list[dict[str, Any]], list[np.ndarray]]:
    """Returns all the rules, their notes, and what is kept of their boxed photos. Copies of a model share some."""
    all_rules = [Rules(**it.state.model["rules"]) for it in parts]
    rules = Rules.none(all_rules[0].means.shape[1])
    notes = []
    boxed = []
    for part, own, offset in zip(parts, all_rules, offsets, strict=False):
        is_new = _not_among(own.vectors, rules.vectors)
        traces = own.traces[_not_among(own.traces, rules.traces)]
        rules = rules.joined(Rules(own.means[is_new], own.vectors[is_new], traces))
        kept = iter(part.state.memory.get("boxed", ()))
        for note, is_wanted in zip(part.state.info["ignored"], is_new, strict=True):
            photos = list(itertools.islice(kept, len(note.get("boxed", ()))))
            if is_wanted:
                notes.append(note | {"motif": note["motif"] and note["motif"] + offset})
                boxed += photos
    return rules, notes, boxed


def _not_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    known = {it.tobytes() for it in others.astype(np.float32)}
    return np.array([it.tobytes() not in known for it in rows.astype(np.float32)], bool)


def _named_motifs(
    parts: Sequence[Part], offsets: Sequence[int], keys: Mapping[int, int]
) -> tuple[list[Motif], np.ndarray]:
    """Returns the motifs that people have named, and their members.

    Where two models have given one name to a motif of one class, it becomes one motif, with the members of both.
    """
    motifs = []
    members: set[tuple[int, int, int]] = set()
    earlier: dict[tuple[int, str, str], int] = {}
    for (state, labels), offset in zip(parts, offsets, strict=False):
        ids: dict[tuple[int, str, str], int] = {}
        for motif in Motifs.of(state).all:
            if not (motif.given_name and motif.label in labels):
                continue
            meaning = (labels[motif.label], motif.kind, motif.given_name.casefold())
            joint = ids[meaning] = earlier.get(meaning, motif.id + offset)
            if meaning not in earlier:
                motifs.append(dataclasses.replace(motif, id=joint, label=labels[motif.label]))
            own = state.memory["members"][state.memory["members"][:, 0] == motif.id]
            members.update((joint, keys.get(key, key), voter) for _, key, voter in own.tolist())
        earlier |= ids
    return motifs, np.array(sorted(members), np.int64).reshape(-1, 3)
