"""Trains or scores a benchmark.

python -m mucil_jax.main --config=configs/inet100.py [--config.KEY=VALUE ...] [--workdir=DIR] [--mode=train|eval]
"""

import argparse
import sys
from collections.abc import Sequence

from mucil_jax.cli.benchmark import add_run_arguments
from mucil_jax.cli.common import execute


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command with `arguments`, by default the process's own, and returns the exit status."""
    parser = argparse.ArgumentParser(prog="python -m mucil_jax.main", allow_abbrev=False)
    add_run_arguments(parser)
    return execute(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
