"""Joining the classes of several models, by name, with their concepts."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mucil_jax.errors import Call, Fix, Message
from mucil_jax.files import label_lists, names
from mucil_jax.learner.combining.sources import Source
from mucil_jax.model.catalog import Catalog
from mucil_jax.runtime.progress import log


class Classes(NamedTuple):
    """The result's catalog; and for each source, a map from its classes' ids to the result's."""

    catalog: Catalog
    ids: Sequence[Mapping[int, int]]


def joined(sources: Sequence[Source], shared: Collection[tuple[str, str]]) -> Classes:
    """Makes one class of all that have the same name, whatever its case and punctuation.

    A class that one model has renamed or merged may keep its old name in another. Those two are one class only if the
    models share a photo of it: `shared` has the pairs of class names, in their loose form, that one photo has.
    """
    is_multi_label = any(it.model.catalog.is_multi_label for it in sources)
    renamed = _renamed(sources, shared)
    all_names = [
        {
            class_id: renamed.get(names.loose(name), name)
            for class_id, name in source.model.catalog.classes.items()
            if not is_multi_label or label_lists.real([name])  # The folder "no class" was a class until now.
        }
        for source in sources
    ]
    spellings = {names.loose(it): it for own in reversed(all_names) for it in own.values()}
    # In the order of one lesson's class folders, since a fit's rounding depends on that order.
    catalog = Catalog(is_multi_label=is_multi_label).with_classes(sorted(spellings.values()))
    all_ids = []
    for source, own_names in zip(sources, all_names, strict=True):
        own = source.model.catalog
        ids = {class_id: catalog.require(name) for class_id, name in own_names.items()}
        for class_id, joint in ids.items():
            catalog = catalog.with_lists({joint: [*catalog.lists[joint], *own.lists[class_id]]})
            catalog = catalog.with_struck(joint, own.struck.get(class_id, ()))
        catalog = catalog.with_concepts(own.concepts)
        all_ids.append(ids)
    # A concept that a person has taken from a class stays out, unless the class would be left with none.
    unstruck = {it: [own for own in catalog.lists[it] if own not in struck] for it, struck in catalog.struck.items()}
    catalog = catalog.with_lists({it: own for it, own in unstruck.items() if own})
    return Classes(_with_former_names(catalog, sources, all_ids), all_ids)


def _renamed(sources: Sequence[Source], shared: Collection[tuple[str, str]]) -> dict[str, str]:
    """Maps each old name that a shared photo still has, in its loose form, to its class's latest name."""
    found: dict[str, str] = {}
    for catalog in (it.model.catalog for it in sources):
        for former, class_id in catalog.former_names.items():
            name = catalog.classes[class_id]
            if (names.loose(former), names.loose(name)) in shared:
                name = found.get(names.loose(name), name)
                found = {old: name if names.loose(new) == names.loose(former) else new for old, new in found.items()}
                found.setdefault(names.loose(former), name)
    return found


def _with_former_names(catalog: Catalog, sources: Sequence[Source], all_ids: Sequence[Mapping[int, int]]) -> Catalog:
    """Adds the names that the classes have had, unless another class has one now."""
    for source, ids in zip(sources, all_ids, strict=True):
        for name, class_id in source.model.catalog.all_names().items():
            if class_id not in ids:
                continue
            taken = catalog.find([name]).get(name)
            if taken is None:
                catalog = dataclasses.replace(catalog, former_names={**catalog.former_names, name: ids[class_id]})
            elif taken != ids[class_id]:
                now, other = catalog.classes[ids[class_id]], catalog.classes[taken]
                cause = f"Keeping {now!r} and {other!r} apart, though in {source.name} the first was once {name!r}."
                log.warning(Message(cause, Fix("If they are one class, join them with ", Call("edit", "merge"), ".")))
    return catalog
