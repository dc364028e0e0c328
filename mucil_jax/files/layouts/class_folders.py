"""The readers `folders`, `top-folders` and `sorted`, for which a photo's class is the name of a folder above it."""

import re

from mucil_jax.errors import Argument, Fix, InputError, Message, listing
from mucil_jax.files import names, splits
from mucil_jax.files.folders import Tree, composed, warn_of_videos
from mucil_jax.files.image_formats import has_video_suffix
from mucil_jax.files.inbox import is_photo
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.files.layouts.split_lists import with_listed_splits
from mucil_jax.files.sorted_folder import MARKER, SortedFolder
from mucil_jax.files.sorted_names import is_unnamed
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_PLAIN_SPLITS = ("test", "val", "validation")
# A date, a camera's own folder, or a numbered place.
_OCCASION = re.compile(r"(19|20)\d\d.*|\d{3}[A-Z_\d]{5}|(?i:site|station|cam|camera|card|batch|day|visit)[ _-]?\d+")


def read(given: Given) -> Claim:
    """Labels each image with its class folder's name. The splits' folders may lie above those, or inside them."""
    found = find(given.tree, given)
    _report(given.tree, found)
    return Claim("folders", given.path, with_listed_splits(labelled(found), given))


def read_top(given: Given) -> Claim:
    """Takes the folders directly in the given one for the classes, whatever they are called and whatever they hold."""
    found = dict.fromkeys(given.tree.holders, "")
    _report(given.tree, found)
    return Claim("top-folders", given.path, [row._replace(split="") for row in labelled(found)])


def labelled(found: dict[Tree, str]) -> list[Labelled]:
    """Returns a row for each image in the class folders that `find` has found.

    Inside a class, a name such as `test 2` or `dev` is a split only if there are folders for training too.
    """
    inner = {path: path.parts[len(folder.path.parts) : -1] for folder in found for path in folder.images}
    has_train = splits.TRAIN in map(splits.of_folders, set(inner.values()))
    rows = []
    for folder, split in found.items():
        labels = [names.spaced(folder.name) or folder.name]
        for path in folder.images:
            own = splits.of_folders(it for it in inner[path] if has_train or it.lower() in _PLAIN_SPLITS)
            rows.append(Labelled(path, labels, path, split=split or own))
    return rows


def find(tree: Tree, given: Given) -> dict[Tree, str]:
    """Finds the class folders in a folder, through those that only wrap them. Each maps to its split, or to ""."""
    holders = [it for it in tree.holders if not it.has(MARKER)]
    split_of = dict(zip(holders, splits.of_siblings([it.name for it in holders]), strict=True))
    has_train = splits.TRAIN in split_of.values()
    is_data_set = has_train and any(split in splits.HELD_OUT for split in split_of.values())
    classlike = [it for it in holders if not (split_of[it] or _is_vague(it.name))]

    def classes_in(folder: Tree) -> dict[Tree, str]:
        """Returns the class folders in a folder, and nothing if that is a class itself."""
        may_wrap = has_train if split_of[folder] else splits.is_storage(folder.name) and folder.name.lower() != "raw"
        if len(holders) > 1 and classlike and not may_wrap:
            return {}
        inner = find(folder, given)
        is_main = len(classlike) < 2 or 2 * len(folder.images) > len(tree.images)
        is_store = splits.is_storage(folder.name) and not classlike
        if is_store or (is_data_set and split_of[folder]) or (any(inner.values()) and is_main):
            return inner if splits.class_names([it.name for it in inner]) or any(inner.values()) else {}
        named = {it.name for it in inner if not _is_vague(it.name)}
        has_most = 5 * sum(len(it.images) for it in inner) > 4 * len(folder.images)
        is_wrapper = len(named) > 1 and has_most and is_main
        return inner if is_wrapper and (folder not in classlike or not _is_known(folder.name, named, given)) else {}

    outer = {folder: inner for folder in holders if (inner := classes_in(folder))}
    if splits.TRAIN in map(split_of.get, outer):
        outer = {folder: inner for folder, inner in outer.items() if split_of[folder]}
    # Of two folders for one split, the one with the shorter name is read. Those that differ in a number are joined.
    stem = {it: unnumbered(it.name) if split_of[it] or splits.is_storage(it.name) else "" for it in outer}
    kept = [
        it for it in outer if stem[it] == min((stem[own] for own in outer if split_of[own] == split_of[it]), key=len)
    ]
    found = {inner: split or split_of[it] for it in kept for inner, split in outer[it].items()}
    return found or dict.fromkeys(holders, "")


