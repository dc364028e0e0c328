"""`mucil concepts`, with the real sentence encoder, and a stand-in for a chat server on loopback."""

import http.server
import json
import threading

import pytest

from mucil_jax.cli.commands import main
from mucil_jax.concepts.suggesting import phrases
from mucil_jax.errors import ResourceError
from mucil_jax.runtime import chat
from tests import tiny

KEY = "sk-made-up"
QUESTION = [{"role": "user", "content": "?"}]


def completion(text, reason="stop", usage=None):
    return 200, {}, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage})


@pytest.fixture
def server(monkeypatch):
    """It gives the replies in `script` in turn, and then those of `usual`. None is no reply at all."""
    over = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            found.requests.append((self.path, self.headers.get("Authorization"), request))
            found.received.release()
            reply = found.script.pop(0) if found.script else found.usual(request)
            if reply is None:
                over.wait()
                return
            self.send_response(reply[0])
            for header in reply[1].items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply[2].encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as found:
        found.url = f"http://127.0.0.1:{found.server_port}/v1"
        found.requests = []
        found.received = threading.Semaphore(0)
        found.script = []
        found.waits = []
        found.usual = lambda request: completion("- fine")
        monkeypatch.setattr(chat, "sleep", found.waits.append)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=found.serve_forever, args=(0.01,), daemon=True).start()
        yield found
        over.set()
        found.shutdown()


def test_rate_limits_and_temporary_faults_are_waited_out(server):
    server.script = [(429, {"Retry-After": "7"}, "slow down"), (408, {}, ""), (503, {}, "")]
    assert chat.Chat(server.url, "m", KEY, timeout=30).ask(QUESTION).text == "- fine"
    assert server.waits == [7, 2, 4]
    assert {request[:2] for request in server.requests} == {("/v1/chat/completions", f"Bearer {KEY}")}


@pytest.mark.parametrize(
    ("reply", "message", "attempts"),
    [
        ((429, {}, "quota"), r"answered 429 \(quota\), 5 times", 5),
        ((401, {}, f"bad key {KEY}"), r"bad key \*\*\*.*Check the API key", 1),
        ((307, {"Location": "/elsewhere"}, ""), "answered 307", 1),
        ((200, {}, "<html>"), "did not answer with a chat completion", 1),
        ((200, {}, "x" * 2**21), "more than 1 MB", 1),
    ],
    ids=["429", "401", "redirect", "html", "endless"],
)
def test_a_lasting_failure_is_named(server, reply, message, attempts):
    server.usual = lambda request: reply
    with pytest.raises(ResourceError, match=message):
        chat.Chat(server.url, "m", KEY, timeout=30).ask(QUESTION)
    assert len(server.requests) == attempts


def test_a_silent_server_is_asked_five_times(server):
    server.usual = lambda request: None
    with pytest.raises(ResourceError, match=r"took over 0.1 s \(see `timeout`\), 5 times"):
        chat.Chat(server.url, "m", KEY, timeout=0.1).ask(QUESTION)
    assert server.waits == [1, 2, 4, 8]
    # A busy machine may hand the last request to the server only after the client has given up.
    assert all(server.received.acquire(timeout=30) for _ in range(5))
    assert len(server.requests) == 5


def test_a_reasoning_model_is_given_more_tokens(server):
    server.script = [completion("<think>- a wrong", "length"), completion("<think>- a wrong idea</think>- fine")]
    assert chat.Chat(server.url, "m", "", 30).ask(QUESTION).text == "- fine"
    assert [request["max_tokens"] for *_, request in server.requests] == [160, 8192]


REASONING = "The user wants features. Maybe:\n- a wrong idea\n- another"


def limits(server):
    return [request.get("max_tokens") for *_, request in server.requests]


