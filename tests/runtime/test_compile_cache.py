"""A damaged entry of JAX's compile cache changes no result, and the warning says what to do."""

import os
import subprocess
import sys

# Each round stands for a new process: it forgets the compiled programs, and counts those that the cache supplies.
PROGRAM = """
import sys, warnings, jax, numpy as np
from pathlib import Path
from mucil_jax.runtime import parallel

warnings.filterwarnings("always", ".*compilation cache")
parallel.keep_compiled_code()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def hits():
    jax.clear_caches()
    events.clear()
    assert float(jax.jit(lambda x: x * 2)(np.float32(3))) == 6
    return events.count("/jax/compilation_cache/cache_hits")

assert hits() == 0
(entry,) = Path(sys.argv[1]).iterdir()
whole = entry.read_bytes()
for damaged in (whole[: len(whole) // 2], whole[:-1], b"", bytes(len(whole))):
    entry.write_bytes(damaged)
    assert hits() == 0
entry.unlink()
assert [hits(), hits()] == [0, 1]
warnings.warn("Something else")
"""


def test_a_damaged_entry_is_compiled_again_and_its_folder_is_named(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    variables["MUCIL_CACHE_DIR"] = str(tmp_path)
    command = [sys.executable, "-c", PROGRAM, tmp_path / "compiled"]
    warned = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stderr
    assert warned.count(f"To mend that, empty {tmp_path / 'compiled'}.") == 4
    assert "UserWarning: Something else" in warned