def unnumbered(name: str) -> str:
    """Returns what the names of numbered parts have in common."""
    return re.sub(r"[\W\d_]", "", name).casefold()


def _is_vague(name: str) -> bool:
    return splits.is_storage(name) or bool(_OCCASION.fullmatch(name))


def named_inside(folder: Tree) -> list[str]:
    """Lists the folders in a class folder whose names could be classes too."""
    return [it.name for it in folder.holders if not _is_vague(it.name)]


def _is_known(name: str, inside: set[str], given: Given) -> bool:
    """Tells whether the model has a class of a folder's name, and none named as the folders inside it."""
    known = set(map(names.loose, given.class_ids()))
    return names.loose(name) in known and known.isdisjoint(map(names.loose, inside))


def _report(tree: Tree, found: dict[Tree, str]) -> None:
    """Names what lies beside the class folders, and beside the folders above them."""
    classes = [it for it in tree.holders if it in found]
    above = [it for it in tree.holders if it not in found and any(it.path in own.path.parents for own in found)]
    names.refuse_duplicates([it.name for it in classes], tree.path)
    others = [it.name for it in tree.holders if it not in found and it not in above]
    if others := [name for name in others if splits.of_folder(name) not in splits.HELD_OUT]:
        used = listing([it.path for it in above + classes], 3)
        fix = Fix("If those are classes too, set ", Argument("layout"), " to top-folders.")
        log.warning(Message(f"Reading {used}, and not the images in {listing(others)}.", fix))
    images = set(tree.images)
    if loose := [path.name for path in tree.files if path in images]:
        log.warning("Leaving out %s in %s: an image must be in a class folder.", listing(loose, 3), tree.path)
    if classes and (empty := [it.name for it in tree.entries if isinstance(it, Tree) and not it.images]):
        log.warning("Leaving out %s in %s: there are no images there.", listing(empty), tree.path)
    passed = [path.relative_to(tree.path) for it in classes for path in it.all_files() if path not in images]
    warn_of_videos(passed)
    if passed := [path for path in passed if not has_video_suffix(path.name)]:
        log.info("Passing over files that are not images: %s in %s.", listing(passed, 3), tree.path)
    if own := next((it for it in classes if len(named_inside(it)) > 1), None):
        inside = listing(named_inside(own), 3)
        log.warning("Reading %r in %s as one class, with its folders %s.", own.name, tree.path, inside)
    for folder in above:
        if not (splits.is_storage(folder.name) or any(found.values())) and any(it in found for it in folder.holders):
            log.warning(
                "Reading the folders in %s as classes. If it is one class, take its photos out of them.", folder.path
            )
        _report(folder, found)


def read_sorted(given: Given) -> Claim | None:
    """Reads a folder that `sort` has filled, or one of its subfolders. It declines a data set that lies there."""
    tree = given.tree
    while not tree.has(MARKER) and len(tree.holders) == 1 and tree.holders[0].images == tree.images:
        tree = tree.holders[0]
    real = given.path.resolve()
    if tree.has(MARKER) and not any(find(tree, given).values()):
        whole = SortedFolder(tree.path)
        images = {it.name: it.images for it in tree.holders}
    elif SortedFolder.is_marked(real.parent) and not (given.tree.holders or given.tables):
        whole = SortedFolder(real.parent)
        images = {real.name: given.tree.images}
    else:
        return None
    unnamed = list(filter(is_unnamed, images))
    if len(unnamed) == len(images):
        raise InputError(f"No photo in {given.path} has a class yet. Give a group's folder the name of its class.")
    if unnamed:
        log.warning(
            "Leaving out %s in %s. To learn a group, give its folder a class's name.", listing(unnamed), given.path
        )
    class_ids = given.class_ids()
    rows = []
    companions = []
    for name, paths in images.items():
        labels = [whole.class_of.get(name, composed(name))]
        for path in () if name in unnamed else paths:
            if is_photo(path):
                is_guess = whole.is_guess(path, class_ids)
                rows.append(Labelled(path, labels, path, authority="guessed" if is_guess else "listed"))
            else:
                companions.append(path)
    if companions:
        log.warning("Leaving out %s that cannot be decoded: %s.", counted(len(companions), "file"), listing(companions))
    return Claim("sorted", given.path, rows)
