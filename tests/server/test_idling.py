"""A server frees its learner's memory once it is idle, and only then."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mucil_jax import Learner
from mucil_jax.server import idling

_IDLE_SECONDS = 0.1


@pytest.mark.parametrize(("method", "route"), [("find", "POST /api/find"), ("review", "GET /api/review")])
def test_memory_is_freed_once_after_a_job_and_never_during_work(serve, monkeypatch, method, route):
    has_begun = threading.Event()
    may_go_on = threading.Event()
    freed = threading.Semaphore(0)
    monkeypatch.setattr(Learner, method, lambda *_, **__: (has_begun.set(), may_go_on.wait(60), [])[-1])
    monkeypatch.setattr(Learner, "free_memory", lambda _: freed.release())
    monkeypatch.setattr(idling, "IDLE_SECONDS", _IDLE_SECONDS)
    client = serve()
    assert freed.acquire(timeout=60)  # The demo's lesson comes before the server starts.

    with ThreadPoolExecutor() as threads:
        threads.submit(client.request, *route.split(), json={"phrase": "a beak"})
        assert has_begun.wait(60)
        client.result("/api/sort")
        was_freed_meanwhile = freed.acquire(timeout=3 * _IDLE_SECONDS)
        may_go_on.set()
    assert not was_freed_meanwhile
    assert freed.acquire(timeout=60)
    assert not freed.acquire(timeout=3 * _IDLE_SECONDS)


def test_the_wait_starts_when_the_last_job_ends(serve, monkeypatch):
    times = []
    freed = threading.Semaphore(0)
    monkeypatch.setattr(Learner, "find", lambda *_, **__: times.append(time.monotonic()) or [])
    monkeypatch.setattr(Learner, "free_memory", lambda _: freed.release())
    monkeypatch.setattr(idling, "IDLE_SECONDS", 3 * _IDLE_SECONDS)
    client = serve()
    assert freed.acquire(timeout=60)
    client.result("/api/find", phrase="a beak")
    assert freed.acquire(timeout=60)
    assert time.monotonic() - times[0] >= 3 * _IDLE_SECONDS
