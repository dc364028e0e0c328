"""Who may use a server: its owner, and whoever has its token. Every server here is the test's own, on loopback."""

import contextlib
import http.client
import os
import re
import socket
import stat
import subprocess
import sys
import webbrowser
from pathlib import Path

import pytest
import uvicorn
from requests.utils import requote_uri

from mucil_jax.cli.commands import main
from mucil_jax.server import accounts, running
from tests.server.conftest import GUEST_TOKEN, Client

BROWSER = {"Accept": "text/html,*/*"}


def port_of(client):
    return int(client.address.rpartition(":")[2])


def status(connected, path="/api/model", method="GET", **headers):
    """Sends a request through a socket that is connected already."""
    connection = http.client.HTTPConnection("localhost")
    connection.sock = connected
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    response.read()
    return response.status


@pytest.fixture
def as_stranger(monkeypatch):
    """Connects as another account. Only root can be one, so for anyone else it is the server that changes its id."""
    own = os.geteuid()
    with contextlib.ExitStack() as stack:

        def connect(host, port):
            if own:
                monkeypatch.setattr(os, "geteuid", lambda: own + 1)
            os.seteuid(own or 54321)
            try:
                made = stack.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
            finally:
                os.seteuid(own)
            made.connect((host, port))
            return made

        yield connect


