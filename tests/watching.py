"""Running programs in a network namespace that has only loopback, and listing each address that they try to reach."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

# The C library's resolver asks only loopback. So a look-up shows as an attempt on port 53, and is answered by nobody.
_SETUP = """
ip link set lo up
mount --bind resolv.conf /etc/resolv.conf
mount --bind nsswitch.conf /etc/nsswitch.conf
echo ready
read -r _
"""
# With every thread and child, and into the end of the file `calls`.
_TRACE = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-A", "-o", "calls"]
_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"')


class Namespace:
    """Starts programs inside the namespaces of the process `holder`."""

    def __init__(self, holder, folder, as_user):
        user = ["--user", "--preserve-credentials"] if as_user else []
        self._enter = ["nsenter", f"--target={holder}", "--net", "--mount", *user, f"--wd={folder}"]
        self._folder = folder

    def popen(self, *command, **options):
        """Starts a program whose connections do not count."""
        return subprocess.Popen([*self._enter, *map(str, command)], **options)

    def unwatched(self, *command):
        """Runs a program whose connections do not count, and returns what it prints."""
        return subprocess.check_output([*self._enter, *command], text=True, timeout=120)

    @contextlib.contextmanager
    def started(self, *command, environment=None):
        """Starts a watched program, with its threads and children. If it still runs at the end, it gets Ctrl-C."""
        traced = [*self._enter, *_TRACE, *command]
        with subprocess.Popen(traced, env=environment, stdout=subprocess.PIPE, text=True, process_group=0) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGINT)

    def run(self, *command, environment=None):
        """Runs a watched program, which must succeed, and returns what it prints."""
        with self.started(*command, environment=environment) as process:
            printed, _ = process.communicate(timeout=600)
        assert process.returncode == 0
        return printed

    def attempts(self):
        """Returns each address and port that a watched program has connected to or sent to, with success or not."""
        return {(address, int(port)) for port, address in _ADDRESS.findall((self._folder / "calls").read_text())}


@contextlib.contextmanager
def namespace(folder):
    """Makes a `Namespace` whose programs run in `folder`. It skips the test where this account can make none."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "mount", "strace", "curl") if not shutil.which(tool)]:
        pytest.skip(f"It needs Linux, with {', '.join(missing)} on the path.")
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    for user in ([], ["--map-root-user"]):
        command = ["unshare", "--net", "--mount", *user, "sh", "-ec", _SETUP]
        with subprocess.Popen(command, cwd=folder, text=True, **pipes) as holder:
            if (said := holder.stdout.readline()) == "ready\n":
                yield Namespace(holder.pid, folder, as_user=bool(user))
                return
    pytest.skip(f"It needs root, or a system that lets users make namespaces: {said}")
