import base64
import csv
import http.server
import io
import json
import threading

import numpy as np
import openpyxl
import pytest
from PIL import Image

from mucil_jax.benchmark.protocol import load_benchmark
from mucil_jax.cli.commands import main
from mucil_jax.errors import InputError
from mucil_jax.files.text_tables import read_text_table
from mucil_jax.methods.registry import resolve_config
from tests import tiny

IMAGES = ["train/apple_pie/a.jpg", "train/apple_pie/é.png", "test/sushi/c.jpg"]
TEXTS = ["warm, sweet; flaky", "crème", "raw fish"]


@pytest.mark.parametrize(
    "content",
    [
        'file,text\ntrain/apple_pie/a.jpg,"warm, sweet; flaky"\né.png,crème\nc.jpg,raw fish\n',
        "a.jpg\twarm, sweet; flaky\r\n\r\ne\u0301.png\t crème \r\n/data/test/sushi/C.JPG\traw  fish",
        'Mine\n\nid;Caption;Image name\n1;"warm, sweet; flaky";apple_pie\\a.jpg\n2;crème;é.png\n3;raw fish;c.jpg',
        'a.jpg,"warm, sweet; flaky",apple_pie\né.png,crème,apple_pie\nc.jpg,raw fish,sushi\n',
        "a.jpg#0\twarm, sweet; flaky\na.jpg#1\tsecond\né.png#0\tcrème\nc.jpg#0\traw fish",
        "file|caption #|caption\na.jpg|1|warm, sweet; flaky\né.png|1|crème\nc.jpg|1|raw fish",
        'image,description\na,"warm, sweet; flaky"\na,a second one\né,crème\nc,raw fish\nabsent,none\n',
        "\n".join(json.dumps({"text": text, "file_name": name}) for name, text in zip(IMAGES, TEXTS, strict=True)),
        "Bild\tBeschreibung\na.jpg\twarm, sweet; flaky\né.png\tcrème\nc.jpg\traw fish",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tables_of_texts_as_people_save_them(tmp_path, content, encoding):
    (tmp_path / "t.csv").write_bytes(content.encode(encoding))
    assert read_text_table(tmp_path / "t.csv", IMAGES) == dict(zip(IMAGES, TEXTS, strict=True))


def test_a_workbook_of_texts(tmp_path):
    book = openpyxl.Workbook()
    for row in [("File", "Text"), *zip(IMAGES, TEXTS, strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert list(read_text_table(tmp_path / "t.xlsx", IMAGES).values()) == TEXTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,text\nc.jpg,raw\né.png,warm, sweet", "line 3 has more cells"),
        ("file,text\na.jpg,which one?", "line 2, 'a.jpg' could be"),
        ("file,label\nc.jpg,sushi\né.png,apple pie", "Head them file and text"),
        ('c.jpg\t"Raw\né.png\tso "sweet\n', "line 1, a quotation mark takes in"),
        ("c.jpg,one text,another text", "Head them file and text"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_text_table(tmp_path / "t.csv", [*IMAGES, "test/sushi/a.jpg"])


def load(root, name, **more):
    values = {"method": "ssf", "data.name": name, "data.path": str(root), "num_experiences": 1} | more
    return load_benchmark(resolve_config(values), with_texts=True)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        tiny.write_image(root / name) if text is None else (root / name).write_text(text)


@pytest.mark.parametrize(
    "texts",
    [
        {"texts/train_titles.csv": "pie_1.jpg,Best pie,pie", "texts/test_titles.csv": 'pie_2.jpg,"Pie, again",pie'},
        {"texts_txt/pie/pie_1.txt": "Best pie", "texts_txt/pie/pie_2.txt": "Pie, again\n"},
    ],
)
def test_food101(tmp_path, texts):
    write(tmp_path / "UPMC", {"images/train/pie/pie_1.jpg": None, "images/test/pie/pie_2.jpg": None} | texts)
    assert load(tmp_path, "food101").texts == {"train/pie/pie_1.jpg": "Best pie", "test/pie/pie_2.jpg": "Pie, again"}


def test_cubs_first_captions_are_found_beside_it(tmp_path):
    tables = {"classes": "1 001.Gull", "images": "1 001.Gull/a.jpg\n2 001.Gull/b.jpg"}
    tables |= {"image_class_labels": "1 1\n2 1", "train_test_split": "1 1\n2 0"}
    write(tmp_path / "CUB_200_2011", {f"{name}.txt": text for name, text in tables.items()})
    write(tmp_path, {"CUB_200_2011/images/001.Gull/a.jpg": None, "text/001.Gull/a.txt": "a grey\ufffd bird\nanother\n"})
    assert load(tmp_path / "CUB_200_2011", "cub").texts == {"001.Gull/a.jpg": "a grey\ufffd bird"}
    joined = load(tmp_path / "CUB_200_2011", "cub", **{"data.captions": 3})
    assert joined.texts == {"001.Gull/a.jpg": "a grey\ufffd bird another"}


def test_imagenet_r_and_tiny_imagenet(tmp_path):
    write(tmp_path / "r", {f"n0{label}/{number}.jpg": None for label in (1, 2) for number in range(6)})
    found = load(tmp_path / "r", "imagenet_r", **{"data.modality": "image"})
    assert ([image.name for image in found.test.images], len(found.train)) == (["n01/4.jpg", "n02/4.jpg"], 10)
    files = dict.fromkeys(["train/n01/images/a.JPEG", "train/n02/images/b.JPEG", "val/images/v.JPEG"])
    write(tmp_path / "t", files | {"val/val_annotations.txt": "v.JPEG\tn02\t0\t0\t9\t9\n", "c.tsv": "v.JPEG\ta view"})
    found = load(tmp_path / "t", "tiny_imagenet", **{"data.texts": str(tmp_path / "t" / "c.tsv")})
    assert (found.test.labels.tolist(), found.texts) == ([1], {"val/images/v.JPEG": "a view"})


@pytest.fixture
def vision_model():
    """A stand-in that names a picture's strongest channel, and refuses once it has answered `allowed` times."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            server.bodies.append(body)
            url = json.loads(body)["messages"][0]["content"][1]["image_url"]["url"]
            channel = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).mean((0, 1)).argmax()
            self.send_response(
                401 if len(server.bodies) > server.allowed else 400 if channel == server.refused else 200
            )
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": {"content": f'=Mostly\n"{"RGB"[channel]}", é'}}]}).encode()
            )

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        server.allowed = 99
        server.refused = None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_captioning_resumes_and_its_table_feeds_a_run(colours, vision_model, tmp_path, capsys):
    table = tmp_path / "out" / "captions.csv"
    vision_model.allowed = 10
    endpoint = f"http://127.0.0.1:{vision_model.server_port}/v1"
    command = ["caption", str(colours), f"--endpoint={endpoint}", "--llm=eyes", f"--out={table}", "--jobs=1"]
    assert main(command) == 1
    assert len(table.read_text().splitlines()) == 11
    vision_model.allowed = 99
    vision_model.bodies = []
    (colours / "train" / "red" / "broken.png").write_bytes(b"no")
    assert main([*command, "--jobs=4"]) == 1
    assert "No caption for 'train/red/broken.png'" in capsys.readouterr().err
    assert len(vision_model.bodies) == 35
    assert not any("png" in body.partition("base64")[0] for body in vision_model.bodies)
    assert not any(cell.startswith("=") for row in csv.reader(table.open(encoding="utf-8")) for cell in row)
    texts = load(colours, "folder", **{"data.texts": str(table)}).texts
    assert (len(texts), texts["test/blue/01.png"]) == (45, '=Mostly "B", é')
    table.write_text("my own notes")
    assert (main(command), table.read_text()) == (1, "my own notes")


def test_an_image_that_the_server_refuses_does_not_block_the_rest(vision_model, tmp_path, capsys):
    tiny.write_image(tmp_path / "a.png")
    tiny.write_image(tmp_path / "b.png", tiny.COLOURS["blue"])
    endpoint = f"http://127.0.0.1:{vision_model.server_port}/v1"
    vision_model.refused = 0
    assert main(["caption", str(tmp_path), f"--endpoint={endpoint}", "--llm=eyes", f"--out={tmp_path / 'c.csv'}"]) == 1
    assert "No caption for 'a.png'" in capsys.readouterr().err
    assert list(read_text_table(tmp_path / "c.csv", ["a.png", "b.png"])) == ["b.png"]