@pytest.mark.parametrize(("host", "called"), [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")])
def test_the_owner_needs_no_token_and_another_account_does(serve, as_stranger, host, called):
    port = port_of(serve(host=host))
    with socket.create_connection((called, port)) as own:
        assert status(own) == 200
    stranger = as_stranger(called, port)
    assert {status(stranger, path) for path in ("/", "/api/model", "/api/photos", "/api/export", "/?token=")} == {401}
    assert status(stranger, "/api/undo", "POST") == 401
    assert status(stranger, Authorization="Bearer ") == 401
    assert status(stranger, "/healthz") == 200
    assert status(stranger, Authorization=f"Bearer {GUEST_TOKEN}") == 200


def test_another_account_cannot_name_the_owners_connection_as_its_own(serve, as_stranger):
    port = port_of(serve())
    with socket.create_connection(("127.0.0.1", port)) as own:
        assert status(as_stranger("127.0.0.1", port), X_Forwarded_For=f"127.0.0.1:{own.getsockname()[1]}") == 401


@pytest.mark.parametrize("header", ["Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP"])
def test_the_owners_proxy_does_not_let_others_in(serve, header):
    client = serve()
    assert client.get("/api/model", headers={header: "127.0.0.1"}).status_code == 401
    assert client.get("/api/model", headers={header: "127.0.0.1", "Authorization": f"Bearer {GUEST_TOKEN}"}).ok


def test_a_socket_that_has_been_closed_is_nobodys(monkeypatch):
    with running.listening("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()) as own:
        ends = (own.getsockname(), own.getpeername())
        assert accounts.is_own_socket(*ends)
        own.close()
        assert not accounts.is_own_socket(*ends)
        monkeypatch.setattr(os, "geteuid", lambda: 0)  # Its row now names root.
        assert not accounts.is_own_socket(*ends)


@pytest.mark.parametrize("table", [None, "", "not a table\n"])
def test_where_the_system_does_not_tell_who_connects_all_need_the_token(serve, monkeypatch, tmp_path, table):
    if table is not None:
        (tmp_path / "tcp").write_text(table)
    monkeypatch.setattr(accounts, "_TABLES", dict.fromkeys((4, 16), tmp_path / "tcp"))
    client = serve()
    assert client.get("/api/model").status_code == 401
    assert client.get("/api/model", headers={"Authorization": f"Bearer {GUEST_TOKEN}"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "photos.example"}, 400),
        ({"Host": "localhost.example"}, 400),
        ({"Origin": "http://photos.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(serve, headers, status):
    assert serve().get("/api/model", headers=headers).status_code == status


def test_a_token_is_needed_for_all_but_the_health_check(serve):
    client = serve(token="sésame")
    assert client.get("/healthz").status_code == 200
    for path in ("/", "/api/model", "/docs", "/openapi.json", "/page/main.js", "/?token=wrong"):
        assert client.get(path).status_code == 401
    assert client.get("/api/model", headers={"Authorization": "Bearer sésame", "Host": "lab:80"}).status_code == 200
    assert client.get("/?token=sésame").url == client.address + "/"
    assert client.get("/api/model").status_code == 200


@pytest.mark.parametrize("token", ["k3+Zx/9a+Q==", "a&b=c", "100%41", "two words+", "żuraw+1"])
def test_a_token_works_as_it_is_pasted(serve, token):
    with socket.create_connection(("127.0.0.1", port_of(serve(token=token)))) as own:
        pasted = requote_uri(token) if " " in token or not token.isascii() else token  # As a browser sends it.
        assert status(own, f"/?token={pasted}") == 303
        assert status(own, f"/?token={pasted}x") == 401
        assert status(own, Authorization=f"Bearer {token}".encode()) == 200


def test_a_browsers_cookie_which_every_port_gets_does_not_open_the_api(serve):
    client = serve(token="sesame")
    answer = client.get("/?token=sesame", headers=BROWSER, allow_redirects=False)
    key = re.fullmatch(r"\./#key=(\w+)", answer.headers["Location"])[1]
    (cookie,) = client.cookies.values()
    assert "sesame" not in cookie
    assert [client.get(path).status_code for path in ("/", "/api/model", f"/api/model?key={key}")] == [200, 401, 200]
    assert client.get(f"/?token={cookie}", allow_redirects=False).status_code == 200  # It gets no key.
    assert client.get("/api/model", headers={"Authorization": f"Bearer {cookie}"}).status_code == 401
    client.cookies.clear()
    assert client.get(f"/api/model?key={key}").status_code == 401


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Runs `mucil serve --open` into a log that all may read, up to where it would serve. Returns what it gave out."""
    seen = {}

    def look(*_, **__):
        files = Path(os.environ["XDG_STATE_HOME"], "mucil_jax").iterdir()
        seen["files"] = {it.name.partition("-")[0]: (stat.S_IMODE(it.stat().st_mode), it.read_text()) for it in files}
        seen["token"] = re.fullmatch(r"Authorization: Bearer (.+)\n", seen["files"]["token"][1])[1]

    def start():
        monkeypatch.setattr(running, "_FOR_CHANGES", ())
        monkeypatch.setattr(uvicorn.Server, "run", look)
        monkeypatch.setattr(webbrowser, "open", lambda address: seen.update(opened=address))
        with (tmp_path / "log").open("w") as log, contextlib.redirect_stdout(log):
            (tmp_path / "log").chmod(0o644)
            assert main(["serve", str(tmp_path / "model"), "--port=0", "--open"]) == 0
        assert list(Path(os.environ["XDG_STATE_HOME"], "mucil_jax").iterdir()) == []
        assert {mode for mode, _ in seen["files"].values()} == {0o600}
        assert seen["token"] not in seen["opened"]
        return seen | {"log": (tmp_path / "log").read_text(), "mode": stat.S_IMODE((tmp_path / "log").stat().st_mode)}

    return start


def test_on_linux_the_plain_address_is_opened_and_the_token_stays_out_of_the_log(started):
    seen = started()
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", seen["opened"])
    assert seen["log"].startswith(f"Serving model at {seen['opened']}\n")
    assert seen["token"] not in seen["log"]
    assert seen["mode"] == 0o644


def test_on_macos_the_token_is_printed_and_opened_where_only_the_owner_can_read_it(started, monkeypatch):
    monkeypatch.setattr(accounts, "sys", type(sys)("sys"))
    accounts.sys.platform = "darwin"
    seen = started()
    address = re.match(r"Serving model at (\S+)", seen["log"])[1]
    assert address.endswith(f"/?token={seen['token']}")
    assert seen["mode"] == 0o600
    assert seen["opened"].startswith("file://")
    assert f"url={address}" in seen["files"]["open"][1]


def test_a_token_that_was_set_is_opened_but_never_printed(started, monkeypatch):
    monkeypatch.setenv("MUCIL_TOKEN", "k3+Zx/9a\r\n")
    seen = started()
    assert seen["token"] == "k3+Zx/9a"
    assert "k3" not in seen["log"]
    assert "?token=k3%2BZx%2F9a" in seen["files"]["open"][1]


@pytest.mark.slow
def test_the_command_lets_a_guest_in_by_its_file_and_deletes_that_when_it_is_stopped(tmp_path):
    program = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "serve", tmp_path / "model", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            owner = Client(re.search(r"(http://\S+)/$", server.stdout.readline())[1])
            assert owner.get("/api/model").status_code == 200
            file = Path(os.environ["XDG_STATE_HOME"], "mucil_jax", f"token-{port_of(owner)}")
            bearer = file.read_text().removeprefix("Authorization: ").strip()
            assert owner.get("/api/model", headers={"Via": "1.1 proxy"}).status_code == 401
            assert owner.get("/api/model", headers={"Via": "1.1 proxy", "Authorization": bearer}).status_code == 200
        finally:
            server.terminate()
    assert not file.exists()
