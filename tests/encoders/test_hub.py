"""Downloads, from a stand-in for the hub on this machine."""

import hashlib
import http.server
import json
import threading
import time

import huggingface_hub.constants
import pytest

from mucil_jax import Learner
from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.hub import HubModel, download_size
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.errors import ResourceError
from mucil_jax.model.folder import ModelFolder
from tests import tiny

NAME = "someone/model"
COMMIT = "a" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `files`. `faults` gives a file's status and error code, or "hang up" or "stall"; "*" is any file."""

    def do_HEAD(self):
        server = self.server
        server.requests += 1
        file = self.path.partition("/resolve/")[2].partition("/")[2]
        self.body = server.files.get(file, b"")
        usual = (server.status, None) if self.body else (404, None if server.is_mirror else "EntryNotFound")
        fault = server.faults.get(file, server.faults.get("*")) if self.command in server.faulty_verbs else None
        if fault in ("hang up", "stall"):
            threading.Event().wait(0.05 if fault == "stall" else 0)
            self.body = b""
            return
        status, code = (server.gated_status, "GatedRepo") if file in server.gated else fault or usual
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        if status == 200 or code:
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.server.log_when_sent[self.path.rpartition("/")[2]] = self.server.log.text
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        """Keeps quiet."""


@pytest.fixture
def hub(tmp_path, monkeypatch, log, empty_cache):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"config.json": b"{}", "model.safetensors": bytes(3_000_000), "vocab.txt": b"a\nb"}
        server.status = 200
        server.faults = {}
        server.faulty_verbs = ("HEAD", "GET")
        server.is_mirror = False
        server.gated = ()
        server.gated_status = 401
        server.requests = 0
        server.log = log
        server.log_when_sent = {}
        address = f"http://127.0.0.1:{server.server_port}"
        constants = huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("TRANSFORMERS_OFFLINE", raising=False)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # Between the client's retries.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_size_is_known_beforehand_and_announced_before_the_download(hub):
    assert download_size(NAME) == 3_000_000
    assert download_size(NAME, text=True) == 3_000_003
    assert "model.safetensors" not in hub.log_when_sent
    assert "Downloading" not in hub.log.text
    HubModel(NAME, "", "key").weight_paths()
    assert "Downloading someone/model (3 MB)" in hub.log_when_sent["model.safetensors"]
    hub.requests = 0
    assert download_size(NAME) == 0
    assert hub.requests == 0


def test_only_the_shards_that_are_missing_count(hub):
    del hub.files["model.safetensors"]
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors", "c": "two.safetensors"}}
    hub.files["model.safetensors.index.json"] = json.dumps(index).encode()
    hub.files |= {"one.safetensors": bytes(10), "two.safetensors": bytes(200)}
    assert download_size(NAME) == 210
    HubModel(NAME, "", "key").require(["one.safetensors"])
    assert download_size(NAME) == 200


def test_a_folder_needs_no_download(encoders):
    assert download_size(str(encoders / "bert"), text=True) == 0


def test_a_hub_that_cannot_be_asked_is_a_resource_error(hub, monkeypatch):
    hub.status = 403
    with pytest.raises(ResourceError, match=r"Cannot download config\.json of someone/model .*403"):
        download_size(NAME)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError, match="HF_HUB_OFFLINE"):
        download_size(NAME)


GATED = r"gated\. Accept its terms at \S+/someone/model, .* set HF_TOKEN"


@pytest.mark.parametrize("status", [401, 403], ids=["no token", "terms not accepted"])
def test_a_gated_model_says_how_to_get_access(hub, status):
    hub.gated_status = status
    hub.gated = ["config.json"]
    with pytest.raises(ResourceError, match=GATED):
        HubModel(NAME, "", "key")
    hub.gated = ["model.safetensors", "vocab.txt"]
    model = HubModel(NAME, "", "key")
    for download in (model.weight_paths, lambda: model.require(["vocab.txt"]), lambda: download_size(NAME)):
        with pytest.raises(ResourceError, match=GATED):
            download()
    with pytest.raises(ResourceError, match=GATED):
        model.optional("vocab.txt")


@pytest.mark.parametrize("status", [401, 403])
def test_any_other_refusal_mentions_the_token(hub, status):
    hub.status = status
    with pytest.raises(ResourceError, match="HF_TOKEN"):
        HubModel(NAME, "", "key")


FAULTS = {
    "server error": (500, None),
    "gateway": (503, None),
    "too many requests": (429, None),
    "refused": (403, None),
    "a proxy's 404": (404, None),
    "model gone": (404, "RepoNotFound"),
    "commit gone": (404, "RevisionNotFound"),
    "hang up": "hang up",
}


