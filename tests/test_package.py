"""The installed package, away from the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.package

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(folder, requirement):
    """Returns the new environment's folder of commands."""
    environment = folder / "environment"
    venv.create(environment)
    subprocess.run([*PIP, "--python", environment / "bin" / "python", "install", "--no-deps", requirement], check=True)
    # This borrows the dependencies but not the checkout: .pth files in a borrowed folder are ignored.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(tmp_path, monkeypatch, source):
    """From the wheel it runs whole. From git, which installs the same files, it is cut short."""
    monkeypatch.delenv("XLA_FLAGS")
    if source == "wheel":
        requirement, flags = wheel(tmp_path), []
    else:
        requirement, flags = f"git+{ROOT.as_uri()}", ["--config.data.num_classes=2", "--config.num_experiences=1"]
    command = [install(tmp_path, requirement) / "mucil", "demo", "--workdir", "run", *flags]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.splitlines()[-1] == f"Report: {tmp_path / 'run' / 'report.html'}"
    assert json.loads((tmp_path / "run" / "results.json").read_text())["faa"] >= 0.6


def test_the_readmes_walk_through(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    monkeypatch.setenv("PATH", f"{install(tmp_path, wheel(tmp_path))}{os.pathsep}{os.environ['PATH']}")
    section = (ROOT / "README.md").read_text().split("\n## ")[1]
    ((commands,), (program,)) = (re.findall(rf"```{kind}\n(.*?)```", section, re.DOTALL) for kind in ("bash", "python"))
    printed = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert not (tmp_path / "photos" / "clothes").exists()
    accuracy, images = re.findall(r"Accuracy (\S+) and mean recall \S+ on (\S+) images", printed)[-1]
    assert float(accuracy) >= 0.8
    assert int(images.replace(",", "")) >= 700
    assert (tmp_path / "why.png").stat().st_size > 10_000
    subprocess.run(["python", "-c", program], cwd=tmp_path, check=True)
