"""Telling from a name whether a folder, a table or a row is for training, validation or testing."""

import re
from collections.abc import Iterable, Sequence

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
HELD_OUT = (TEST, VALIDATION)  # In the order in which they are used for scores.

WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}
_STORAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "photos", "pictures", "jpg", "jpeg", "png", "files", "media", "upload"}
    | {"uploads", "data", "dataset", "set", "export", "raw", "resized", "seg", "v", "part", "obj", "dcim"}
)


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*", name)}


def named_in(name: str) -> str:
    """Returns the split that a name such as `trainLabels` mentions, or "" if it mentions none or all."""
    found = {WORDS.get(word) for word in _words(name)}
    if {TRAIN, TEST} <= found:
        return ""
    return next((split for split in (TRAIN, TEST, VALIDATION) if split in found), "")


def is_storage(folder: str) -> bool:
    """Tells whether a folder's name says only that images are kept there: `train_images`, but not `train_station`."""
    words = _words(folder)
    return bool(words) and (words <= _STORAGE_WORDS | WORDS.keys() or {"images", "part"} <= words)


def of_folder(folder: str) -> str:
    """Returns the split that a folder holds, or "" if its name is not a split's."""
    return named_in(folder) if is_storage(folder) else ""


def of_folders(folders: Iterable[str]) -> str:
    """Returns the split of the first of some nested folders that holds one."""
    return next(filter(None, map(of_folder, folders)), "")


def class_names(folders: Sequence[str]) -> list[str]:
    """Keeps those of some sibling folders that may be classes. Beside `train` and `test`, none is."""
    found = set(of_siblings(folders))
    if TRAIN in found and found.intersection(HELD_OUT):
        return []
    return [it for it in folders if not is_storage(it) and it.lower() not in ("masks", "labels", "annotations")]


def of_siblings(folders: Sequence[str]) -> list[str]:
    """Like `of_folder` for each, but `birds_train` and `birds_test` are splits too, since they differ only in that."""
    found = [(named_in(name), frozenset(_words(name) - WORDS.keys())) for name in folders]
    for_training = {rest for split, rest in found if split == TRAIN}
    paired = for_training & {rest for split, rest in found if split in HELD_OUT}
    return [split if rest in paired else of_folder(name) for name, (split, rest) in zip(folders, found, strict=True)]