@pytest.mark.parametrize("verbs", [("HEAD", "GET"), ("GET",)], ids=["asking", "downloading"])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_is_never_taken_for_an_absent_file(hub, fault, verbs):
    model = HubModel(NAME, "", "key")
    hub.faults = {"*": fault}
    hub.faulty_verbs = verbs
    with pytest.raises(ResourceError, match=r"Cannot download vocab\.txt of someone/model"):
        model.optional("vocab.txt")
    hub.faults = {}
    assert model.optional("vocab.txt").read_bytes() == b"a\nb"


def test_a_timeout_is_not_taken_for_an_absent_file(hub, monkeypatch):
    model = HubModel(NAME, "", "key")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.01)
    hub.faults = {"vocab.txt": "stall"}
    hub.faulty_verbs = ("GET",)
    with pytest.raises(ResourceError, match=r"timed out.*try again"):
        model.optional("vocab.txt")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_file_that_is_absent_is_asked_for_once(hub, is_mirror):
    hub.is_mirror = is_mirror
    assert HubModel(NAME, "", "key").optional("modules.json") is None
    hub.requests = 0
    assert HubModel(NAME, "", "key").optional("modules.json") is None
    assert hub.requests == 0


def test_the_list_that_a_whole_download_leaves_tells_what_is_absent(hub, monkeypatch):
    model = HubModel(NAME, "", "key")
    listed = {file: {"size": len(data), "blob_id": "0"} for file, data in hub.files.items()}
    (trees := model.folder.parents[1] / "trees").mkdir()
    (trees / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": listed}))
    hub.requests = 0
    assert model.optional("modules.json") is None
    assert (hub.requests == 0) == hasattr(huggingface_hub, "get_cached_repo_tree")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError, match=r"vocab\.txt"):
        model.optional("vocab.txt")


SENTENCE_FILES = {
    "modules.json": [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "1_Pooling"}],
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": 7},
    "tokenizer_config.json": {"do_lower_case": False},
}


def serve(hub, folder, more):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    hub.files |= {file: json.dumps(contents).encode() for file, contents in more.items()}


def fails_until_the_hub_is_back(hub, monkeypatch, file, load):
    """Loads with one file out of reach, then offline with the half-filled cache, and then with all well."""
    hub.faults = {file: (503, None)}
    with pytest.raises(ResourceError, match=f"Cannot download {file}"):
        load()
    hub.faults = {}
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError, match=f"{file} of {NAME} is not on this disk"):
        load()
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return load()


@pytest.mark.parametrize("file", SENTENCE_FILES)
def test_a_fault_does_not_decide_the_pooling(hub, encoders, monkeypatch, file):
    serve(hub, encoders / "bert", SENTENCE_FILES)
    found = fails_until_the_hub_is_back(hub, monkeypatch, file, lambda: load_text_encoder(TextEncoderConfig(name=NAME)))
    assert (found.pooling.token, found.pooling.max_tokens) == ("mean", 7)


@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_a_fault_does_not_decide_the_preprocessing(hub, encoders, monkeypatch, file):
    stated = {"image_mean": 0.25}
    serve(hub, encoders / "vit", {})
    hub.files.pop("preprocessor_config.json", None)
    hub.files[file] = json.dumps(stated | {"image_processor": stated}).encode()
    config = ImageEncoderConfig(name=NAME)
    found = fails_until_the_hub_is_back(hub, monkeypatch, file, lambda: load_image_encoder(config))
    assert found.preprocessing.mean == (0.25, 0.25, 0.25)


def test_offline_the_error_names_a_folder_that_serves(hub, encoders, monkeypatch):
    serve(hub, encoders / "bert", {})
    del hub.files["modules.json"]
    model = HubModel(NAME, "", "key")
    for file in hub.files:
        model.require([file])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError) as raised:
        load_text_encoder(TextEncoderConfig(name=NAME))
    assert f"set `text_encoder.name` to the folder {model.folder}" in str(raised.value)
    assert load_text_encoder(TextEncoderConfig(name=str(model.folder))).pooling.token == "first"


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json", "offline"])
def test_a_fault_does_not_decide_the_method(hub, encoders, colours, tmp_path, monkeypatch, log, file):
    serve(hub, encoders / "siglip", {})
    hub.faults = {file: (503, None)}
    if file == "offline":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    settings = {"image_encoder.name": str(encoders / "vit")}
    with pytest.raises(ResourceError, match="google/siglip2"):
        Learner(tmp_path / "model", settings | {"method": "grounded_cbm"}).learn(colours / "train")
    assert not (tmp_path / "model").exists()
    log.clear()
    Learner(tmp_path / "model", settings).learn(colours / "train", concepts=tiny.CONCEPTS)
    assert "google/siglip2" in log.text
    assert ModelFolder(tmp_path / "model").current().saved.model.config.method == "region_votes"
