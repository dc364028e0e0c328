"""`--ray local`: the same answers, from a Ray that only this account on this machine can reach."""

import json
import re
import sys

import pytest

from mucil_jax import Learner
from tests import tiny

pytestmark = pytest.mark.ray

# Ray is imported first, as a user's program may have done, so its settings cannot come from variables alone.
_LOOK_AROUND = """
import json, os, stat, subprocess, sys
import ray
from mucil_jax import Learner
from mucil_jax.runtime import cluster

KNOCK = "import ray, sys; print(ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_exists(b'a', None, 20))"

def knock(**variables):
    command = [sys.executable, "-c", KNOCK, ray.get_runtime_context().gcs_address]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.strip().splitlines()[-1]

with cluster.using("local"):
    pids = list(cluster.mapped(lambda _: os.getpid(), range(2)))
    folder = os.path.dirname(ray._private.worker._global_node.get_temp_dir_path())
    found = {
        "is_elsewhere": os.getpid() not in pids,
        "listening": subprocess.check_output(["ss", "-Hltun"], text=True),
        "mode": stat.S_IMODE(os.stat(folder).st_mode),
        "with_token": knock(),
        "with_another": knock(RAY_AUTH_TOKEN="another"),
        "with_none": knock(RAY_AUTH_MODE="disabled", RAY_AUTH_TOKEN=""),
        "token_in_files": subprocess.call(["grep", "-rqD", "skip", os.environ["RAY_AUTH_TOKEN"], folder]) != 1,
    }
found["is_tidy"] = not os.path.exists(folder) and not ray.is_initialized() and "RAY_AUTH_TOKEN" not in os.environ
found["labels"] = [it.label for it in Learner("model").predict("colours/test/red", ray="local")]
print(json.dumps(found))
"""


def test_a_local_ray_is_private_and_calls_no_other_machine(site, encoders):
    colours = tiny.write_colours(site.folder / "colours")
    Learner(site.folder / "model", tiny.learner_settings(encoders)).learn(colours / "train", concepts=tiny.CONCEPTS)

    found = json.loads(site.inside.run(sys.executable, "-c", _LOOK_AROUND, environment=site.environment))
    assert found["is_elsewhere"]
    bound = {line.split()[4].rpartition(":")[0] for line in found["listening"].splitlines()}
    assert bound
    assert bound <= {"127.0.0.1", "[::ffff:127.0.0.1]", "[::1]"}
    assert found["with_token"] == "False"
    assert re.search("(?i)token|authenticat", found["with_another"])
    assert re.search("(?i)token|authenticat", found["with_none"])
    assert found["mode"] == 0o700
    assert not found["token_in_files"]
    assert found["is_tidy"]
    assert found["labels"] == ["red"] * 3

    attempts = site.inside.attempts()
    assert {address for address, _ in attempts} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert 53 not in {port for _, port in attempts}  # Nor is a name looked up.
    assert site.inside.unwatched("ss", "-Hltun") == ""


_WORK_ELSEWHERE = """
import os, pickle
from pathlib import Path
from unittest import mock
from mucil_jax.runtime import ray_map

Path("IMG_1.jpg").touch()
job = ray_map._Job("key", ray_map.software(), Path("missing").absolute(), pickle.dumps(os.path.exists), on_gpus=False)
with mock.patch("ray.get", lambda it: it):
    print(ray_map._work_of(job)("IMG_1.jpg"))
"""


def test_a_worker_without_the_drivers_folder_does_not_take_its_own_photo_of_that_name(site):
    assert site.run(sys.executable, "-c", _WORK_ELSEWHERE) == "False\n"