@pytest.mark.parametrize("closing", ["</think>", "[/THINK]", "</seed:think>"])
def test_reasoning_whose_tag_the_template_opened_is_never_an_answer(server, closing):
    cut = completion(REASONING, "length")
    server.script = [cut, completion(f"{REASONING}{closing}- fine"), cut, completion(f"Hm.{closing}- a\n- b", "length")]
    model = chat.Chat(server.url, "m", "", 30)
    assert [phrases(model.ask(QUESTION)) for _ in range(3)] == [["fine"], [], ["a"]]
    assert limits(server) == [160, 8192, 8192, 8192]


def test_a_model_that_never_ends_gives_no_answer(server, log):
    server.usual = lambda request: completion(REASONING, "length")
    assert chat.Chat(server.url, "m", "", 30).ask(QUESTION).text == ""
    assert "reached the token limit" in log.text


def test_a_limit_beyond_the_context_is_dropped_for_good(server):
    cut = completion("- red beak\n- long t", "length")
    server.script = [cut, (400, {}, "The context is 2048 long."), completion("- red beak\n- long tail"), cut]
    model = chat.Chat(server.url, "m", "", 30)
    assert [phrases(model.ask(QUESTION)) for _ in range(2)] == [["red beak", "long tail"], ["red beak"]]
    assert limits(server) == [160, 8192, None, None]


WORDY = "- red beak\n" * 60


def test_a_wordy_model_that_does_not_reason_keeps_to_short_replies(server):
    usage = {"prompt_tokens": 9, "completion_tokens": 160, "total_tokens": 169, "completion_tokens_details": None}
    server.script = [completion("- fine"), completion(WORDY, "length", usage)]
    model = chat.Chat(server.url, "m", "", 30)
    assert [model.ask(QUESTION) for _ in range(3)] == [("- fine", False), (WORDY, True), ("- fine", False)]
    assert limits(server) == [160, 160, 160]


@pytest.mark.parametrize("is_first_reply_whole", [False, True])
@pytest.mark.parametrize(
    "cut",
    [
        completion("- red", "length"),
        (200, {}, json.dumps({"choices": [{"finish_reason": "length"}]})),
        completion(WORDY, "length", {"prompt_tokens": 9, "completion_tokens": 130, "total_tokens": 169}),
        completion(WORDY, "length", {"completion_tokens": 160, "completion_tokens_details": {"reasoning_tokens": 30}}),
    ],
    ids=["no usage", "no message", "in the total", "counted apart"],
)
def test_hidden_reasoning_cuts_no_answer_short(server, cut, is_first_reply_whole):
    server.script = [completion("- fine")] * is_first_reply_whole
    server.usual = lambda request: cut if request["max_tokens"] == 160 else completion("- fine")
    model = chat.Chat(server.url, "m", "", 30)
    assert [model.ask(QUESTION) for _ in range(4)] == [("- fine", False)] * 4
    assert limits(server) == ([160, 160, 8192, 8192, 8192] if is_first_reply_whole else [160, 8192, 8192, 8192, 8192])


def test_a_server_that_refuses_an_option_or_streams_is_understood(server):
    events = [{"choices": [{"delta": {"content": text}}]} for text in ("- fi", None, "ne")]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    server.script = [(400, {}, "Unsupported parameter: 'max_tokens'"), (200, {}, stream)]
    assert chat.Chat(server.url.removesuffix("/v1"), "m", "", 30).ask(QUESTION).text == "- fine"
    assert [(key, "max_tokens" in request) for _, key, request in server.requests] == [(None, True), (None, False)]


@pytest.mark.parametrize(
    "text",
    [
        "- A red beak\n- long tail.",
        "Sure! Here they are:\n\n1. **Red beak**: it is bright.\n2. **Long tail** - for balance\n\nHope it helps!",
        "Red beak\nThe long tail",
        '```json\n["red beak", "long tail"]\n```',
        "The main ones are: a red beak, red beak, and a long tail.",
        "* red beak (mostly)\n* a way of sitting on a branch that many people find charming\n* long tail\n* red beak",
    ],
)
def test_the_list_is_found_in_a_rambling_reply(text):
    assert phrases(chat.Reply(text, is_cut=False)) == ["red beak", "long tail"]


