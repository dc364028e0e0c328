"""A real S3 server and a real Ray cluster of two nodes, in a network namespace that has only loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

MUCIL = [sys.executable, "-c", "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"]
SECRET = "the-secret-key-of-the-test-store"
# Ray takes 127.0.0.1 to mean "find my address", and these as they are.
HEAD = "127.0.0.2"
SECOND = "127.0.0.3"


def until(condition, seconds=120):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return value


class Site:
    """Runs programs in the namespace. Folders in `buckets` are the S3 server's buckets."""

    address = f"{HEAD}:6379"

    def __init__(self, inside, folder, stack):
        self.inside = inside
        self.folder = folder
        self.buckets = folder / "buckets"
        self._stack = stack
        kept = {key: it for key, it in os.environ.items() if not key.startswith(("AWS_", "RAY_"))}
        self.environment = kept | {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
            "AWS_ACCESS_KEY_ID": "the-access-key",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.for_cluster = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "the-token-of-the-test-cluster",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # No process then looks for the route to 8.8.8.8.
            "RAY_worker_niceness": "0",  # Or other tests would starve the workers.
            # A dead node is noticed in seconds.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
        }

    def start(self, *command, log="log", **variables):
        """Starts a program in a process group of its own, which is killed at the end."""
        with (self.folder / log).open("a") as file:
            process = self.inside.popen(
                *command, env=self.environment | self.for_cluster | variables, stdout=file, stderr=file, process_group=0
            )
        self._stack.callback(self.kill, process)
        return process

    @staticmethod
    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def run(self, *command, status=0, **variables):
        """Runs a program, and returns its output; or its errors, if it must fail."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
        process = self.inside.popen(*command, env=self.environment | self.for_cluster | variables, **pipes)
        try:
            printed, self.errors = process.communicate(timeout=200)
        finally:
            self.kill(process)
        assert process.returncode == status, self.errors
        assert SECRET not in printed + self.errors
        return self.errors if status else printed

    def mucil(self, *arguments, **more):
        printed = self.run(*MUCIL, *arguments, **more)
        assert "Traceback" not in self.errors
        return printed

    @staticmethod
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    def is_listening(self, port):
        return f":{port} " in self.inside.unwatched("ss", "-Hltn")

    def start_store(self):
        if not shutil.which("rclone"):
            pytest.skip("It needs rclone on the path, as an S3 server.")
        self.buckets.mkdir()
        keys = f"--auth-key=the-access-key,{SECRET}"
        self.start(
            "rclone", "serve", "s3", self.buckets, "--addr=127.0.0.1:9000", keys, "--dir-cache-time=100ms", "--config="
        )
        until(lambda: self.is_listening(9000))

    def start_node(self, address, *more, **variables):
        """Starts a node with one core, and returns its process once it has joined."""
        if address == HEAD:
            self.logs = Path(self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        role = (
            ["--head", "--port=6379", f"--temp-dir={self.logs}"] if address == HEAD else [f"--address={self.address}"]
        )
        log = self.folder / f"node-{time.monotonic_ns()}"
        own = [f"--node-ip-address={address}", "--num-cpus=1", "--object-store-memory=200000000", "--block", *more]
        start = [sys.executable, "-u", "-m", "mucil_jax.runtime.ray_start"]
        process = self.start(*start, *role, *own, log=log.name, **variables)
        until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process
