"""`launch/ray_slurm.sh`, with stand-ins for Slurm's commands, and real Ray."""

import sys
from pathlib import Path

import pytest

from mucil_jax import Learner
from tests import tiny
from tests.cluster.site import HEAD, SECOND, until

pytestmark = pytest.mark.ray

SCRIPT = Path(__file__).parents[2] / "launch" / "ray_slurm.sh"
STAND_INS = {
    "scontrol": "printf '%s\\n' first second",
    "getent": f'[[ $2 == first ]] && echo "{HEAD} STREAM" || echo "{SECOND} STREAM"',
    # As srun does, it runs the command on that node's disk, and passes a signal on to all its processes.
    "srun": """
        echo "$*" >> srun.log
        while [[ $1 == --* ]]; do [[ $1 == --nodelist=* ]] && node=${1#*=}; shift; done
        set -m
        SLURM_CPUS_ON_NODE=1 "$1" "$2" "$3" "$4$node" "${@:5}" &
        trap 'kill -- -$!' TERM
        wait || wait
    """,
}


def test_the_script_starts_a_cluster_answers_and_leaves_nothing(site, encoders):
    (site.folder / "bin").mkdir()
    for name, body in STAND_INS.items():
        (site.folder / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (site.folder / "bin" / name).chmod(0o755)
    colours = tiny.write_colours(site.folder / "my colours")
    Learner(site.folder / "model", tiny.learner_settings(encoders)).learn(colours / "train", concepts=tiny.CONCEPTS)
    job = {
        "PATH": f"{site.folder / 'bin'}:{site.environment['PATH']}",
        "PYTHON": sys.executable,
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "first,second",
        "RAY_AUTH_MODE": "disabled",  # The script must overrule it.
    }
    arguments = ["predict", "model", "my colours/test", "--format=csv"]
    assert "Usage" in site.run(SCRIPT, "serve", status=2, **job)

    printed = site.run(SCRIPT, *arguments, **job)
    assert site.errors.count("Ray runtime started") == 2
    assert "Connecting to Ray" in site.errors
    assert printed == site.mucil(*arguments)
    until(lambda: site.inside.unwatched("ss", "-Hltn") == "")
    private = (site.folder / "srun.log").read_text().split(" --node-ip-address")[0].split()[-1]
    until(lambda: not list(Path(private).parent.glob(f"{Path(private).name}*")))