def test_talk_and_a_line_cut_short_are_no_concepts():
    assert phrases(chat.Reply("I cannot help.\nBirds are wonderful, and there is much to say on them.", False)) == []
    assert phrases(chat.Reply("- red beak\n- long t", is_cut=True)) == ["red beak"]


@pytest.mark.slow
def test_suggest_follows_the_recipe_reuses_concepts_and_resumes(server, tmp_path, encoders, monkeypatch, capsys):
    from mucil_jax import Learner

    images = {
        name: tiny.write_image(tmp_path / "photos" / name / "a.png", seed=len(name))
        for name in ("ox", "cat", "sea_gull")
    }
    Learner(tmp_path / "model", tiny.learner_settings(encoders)).learn(
        [images["ox"]], ["ox"], concepts={"ox": ["a long tail"]}
    )
    replies = {"cat": "- long tail\n- whiskers\n- cats\n- sharp claws", "sea gull": "- a yellow beak\n- sharp claw"}

    def answer(request):
        return completion(
            next(
                text
                for name, text in replies.items()
                if f"a {name} " in request["messages"][-1]["content"].replace("?", " ")
            )
        )

    server.usual, server.script = answer, [*[completion(replies["cat"])] * 6, (404, {}, "gone")]
    monkeypatch.setenv("MUCIL_API_KEY", KEY)
    out = tmp_path / "draft.json"
    command = ["concepts", "suggest", str(tmp_path / "photos"), f"--endpoint={server.url}", "--llm=m", f"--out={out}"]
    assert main([*command, f"--model={tmp_path / 'model'}"]) == 1
    assert json.loads(out.read_text()) == {"cat": ["a long tail", "whiskers", "sharp claws"]}
    assert main([*command, f"--model={tmp_path / 'model'}"]) == 0
    assert json.loads(out.read_text())["sea_gull"] == ["yellow beak", "sharp claws"]
    assert len(server.requests) == 13
    assert "a long tail" in server.requests[0][2]["messages"][0]["content"]
    assert server.requests[0][1] == f"Bearer {KEY}"
    printed = capsys.readouterr()
    assert "model-written" in printed.out
    assert KEY not in printed.out + printed.err
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_suggest_has_no_default_address(capsys):
    with pytest.raises(SystemExit):
        main(["concepts", "suggest", "photos", "--llm=m", "--out=a.json"])
    assert "--endpoint" in capsys.readouterr().err


@pytest.mark.slow
def test_check(colours, tmp_path, capsys):
    lists = {
        "red": ["long tail", "warm"],
        "gren": ["cool"],
        "blue": ["a long tail"],
        "white": ["pale"],
        "yellow": ["pale"],
    }
    (tmp_path / "bad.json").write_text(json.dumps(lists))
    assert main(["concepts", "check", str(tmp_path / "bad.json"), str(colours)]) == 1
    printed = capsys.readouterr().out
    assert "Missing: 'green' has no list. Did you mean 'gren'?" in printed
    assert "Cannot be told apart: 'white', 'yellow'" in printed
    assert printed.count("Near-duplicates") == printed.count("Near-duplicates: 'a long tail' and 'long tail'") == 1
    assert main(["concepts", "check", str(colours / "concepts.json")]) == 0
    assert capsys.readouterr().out == "5 classes and 6 concepts.\nNothing is wrong.\n"
    (tmp_path / "across.csv").write_text("red,blue,green\nwarm,wet,leafy\n")
    assert main(["concepts", "check", str(tmp_path / "across.csv"), "--concepts-layout=columns"]) == 0
    assert capsys.readouterr().out == "3 classes and 3 concepts.\nNothing is wrong.\n"


@pytest.mark.parametrize("command", [["check", "c.json"], ["suggest", "--llm=m", "--out=a.json"]])
def test_both_commands_take_the_layout_of_the_images(server, colours, capsys, command):
    endpoint = [f"--endpoint={server.url}"] * (command[0] == "suggest")
    assert main(["concepts", *command, str(colours), *endpoint, "--layout=coco"]) == 1
    assert "coco" in capsys.readouterr().err.lower()
