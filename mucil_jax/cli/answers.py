"""`mucil explain`."""

import argparse
from pathlib import Path

from mucil_jax.cli.common import Flags, refuse_flags
from mucil_jax.errors import MucilError


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Explains the prediction for one image in concepts, and shows what changing them does."
    parser.add_argument("model", type=Path, metavar="MODEL", help="the workdir of a run")
    parser.add_argument("image", type=Path, metavar="IMAGE")
    for flag, summary in (("on", "set this concept on"), ("off", "set this concept off"), ("map", "draw this concept")):
        parser.add_argument(f"--{flag}", action="append", default=[], metavar="CONCEPT", help=f"{summary}; repeatable")
    parser.add_argument("--head", choices=("own", "probe", "match"), help="what turns concepts into a class")
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="save heat maps, as PNG, SVG or PDF")
    parser.add_argument("--block", type=int, help="draw only this block's attention, from 0")
    parser.add_argument("--attention-head", type=int, help="draw only this head's attention, from 0")
    parser.add_argument(
        "--plugin", type=Path, metavar="FILE.py", help="run this file first, to register your own parts"
    )
    parser.set_defaults(command=_explain)


def _explain(arguments: argparse.Namespace, flags: Flags) -> None:
    encoder = flags.pop("image_encoder.name", None)  # For a local encoder folder that has moved.
    refuse_flags(flags)
    if not arguments.out and (arguments.map or arguments.block is not None or arguments.attention_head is not None):
        raise MucilError("Heat maps go into a file. Name it with --out FILE.png.")

    from mucil_jax.config.files import call_file
    from mucil_jax.console import notices, printable
    from mucil_jax.explaining import Explainer
    from mucil_jax.report.concept_figures import HEADS

    if arguments.plugin:
        call_file(arguments.plugin.expanduser(), None)
    with notices():
        explainer = Explainer(arguments.model, arguments.image, encoder)
        found = explainer.explain(arguments.on, arguments.off, arguments.head)
        if arguments.out:
            concepts = arguments.map or [effect.concept for effect in found.supporting[:4]]
            explainer.draw(arguments.out, concepts, arguments.block, arguments.attention_head)
    lines = [
        f"{role}: {name} ({p:.2f})" for role, (name, p) in zip(("Class", "Runner-up"), found.ranking, strict=False)
    ]
    lines += ["", f"Head: {found.head} ({HEADS[found.head]}). It says {', and then '.join(found.before)}."]
    for title, effects in (("For", found.supporting), ("Against", found.opposing)):
        lines += [f"{title} {found.before[0]}:"] if effects else []
        lines += [f"  {effect.contribution:+6.2f}  {effect.concept} (score {effect.score:.2f})" for effect in effects]
    if found.after is not None:
        lines += ["", f"Before the intervention: {found.before[0]}", f"After the intervention: {found.after}"]
    lines += ["", "Concepts are learned from class lists: a high score may only mean typical of the class."]
    lines += [f"Heat maps: {arguments.out}"] if arguments.out else []
    print("\n".join(map(printable, lines)))
