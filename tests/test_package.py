"""Installs the package, and uses it away from the checkout."""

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


def install(folder, requirement):
    """Installs the package into a new environment, and returns that environment's folder of commands."""
    environment = folder / "environment"
    venv.create(environment)
    subprocess.run([*PIP, "--python", environment / "bin" / "python", "install", "--no-deps", requirement], check=True)
    # This borrows the dependencies but not the checkout: .pth files in a borrowed folder are ignored.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """The commands that a wheel of the working tree installs."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return install(folder, next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """The commands that a git URL of the last commit installs."""
    return install(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")


@pytest.fixture(autouse=True)
def _default_compiler(monkeypatch):
    """These tests compile as a user's installation does."""
    monkeypatch.delenv("XLA_FLAGS")


@pytest.mark.parametrize(
    ("source", "shorter"),
    [
        ("from_wheel", {"data.num_classes": 4, "num_experiences": 2, "data.test_per_class": 25}),
        ("from_git", {"data.num_classes": 2, "num_experiences": 1, "data.test_per_class": 25}),
    ],
)
def test_the_demo_runs_from_an_installed_package(tmp_path, request, source, shorter):
    flags = [f"--config.{key}={value}" for key, value in shorter.items()]
    command = [request.getfixturevalue(source) / "mucil", "demo", "--workdir", "run", *flags]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.splitlines()[-1] == f"Report: {tmp_path / 'run' / 'report.html'}"
    assert json.loads((tmp_path / "run" / "results.json").read_text())["faa"] >= 0.7


def test_the_demo_with_no_flags_learns_the_photos(from_wheel, tmp_path):
    subprocess.run([from_wheel / "mucil", "demo"], cwd=tmp_path, check=True)
    results = json.loads((tmp_path / "runs" / "demo" / "results.json").read_text())
    assert results["config"]["method"] == "region_votes"
    assert results["faa"] >= 0.9


def test_the_wheel_holds_the_page(from_wheel):
    (installed,) = from_wheel.parent.glob("lib/*/site-packages/mucil_jax/server")
    wanted = [path for path in (ROOT / "mucil_jax" / "server").rglob("*.*") if path.suffix != ".pyc"]
    assert [it for it in wanted if not (installed / it.relative_to(ROOT / "mucil_jax" / "server")).is_file()] == []


def test_the_readmes_walk_through(from_wheel, tmp_path, monkeypatch):
    """Runs the shell block and then the Python block of the README's first section."""
    monkeypatch.setenv("PATH", f"{from_wheel}{os.pathsep}{os.environ['PATH']}")
    section = (ROOT / "README.md").read_text().split("\n## ")[1]
    (commands,) = re.findall(r"```bash\n(.*?)```", section, re.DOTALL)
    (program,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    printed = subprocess.check_output(["bash", "-ec", commands], cwd=tmp_path, text=True)
    assert not (tmp_path / "photos" / "animals").exists()
    accuracy, images = re.findall(r"Accuracy (\S+) and mean recall \S+ on (\S+) images", printed)[-1]
    assert float(accuracy) >= 0.9
    assert images == "15"
    assert (tmp_path / "why.png").stat().st_size > 10_000
    subprocess.run(["python", "-c", program], cwd=tmp_path, check=True)
