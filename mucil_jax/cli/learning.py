"""The commands that change a model, describe it or write it out: `mucil learn`, `edit`, `info` and `export`."""

import argparse
import sys
from pathlib import Path

from mucil_jax.cli import printing
from mucil_jax.cli.common import (
    BOXES_HELP,
    OVERRIDES_HELP,
    Flags,
    add_group_arguments,
    add_model_arguments,
    add_preset_argument,
    add_ray_argument,
    burst_options,
    looking,
    open_learner,
    show,
    write_csv,
)
from mucil_jax.concepts import LAYOUTS
from mucil_jax.config.resolving import FlagText
from mucil_jax.errors import InputError
from mucil_jax.files import layouts
from mucil_jax.runtime.storage import user_path


def add_learn_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil learn`."""
    parser.description = "Creates a model, or teaches it more without its earlier images."
    parser.epilog = OVERRIDES_HELP
    add_model_arguments(parser, "its folder, which is made if it is not there")
    parser.add_argument("images", type=Path, metavar="IMAGES", help="class folders, or a table of path, label, group")
    parser.add_argument(
        "--concepts",
        type=Path,
        metavar="FILE",
        help="each class's concepts, or one list to choose from (default: chosen for you)",
    )
    _add_teaching_arguments(parser)
    parser.add_argument("--method", metavar="NAME", help="for a new model (default: region_votes)")
    add_preset_argument(parser)
    add_ray_argument(parser)
    parser.add_argument("--skip-damaged", action="store_true", help="go on without images that cannot be read")
    parser.add_argument(
        "--records", action=argparse.BooleanOptionalAction, help="keep a small record of each image (at first: yes)"
    )
    parser.add_argument("--layout", choices=layouts.NAMES, help="how IMAGES is read (default: as it is recognised)")
    parser.add_argument(
        "--bursts",
        action=argparse.BooleanOptionalAction,
        help="hold out together all that was taken without a pause (default: what looks like a burst)",
    )
    add_group_arguments(parser)
    parser.add_argument(
        "--multi-label", action="store_true", help="a photo may show several classes, or none; the model remembers"
    )
    parser.add_argument("--overrule", action="store_true", help="let this lesson undo earlier corrections")
    parser.add_argument(
        "--as-renamed",
        metavar="NAME",
        action="append",
        default=[],
        help="learn new images under this former name as the class that it was renamed or merged to",
    )
    _add_miss_rate_arguments(parser)
    parser.add_argument("--boxes", type=Path, metavar="FILE", help=f"where the subjects are: {BOXES_HELP}")
    parser.set_defaults(command=_learn)


def add_edit_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil edit`."""
    parser.description = "Corrects a model without its photos. All the flags of one command make one revision."
    add_model_arguments(parser)
    for flag, names, summary in (
        ("rename", ("CLASS", "NAME"), "give a class another name"),
        ("merge", ("CLASS", "INTO"), "move a class's images and concepts into another"),
        ("remove", ("CLASS",), "drop a class and its images"),
        ("relabel", ("IMAGE", "CLASS"), "move a learned image to another class; if multi-label, to all in 'A | B'"),
        ("forget", ("IMAGE",), "drop a learned image"),
        ("keep", ("IMAGE",), "say that a learned image's label is right, for review to leave it out"),
        ("release", ("NAME",), "free the former name of a renamed or merged class"),
        ("name", ("MOTIF", "PHRASE"), "give a motif your own words; mucil audit lists the motifs"),
        ("ignore", ("MOTIF",), "stop the model from using what is like a motif"),
    ):
        parser.add_argument(f"--{flag}", nargs=len(names), metavar=names, action="append", default=[], help=summary)
    parser.add_argument(
        "--ignore-boxes",
        type=Path,
        metavar="FILE",
        help="the same for what lies in boxes: a table of path, left, top, right, bottom",
    )
    parser.add_argument("--concepts", type=Path, metavar="FILE", help="replace the lists of the classes in this file")
    parser.add_argument("--points", type=Path, metavar="FILE", help="clicks on parts: a table of path, concept, x, y")
    _add_teaching_arguments(parser)
    parser.add_argument("--drop-records", action="store_true", help="drop the images' records, and keep no more")
    parser.add_argument(
        "--purge", action="store_true", help="delete all other revisions, and dropped images from the cache, for good"
    )
    parser.add_argument("--undo", action="store_true", help="go back one change; up to 20 times in a row")
    parser.add_argument("--redo", action="store_true", help="make the change again that was last undone")
    _add_miss_rate_arguments(parser)
    parser.set_defaults(command=_edit)


def _add_teaching_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--second-look",
        choices=("auto", "on", "off"),
        help="look at large photos again, from closer (at first: auto, which goes by held-out photos)",
    )
    parser.add_argument("--concepts-layout", choices=LAYOUTS, help="how --concepts is read (default: as recognised)")
    parser.add_argument("--photo-concepts", type=Path, metavar="FILE", help="which concepts single photos show or lack")
    parser.add_argument(
        "--about", metavar="SUBJECT", help='what the photos are of, such as "a bird" (default: inferred)'
    )


def _add_miss_rate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set-aside", metavar="CLASS", help='the class that nobody needs to see, or "" for none')
    parser.add_argument(
        "--miss-rate", type=float, metavar="SHARE", help="of other photos that may be set aside too (at first: 0.01)"
    )


def add_info_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil info`."""
    parser.description = "Prints a model's classes and its history."
    add_model_arguments(parser)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--concepts", action="store_true", help="print only its concept lists, as a concept file")
    only.add_argument("--points", action="store_true", help="print only its clicks, as a table for mucil edit --points")
    parser.set_defaults(command=_info)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil export`."""
    parser.description = "Writes the whole model as one ONNX file, which answers without Python or this package."
    add_model_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument("--int8", action="store_true", help="in 8 bits: a third of the size, and faster on a CPU")
    parser.set_defaults(command=_export)


def _export(arguments: argparse.Namespace, flags: Flags) -> None:
    """Writes the file, and prints its size."""
    open_learner(arguments, flags).export(arguments.out, int8=arguments.int8)
    show([f"Wrote {arguments.out}: {user_path(arguments.out).stat().st_size / 1e6:.1f} MB."])


def _learn(arguments: argparse.Namespace, flags: Flags) -> None:
    """Teaches the model, and prints what changed."""
    if arguments.method:
        flags = flags | {"method": FlagText(arguments.method)}
    change = open_learner(arguments, flags).learn(
        arguments.images,
        concepts=arguments.concepts,
        skip_damaged=arguments.skip_damaged,
        keep_records=arguments.records,
        ray=arguments.ray,
        photo_concepts=arguments.photo_concepts,
        about=arguments.about,
        concepts_layout=arguments.concepts_layout,
        layout=arguments.layout,
        multi_label=arguments.multi_label,
        overrule=arguments.overrule,
        as_renamed=arguments.as_renamed,
        **burst_options(arguments),
        set_aside=arguments.set_aside,
        miss_rate=arguments.miss_rate,
        **looking(arguments),
    )
    show(printing.lesson(change))


def _edit(arguments: argparse.Namespace, flags: Flags) -> None:
    """Applies the edits as one revision, or undoes or redoes one, and prints what changed."""
    edits: tuple[str, ...] = (
        "rename",
        "merge",
        "remove",
        "relabel",
        "forget",
        "keep",
        "release",
        "concepts",
        "photo_concepts",
        "points",
    )
    edits += ("name", "ignore", "ignore_boxes", "drop_records", "purge", "second_look")
    has_edits = any(getattr(arguments, it) for it in edits)
    has_edits |= any(it is not None for it in (arguments.about, arguments.set_aside, arguments.miss_rate))
    if has_edits + arguments.undo + arguments.redo != 1:
        raise InputError("Give --undo alone, or --redo alone; or any of the changes that mucil edit --help lists.")
    for flag, thing in (("rename", "class"), ("merge", "class"), ("name", "motif")):
        if len(dict(pairs := getattr(arguments, flag))) < len(pairs):
            raise InputError(f"--{flag} names one {thing} twice. Name it once.")
    learner = open_learner(arguments, flags)
    if not has_edits:
        show(printing.change(learner.undo() if arguments.undo else learner.redo()))
        return
    change = learner.edit(
        rename=dict(arguments.rename),
        merge=dict(arguments.merge),
        remove=[name for (name,) in arguments.remove],
        relabel=arguments.relabel,
        forget=[image for (image,) in arguments.forget],
        keep=[image for (image,) in arguments.keep],
        release=[name for (name,) in arguments.release],
        concepts=arguments.concepts,
        photo_concepts=arguments.photo_concepts,
        points=arguments.points,
        name=dict(arguments.name),
        ignore=[motif for (motif,) in arguments.ignore],
        ignore_boxes=arguments.ignore_boxes,
        about=arguments.about,
        concepts_layout=arguments.concepts_layout,
        set_aside=arguments.set_aside,
        miss_rate=arguments.miss_rate,
        drop_records=arguments.drop_records,
        purge=arguments.purge,
        second_look=arguments.second_look,
    )
    show(printing.change(change))


def _info(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the model's classes and history, or only its concept lists or its clicks."""
    learner = open_learner(arguments, flags)
    if arguments.concepts:
        sys.stdout.write(printing.as_json(learner.classes))
    elif arguments.points:
        write_csv(printing.as_csv(learner.points, printing.POINT_COLUMNS))
    else:
        show(printing.model(learner.revision, learner.classes, learner.history))
