"""The installed package, away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.package

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(tmp_path, monkeypatch, source):
    """From the wheel it runs whole. From git, which installs the same files, it is cut short."""
    monkeypatch.delenv("XLA_FLAGS")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        requirement, flags = next(tmp_path.glob("*.whl")), []
    else:
        requirement, flags = f"git+{ROOT.as_uri()}", ["--config.data.num_classes=2", "--config.num_experiences=1"]
    environment = tmp_path / "environment"
    venv.create(environment)
    subprocess.run([*pip, "--python", environment / "bin" / "python", "install", "--no-deps", requirement], check=True)
    # This borrows the dependencies but not the checkout: .pth files in a borrowed folder are ignored.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    command = [environment / "bin" / "mucil", "demo", "--workdir", "run", *flags]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.splitlines()[-1] == f"Report: {tmp_path / 'run' / 'report.html'}"
    assert json.loads((tmp_path / "run" / "results.json").read_text())["faa"] >= 0.6
