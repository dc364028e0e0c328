"""Real jobs of two processes with two CPU devices each, which talk over loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mucil_jax
from mucil_jax.model import checkpoints
from tests import tiny
from tests.benchmark.test_single_photos import write_birds

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# Neither half of a batch divides by four devices.
RUN = {"train.batch_size": 10, "train.epochs": 12, "train.checkpoint_seconds": 1e6, "eval.concepts": True}
# A start for a config file. It notes the size of each batch that the host encodes or reads, and can pause there.
SPY = """
import os, time
from mucil_jax.encoders.features import FeatureStore
from mucil_jax.methods.protocol import Examples

def spy(owner, name):
    real = getattr(owner, name)
    def noted(self, rows):
        with open(name + ".txt", "a") as notes:
            print(len(rows), file=notes)
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return real(self, rows)
    setattr(owner, name, noted)

spy(FeatureStore, "_encode")
spy(Examples, "rows")
"""


@pytest.fixture(scope="module")
def alone(tmp_path_factory, encoders):
    """A folder with the config, and in `run` its result in one process with one device."""
    folder = tmp_path_factory.mktemp("alone")
    values = tiny.settings(tiny.write_colours(folder / "data"), encoders) | RUN
    mucil_jax.run(values, folder / "run")
    tiny.write_config(folder / "config.py", values)
    (folder / "config.py").write_text(SPY + (folder / "config.py").read_text())
    return folder


def environment(**more):
    """The environment variables of a host with two CPU devices, which waits only briefly for a dead one."""
    host = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "MUCIL_HEARTBEAT_SECONDS": "10"}
    return os.environ | host | {"PYTHONPATH": str(ROOT)} | more


@pytest.fixture
def start(alone, tmp_path):
    """Starts both hosts. Each has its own working directory and cache, as if they had no common disk."""
    started = []

    def start(*flags, only_on_1=(), **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            job = {"MUCIL_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "MUCIL_NUM_PROCESSES": "2"}
        for host in range(2):
            home = tmp_path / f"host{host}"
            home.mkdir(exist_ok=True)
            own = {"MUCIL_PROCESS_ID": str(host), "MUCIL_CACHE_DIR": str(home / "cache")}
            command = [sys.executable, "-m", "mucil_jax.main", "--distributed", f"--config={alone / 'config.py'}"]
            command += ["--workdir=run", *flags, *(only_on_1 if host else ())]
            with (home / "log.txt").open("w") as log:
                started.append(
                    subprocess.Popen(
                        command, env=environment(**job, **own, **variables), cwd=home, stdout=log, stderr=log
                    )
                )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def statuses(processes):
    """Waits for the processes to end, and returns their exit statuses."""
    return [process.wait(timeout=300) for process in processes]


def wait_for(is_there, processes):
    """Waits until `is_there()` is true, and fails if a process ends first."""
    deadline = time.monotonic() + 300
    while not is_there():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes)
        time.sleep(0.01)


def noted(folder, name):
    """Returns the batch sizes that `SPY` noted for the method `name`."""
    path = folder / f"{name}.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def assert_same_result(workdir, alone):
    """Compares a run with the one in a single process, and returns its results."""
    results = [json.loads((folder / "results.json").read_text()) for folder in (workdir, alone / "run")]
    assert results[0]["accuracy_matrix"] == results[1]["accuracy_matrix"]
    assert results[0]["concepts"]["la_matrix"] == results[1]["concepts"]["la_matrix"]
    ours, theirs = (np.load(it / "scores/experience_01/predictions.npz") for it in (workdir, alone / "run"))
    for name in ("class_logits", "concept_scores"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-3)
    ours, theirs = (checkpoints.load(it / "checkpoints/experience_01", True).state for it in (workdir, alone / "run"))
    np.testing.assert_array_equal(ours.memory["labels"], theirs.memory["labels"])
    return results[0]


def test_hosts_without_a_common_disk_share_the_work_and_match_one_process(start, alone, tmp_path):
    assert statuses(start()) == [0, 0]
    leader = tmp_path / "host0"
    other = tmp_path / "host1"
    assert len(assert_same_result(leader / "run", alone)["devices"]) == 4
    assert not (other / "run").exists()
    assert "FAA" in (leader / "log.txt").read_text()
    assert "FAA" not in (other / "log.txt").read_text()
    assert [noted(home, "_encode") for home in (leader, other)] == [[22], [23]]
    # The first experience has 18 images, in batches of 10 and 8.
    assert [noted(home, "rows")[:4] for home in (leader, other)] == [[6, 6, 6, 6], [4, 2, 4, 2]]


def test_a_killed_and_then_stopped_job_goes_on_in_one_process_and_under_the_local_script(start, alone, tmp_path):
    leader = tmp_path / "host0"
    other = tmp_path / "host1"
    processes = start("--config.train.checkpoint_seconds=0", PAUSE="0.05")
    wait_for(lambda: list(leader.glob("run/checkpoints/partial_00/stage_*")), processes)
    processes[1].kill()
    # With two devices a host, the survivor may not see the broken connection. Then the missed heartbeat ends it.
    endings = {1: "Another process of this job has stopped", -signal.SIGABRT: "another task died"}
    survivor, killed = statuses(processes)
    assert survivor in endings
    assert killed == -signal.SIGKILL
    assert endings[survivor] in (leader / "log.txt").read_text()

    processes = start(PAUSE="0.05")
    wait_for(lambda: (leader / "run/scores/experience_00").exists(), processes)
    reads = len(noted(other, "rows"))
    wait_for(lambda: len(noted(other, "rows")) > reads + 3, processes)
    processes[1].terminate()  # Only one of them hears it.
    assert statuses(processes) == [143, 143]
    (saved,) = leader.glob("run/checkpoints/partial_01/stage_*")

    moved = shutil.copytree(leader / "run", tmp_path / "moved")
    mucil_jax.run(json.loads((moved / "run.json").read_text())["config"], moved)

    # The local script's hosts have a common disk, so they fill one cache between them.
    command = [ROOT / "launch" / "local.sh", "2", f"--config={alone / 'config.py'}", "--workdir=run"]
    variables = environment(PYTHON=sys.executable, MUCIL_CACHE_DIR=str(tmp_path / "cache"))
    subprocess.run(command, env=variables, cwd=leader, check=True, timeout=300)
    assert sum(len(path.read_text().split()) for path in tmp_path.glob("cache/tokens/*/*/digests.txt")) == 45
    for workdir in (leader / "run", moved):
        assert assert_same_result(workdir, alone)["resumed_from"] == {"experience": 1, "step": int(saved.name[-10:])}


def test_a_broken_connection_is_reported_with_what_to_do(start, tmp_path):
    processes = start(PAUSE="0.2", JAX_NUM_CPU_DEVICES="1")
    wait_for(lambda: len(noted(tmp_path / "host1", "rows")) > 6, processes)
    processes[1].kill()
    assert statuses(processes) == [1, -signal.SIGKILL]
    assert "Another process of this job has stopped. Start the job again" in (tmp_path / "host0/log.txt").read_text()


def test_masking_with_a_best_epoch_and_an_empty_share_matches_one_process(start, colours, encoders, tmp_path):
    more = {"train.batch_size": 2, "train.epochs": 2, "train.keep": "best", "data.validation_fraction": 0.2}
    values = tiny.captioned_settings(colours, encoders, "exemplar_masking", **more)
    mucil_jax.run(values, tmp_path / "one")
    flag = f"--config={tiny.write_config(tmp_path / 'masking.py', values)}"
    assert statuses(start(flag)) == statuses(start(flag, "--mode=eval")) == [0, 0]
    ours, theirs = (np.load(tmp_path / it / "scores/experience_01/predictions.npz") for it in ("host0/run", "one"))
    np.testing.assert_allclose(ours["class_logits"], theirs["class_logits"], atol=2e-2)


def test_one_hosts_mistake_is_reported_by_all(start, tmp_path):
    assert statuses(start(only_on_1=["--config.data.path=absent"])) == [1, 1]
    assert "On host 1: absent does not exist" in (tmp_path / "host0" / "log.txt").read_text()
    assert statuses(start(only_on_1=["--config.data.train_per_class=5"])) == [1, 1]
    assert "differ in: training images" in (tmp_path / "host0" / "log.txt").read_text()


def test_parallel_jobs_share_one_cache(alone, tmp_path):
    command = [sys.executable, "-m", "mucil_jax.main", f"--config={alone / 'config.py'}"]
    variables = environment(JAX_NUM_CPU_DEVICES="1", MUCIL_CACHE_DIR=str(tmp_path / "cache"))
    flags = ["--config.method=ridge_cbm", "--config.options.width=50", "--config.eval.concepts=false"]
    jobs = [
        subprocess.Popen([*command, *flags, f"--workdir={name}"], env=variables | {"PAUSE": "3"}, cwd=tmp_path)
        for name in "ab"
    ]
    assert statuses(jobs) == [0, 0]
    assert noted(tmp_path, "_encode") == [45]
    assert (tmp_path / "a/predictions.jsonl").read_text() == (tmp_path / "b/predictions.jsonl").read_text()


def test_hosts_share_the_covering_test_even_when_one_gets_no_photo(start, encoders, tmp_path):
    birds = write_birds(tmp_path / "cub")
    locations = birds / "parts" / "part_locs.txt"
    locations.write_text("\n".join(locations.read_text().splitlines()[: 4 * 37]))  # 33 test photos: 32, and then 1.
    changes = {"method": "cbm_joint", "data.name": "cub", "data.path": str(birds), "data.concepts": ""}
    expected = mucil_jax.run(tiny.settings(birds, encoders) | RUN | changes, tmp_path / "alone")["concepts"]
    assert statuses(start(*(f"--config.{key}={value}" for key, value in changes.items()))) == [0, 0]
    found = json.loads((tmp_path / "host0" / "run" / "results.json").read_text())["concepts"]
    assert found["covering"]["photos"] == 33
    assert (found["covering"], found["auc"]) == (expected["covering"], expected["auc"])
