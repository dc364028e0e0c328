"""CIFAR-100 by its 20 superclasses, in five domains. Domain k has the k-th kind of each superclass."""

import numpy as np

from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import cifar100, layouts
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import InputError, listing
from mucil_jax.files import names

# The official grouping (Krizhevsky, 2009). Its "vehicles 1" and "vehicles 2" have names here that say what they hold.
KINDS = {
    "aquatic mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food containers": "bottle bowl can cup plate",
    "fruit and vegetables": "apple mushroom orange pear sweet_pepper",
    "household electrical devices": "clock keyboard lamp telephone television",
    "household furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large carnivores": "bear leopard lion tiger wolf",
    "large man-made outdoor things": "bridge castle house road skyscraper",
    "large natural outdoor scenes": "cloud forest mountain plain sea",
    "large omnivores and herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium-sized mammals": "fox porcupine possum raccoon skunk",
    "non-insect invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "everyday vehicles": "bicycle bus motorcycle pickup_truck train",
    "special vehicles": "lawn_mower rocket streetcar tank tractor",
}
_DOMAINS = 5


def load(config: DataConfig) -> Dataset:
    """Loads CIFAR-100 from wherever `cifar100` does, and relabels it."""
    dataset = cifar100.load(config)
    kinds = " ".join(KINDS.values()).split()
    kind_of = names.match(dataset.classes, {}, kinds, "CIFAR-100's classes")
    if strangers := [name for name in dataset.classes if name not in kind_of]:
        raise InputError(f"CIFAR-100 has no class {listing(strangers)}.", layouts.set_path_to("a copy of CIFAR-100"))
    superclass, domain = np.divmod([kinds.index(kind_of[name]) for name in dataset.classes], _DOMAINS)
    domains = {
        split.images[row].name: f"kind {number + 1}"
        for number in range(_DOMAINS)
        for split in (dataset.train, dataset.test)
        for row in np.flatnonzero(domain[split.labels] == number).tolist()
    }
    train, test = (Split(it.images, superclass[it.labels].astype(np.int32)) for it in (dataset.train, dataset.test))
    return Dataset(list(KINDS), train, test, lambda: shipped_concepts("cifar100_superclasses"), domains=domains)
