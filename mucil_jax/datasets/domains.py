"""A data set with a folder for each domain, as DomainNet, Office-Home and PACS have."""

from collections.abc import Mapping
from pathlib import Path

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts
from mucil_jax.datasets.dataset import Dataset, Split, joined
from mucil_jax.errors import ConfigError, listing
from mucil_jax.files import folders, names
from mucil_jax.files.splits import HELD_OUT, TRAIN
from mucil_jax.runtime.progress import log

_LAYOUT = "<domain>/<class>/, <domain>/train/<class>/ or train/<domain>/<class>/"

_Folders = tuple[Path, Path | None]  # Where a domain's classes are for training, and for testing if it has a split.


def load(config: DataConfig) -> Dataset:
    """Loads the domains under `data.path`. In one without test folders, every fifth image of a class is for testing."""
    if not config.path or config.tfds:
        raise ConfigError(layouts.set_path_to(f"a folder with {_LAYOUT}"))
    root = layouts.find_root(config.path, lambda it: len(_domain_folders(it)) > 1, f"two or more domains: {_LAYOUT}")
    places = _domain_folders(root)
    if layouts.split_folder(root, TRAIN) and (test := layouts.split_folder(root, *HELD_OUT)):
        used = {folder for _, folder in places.values()}
        if unused := [name for name, folder in layouts.class_folders(test).items() if folder not in used]:
            log.warning("Leaving out %s in %s: no domain for training has that name.", listing(unused), test)
    classes: list[str] = []
    for train, _ in places.values():
        own = layouts.class_folders(train)
        known = set(names.match(classes, {}, own, str(train)).values())
        classes += [name for name in own if name not in known]
    splits = {domain: _read(root, *place, classes) for domain, place in places.items()}
    domains = {image.name: domain for domain, pair in splits.items() for split in pair for image in split.images}
    train_splits, test_splits = zip(*splits.values(), strict=True)
    return Dataset(classes, joined(train_splits), joined(test_splits), domains=domains)


def _domain_folders(root: Path) -> Mapping[str, _Folders]:
    """Finds each domain's folders, by the domain's name. A folder without class folders is no domain."""
    found: dict[str, _Folders] = {}
    if train := layouts.split_folder(root, TRAIN):
        test = layouts.split_folder(root, *HELD_OUT)
        test_folders = layouts.class_folders(test) if test else {}
        train_folders = layouts.class_folders(train)
        test_name = names.match(list(train_folders), {}, test_folders, str(test))
        found = {name: (path, test_folders.get(test_name.get(name, ""))) for name, path in train_folders.items()}
    else:
        for name, path in layouts.class_folders(root).items():
            own = layouts.split_folder(path, TRAIN)
            found[name] = (own, layouts.split_folder(path, *HELD_OUT)) if own else (_past_images(path), None)
    return {name: place for name, place in found.items() if folders.Tree(place[0]).holders}


def _past_images(domain: Path) -> Path:
    """Returns the folder with a domain's classes. In Office-31, that is `images`, the only folder in the domain."""
    inside = folders.subfolders(domain)
    return inside[0] if [folder.name.casefold() for folder in inside] == ["images"] else domain


def _read(root: Path, train: Path, test: Path | None, classes: list[str]) -> tuple[Split, Split]:
    """Reads one domain's training and test images."""
    whole = layouts.read_classes(root, train, classes)
    return (whole, layouts.read_classes(root, test, classes)) if test else layouts.every_fifth_for_testing(whole)
