"""Guesses in XMP sidecars, and people's keywords as labels. ExifTool is the independent reader and writer."""

import json
import os
import shutil
import stat
import subprocess

import pytest
from PIL import Image

from mucil_jax.errors import InputError, ResourceError
from mucil_jax.files import photos, xmp, xmp_keywords, xmp_sidecars
from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import Guess, guessed, of_people, with_guesses
from tests.folders import snapshot

FOX = [Guess("fox")]
AWKWARD = ["a|b", "AC/DC", "<b> & co", "fox, red; young", "Лиса 狐", "back\\slash", 'it\'s "x" (old)']
NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/" '
    'xmlns:digiKam="http://www.digikam.org/ns/1.0/" xmlns:darktable="http://darktable.sf.net/" '
    "xmlns:xmp='http://ns.adobe.com/xap/1.0/' xmlns:lab='http://example.org/lab/'"
)
HISTORY = """
   <!-- Kept by hand. -->
   <darktable:history>
    <rdf:Seq><rdf:li darktable:operation="exposure" darktable:params="gz12"/></rdf:Seq>
   </darktable:history>
   <lab:plot rdf:parseType="Resource"><dc:subject><rdf:Bag><rdf:li>inner</rdf:li></rdf:Bag></dc:subject></lab:plot>
   <lab:note><![CDATA[café & 1]]></lab:note>"""

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")


def write_sidecars(guesses):
    writer = xmp_sidecars.Writer()
    writer.write(guesses)
    writer.report()


def document(body="", attributes=""):
    return (
        '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>\n<x:xmpmeta xmlns:x="adobe:ns:meta/">\n'
        ' <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n'
        f'  <rdf:Description rdf:about="" {NAMESPACES} {attributes}>{body}\n  </rdf:Description>\n'
        ' </rdf:RDF>\n</x:xmpmeta>\n      \n<?xpacket end="w"?>'
    )


def listed(name, *items, kind="Bag"):
    return f"<{name}><rdf:{kind}>{''.join(f'<rdf:li>{it}</rdf:li>' for it in items)}</rdf:{kind}></{name}>"


def flat(*keywords):
    return document(listed("dc:subject", *keywords))


def nested(*paths):
    parts = [part for path in paths for part in path.split("|")]
    return document(listed("dc:subject", *parts) + listed("lr:hierarchicalSubject", *paths))


def packet(text):
    return Packet(text.encode(), "it")


def make(folder, files):
    """Writes files. A photo's value is the XMP inside it."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.lower().endswith((".xmp", ".cr3")):
            (folder / name).write_text(text, encoding="utf-8")
        else:
            Image.new("RGB", (8, 8)).save(folder / name, xmp=text.encode())


def exiftool(*arguments):
    return subprocess.run(["exiftool", "-q", *map(str, arguments)], capture_output=True, check=True).stdout


def tags(folder):
    """Returns ExifTool's tags for each sidecar, with any warning."""
    rows = json.loads(exiftool("-json", "-struct", "-XMP:all", "-Warning", "-Error", "-ext", "xmp", folder))
    return {os.path.basename(row.pop("SourceFile")): row for row in rows}  # noqa: PTH119


def labels(folder, layout="xmp", is_training=True, known=()):
    found = photos.labelled(folder, None, None, is_training, lambda: dict.fromkeys(known, 0), layout)
    return {os.path.basename(it.path): it.label for it in found}  # noqa: PTH119


RICH = document(HISTORY + listed("dc:subject", "pier"), "xmp:Rating=\"4\" lab:site='A&gt;B'")
ENCODED = {
    "plain": RICH.encode(),
    "marked": RICH.encode("utf-8-sig"),
    "windows": RICH.replace("\n", "\r\n").encode(),
    "padded": b"\n<?xml version='1.0'?>" + RICH.encode() + b"\0\0",
    "latin": b'<?xml version="1.0" encoding="ISO-8859-1"?>' + RICH.encode("latin-1"),
    "japanese": b'<?xml version="1.0" encoding="Shift_JIS"?>' + RICH.replace("é", "猫").encode("shift_jis"),
    "16": RICH.encode("utf-16"),
    "16-be": RICH.encode("utf-16-be"),
    "32": RICH.encode("utf-32"),
}


@pytest.mark.parametrize("data", ENCODED.values(), ids=ENCODED)
def test_taking_a_guess_out_again_gives_back_every_byte(data):
    first = with_guesses(Packet(data, "it"), [Guess("Лиса 🦊")])
    assert guessed(Packet(first.data, "it")) == ["Лиса 🦊"]
    assert of_people(first) == [("pier",)]
    second = with_guesses(first, FOX)
    assert guessed(second) == ["fox"]
    assert with_guesses(second, FOX).data == second.data
    assert with_guesses(second, []).data == data
    assert second.data.count(b"\r") in (0, second.data.count(b"\n"))


RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
FORMS = {
    "attribute": document("", "dc:subject='pier' xmp:Rating='4'"),
    "spaced attribute": document("", "lab:site = 'A>B/>' dc:subject = 'pier'"),
    "text": document("<dc:subject>pier</dc:subject>"),
    "prefixes": flat("pier").replace("rdf:", "r:").replace(":rdf", ":r").replace("dc:", "d:").replace(":dc", ":d"),
    "qualified": flat("pier").replace(
        ">pier<", ' rdf:parseType="Resource"><rdf:value>pier</rdf:value><lab:by>A</lab:by><'
    ),
    "later": flat("pier").replace("<rdf:Description", "<rdf:Description rdf:about=''/><rdf:Description"),
    "empty list": document("<dc:subject><rdf:Bag/></dc:subject>"),
    "empty description": f"<rdf:RDF xmlns:rdf='{RDF}'><rdf:Description rdf:about='' /></rdf:RDF>",
    "empty rdf": f"<x:xmpmeta xmlns:x='adobe:ns:meta/'><rdf:RDF xmlns:rdf='{RDF}'/></x:xmpmeta>",
    "empty meta": "<x:xmpmeta xmlns:x='adobe:ns:meta/'/>",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_of_a_list_takes_a_guess(text):
    after = with_guesses(packet(text), FOX)
    assert (guessed(after), of_people(after)) == (["fox"], [("pier",)] * ("pier" in text))
    assert all(it.encode() in after.data for it in ("xmp:Rating='4'", "<lab:by>A</lab:by>") if it in text)


@needs_exiftool
def test_exiftool_reads_the_guesses_beside_all_that_was_there(tmp_path):
    names = ["plain", "marked", "windows", "16"]
    make(tmp_path, {f"{name}.jpg": "" for name in [*names, "new", "attribute", "digikam"]})
    for name in names:
        (tmp_path / f"{name}.jpg.xmp").write_bytes(ENCODED[name])
    digikam = listed("digiKam:TagsList", "Places/pier", kind="Seq") + listed("lr:hierarchicalSubject", "Places|pier")
    make(tmp_path, {"attribute.jpg.xmp": FORMS["attribute"], "digikam.jpg.xmp": document(digikam)})
    before = tags(tmp_path)
    guesses = dict.fromkeys(tmp_path.glob("*.jpg"), FOX) | {tmp_path / "new.jpg": list(map(Guess, AWKWARD))}
    write_sidecars(guesses)
    after = tags(tmp_path)

    assert before["plain.jpg.xmp"].keys() >= {"History", "Rating", "Plot", "Site", "Note"}
    for name in [*names, "attribute"]:
        ours = {"Subject": ["pier", "fox (mucil guess)"], "Guesses": ["fox"]}
        assert after[f"{name}.jpg.xmp"] == before[f"{name}.jpg.xmp"] | ours
    assert after["digikam.jpg.xmp"]["TagsList"] == ["Places/pier", "mucil guesses/fox (mucil guess)"]
    assert after["digikam.jpg.xmp"]["HierarchicalSubject"] == ["Places|pier", "mucil guesses|fox (mucil guess)"]
    new = after["new.jpg.xmp"]
    assert new.keys() == {"Subject", "HierarchicalSubject", "Guesses"}
    assert new["Guesses"] == AWKWARD
    assert [it.split("|") for it in new["HierarchicalSubject"]] == [["mucil guesses", it] for it in new["Subject"]]
    assert "<b> & co (mucil guess)" in new["Subject"]


@pytest.mark.parametrize("name", [*AWKWARD, "bell\a", "x (mucil guess)"])
def test_a_class_name_stays_one_marked_keyword(name):
    written = with_guesses(Packet(xmp.BLANK, "it"), [Guess(name, "uncertain")])
    assert (guessed(written), of_people(written)) == ([name], [])
    assert not set(Guess(name).keyword()) & set("|/\\,;")  # darktable splits at a comma, and digiKam at a slash.


@pytest.mark.parametrize(
    "rewritten",
    [
        flat("fox (mucil guess)"),
        flat("mucil guesses", "fox (mucil guess: uncertain)"),
        flat("mucil guesses|fox (mucil guess)"),
        flat("Mucil Guesses", "fox (Mucil Guess)"),
        nested("Species|fox (mucil guess)", "darktable|format|jpg"),
        document(listed("digiKam:TagsList", "mucil guesses/fox (mucil guess)", "_Digikam_Internal_Tags_/Pick Label")),
    ],
)
def test_a_guess_is_still_a_guess_after_a_photo_manager_has_rewritten_it(rewritten):
    assert (guessed(packet(rewritten)), of_people(packet(rewritten))) == (["fox"], [])
    assert guessed(with_guesses(packet(rewritten), [Guess("deer")])) == ["deer"]


@pytest.mark.parametrize(
    "confirmed",
    [flat("Fox", "fox (mucil guess)"), nested("mucil guesses|Fox"), flat("mucil guesses|Fox"), nested("Species|Fox")],
)
def test_a_confirmed_guess_stays_the_persons(confirmed):
    same = with_guesses(packet(confirmed), FOX)
    other = with_guesses(same, [Guess("deer")])
    assert (guessed(same), guessed(other)) == ([], ["deer"])
    assert [it[-1] for it in of_people(same)] == [it[-1] for it in of_people(other)] == ["Fox"]


def test_a_guess_starts_no_field_that_would_hide_a_persons_keywords():
    assert b"hierarchicalSubject" not in with_guesses(packet(flat("pier")), FOX).data
    ours = with_guesses(Packet(xmp.BLANK, "it"), FOX)
    assert b"hierarchicalSubject" in ours.data
    added = ours.changed(xmp_keywords._FLAT, [], ["pier"])
    assert b"hierarchicalSubject" not in with_guesses(added, FOX).data


@pytest.mark.parametrize(
    ("there", "written"),
    [
        ("a.jpg", "a.jpg.xmp"),
        ("a.jpg a.xmp", "a.xmp"),
        ("a.JPG a.JPG.XMP a.XMP", "a.JPG.XMP a.XMP"),
        ("a.jpg a.png a.xmp", "a.jpg.xmp a.png.xmp"),
        ("a.jpg a.jpg.png", "a.jpg.xmp a.jpg.png.xmp"),
        ("a.jpg a.CR3", "a.jpg.xmp a.xmp"),
        ("a.jpg a.CR3 a.xmp", "a.xmp"),
        ("a.jpg a.png a.CR3", "a.jpg.xmp a.png.xmp"),
    ],
)
def test_which_sidecars_are_written(tmp_path, log, there, written):
    make(tmp_path, {name: flat("pier") * name.lower().endswith("xmp") for name in there.split()})
    before = {it: it.read_bytes() for it in tmp_path.iterdir()}
    for label in ("deer", "fox"):
        write_sidecars({it: [Guess(label)] for it in before if it.suffix.lower() in (".jpg", ".png")})
    changed = [it for it in tmp_path.iterdir() if it.read_bytes() != before.get(it)]
    assert {it.name: guessed(Packet(it.read_bytes(), it)) for it in changed} == {it: ["fox"] for it in written.split()}
    assert ("could belong to several photos" in log.text) == (there == "a.jpg a.png a.xmp")


def test_permissions_and_links_are_kept_and_an_unchanged_sidecar_is_not_touched(tmp_path):
    make(tmp_path, {"a.jpg": "", "elsewhere/real.xmp": RICH})
    real = tmp_path / "elsewhere/real.xmp"
    (tmp_path / "a.jpg.xmp").symlink_to(real)
    real.chmod(0o640)
    os.utime(real, (0, 0))
    write_sidecars({tmp_path / "a.jpg": FOX})
    after = real.stat()
    assert (tmp_path / "a.jpg.xmp").is_symlink()
    assert (stat.S_IMODE(after.st_mode), b"fox" in real.read_bytes()) == (0o640, True)
    assert after.st_mtime > 0  # Photo managers notice a change by this.
    write_sidecars({tmp_path / "a.jpg": FOX})
    assert real.stat().st_ino == after.st_ino


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (RICH.encode()[:-80], "no element found|unclosed token"),
        (b"", "no element found"),
        (b"<html/>", "other XML"),
        (b"\xff\xd8\xff\xe0", "can't decode"),
        (b"<?xml version='1.0' encoding='klingon'?><a/>", "unknown encoding"),
        (b"<!DOCTYPE x [<!ENTITY a 'b'>]>" + RICH.encode(), "DOCTYPE"),
    ],
)
def test_a_sidecar_that_cannot_be_parsed_changes_nothing(tmp_path, data, cause):
    make(tmp_path, {"a.jpg": "", "b.jpg": "", "b.jpg.xmp": RICH, "c.jpg": ""})
    (tmp_path / "c.jpg.xmp").write_bytes(data)
    before = snapshot(tmp_path)
    given = dict.fromkeys(sorted(tmp_path.glob("*.jpg")), FOX)
    for call in (
        lambda: xmp_sidecars.Writer().check(list(map(str, given))),
        lambda: write_sidecars(given),
        lambda: labels(tmp_path),
    ):
        with pytest.raises(InputError, match=rf"c\.jpg\.xmp cannot be parsed as XMP: .*({cause})"):
            call()
    assert snapshot(tmp_path) == before


def test_a_full_disk_or_a_read_only_sidecar_changes_nothing(tmp_path, monkeypatch):
    make(tmp_path, {"a.jpg": "", "b.jpg": "", "b.jpg.xmp": RICH})
    before = snapshot(tmp_path)
    given = dict.fromkeys(sorted(tmp_path.glob("*.jpg")), FOX)
    write = xmp_sidecars._write_like

    def until_full(old, new, data):
        write(old, new, data[:9] if old.exists() else data)
        if old.exists():
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(xmp_sidecars, "_write_like", until_full)
    with pytest.raises(ResourceError, match="No space left"):
        write_sidecars(given)
    monkeypatch.setattr(os, "access", lambda path, _: path.suffix != ".xmp")  # Root may write anything.
    with pytest.raises(ResourceError, match=r"b\.jpg\.xmp is read-only"):
        xmp_sidecars.Writer().check(list(map(str, given)))
    assert snapshot(tmp_path) == before


def test_a_new_sidecar_does_not_hide_what_is_in_the_photo(tmp_path):
    make(tmp_path, {"a.jpg": RICH})
    sidecar = tmp_path / "a.jpg.xmp"
    write_sidecars({tmp_path / "a.jpg": FOX})
    assert 'xmp:Rating="4"' in sidecar.read_text("utf-8")
    assert "darktable:history" not in sidecar.read_text("utf-8")
    assert of_people(Packet(sidecar.read_bytes(), "it")) == [("pier",)]
    make(tmp_path, {"a.jpg": flat("gull")})  # Lightroom writes into a JPEG.
    assert labels(tmp_path) == {"a.jpg": "gull"}
    sidecar.write_bytes(sidecar.read_bytes().replace(b"pier", b"tern", 1))
    assert labels(tmp_path) == {"a.jpg": "tern"}


@needs_exiftool
def test_keywords_that_exiftool_has_set_are_labels_and_guesses_are_not(tmp_path, log):
    inside = [f"in.{suffix}" for suffix in ("jpg", "png", "tif", "webp")]
    make(tmp_path, dict.fromkeys([*inside, "confirmed.jpg", "flattened.jpg", "guessed.jpg"], ""))
    write_sidecars(dict.fromkeys(tmp_path.glob("*.jpg"), FOX))
    exiftool(
        *("-XMP:Subject=gull, grey", *(tmp_path / it for it in inside), "-execute"),
        *("-XMP:Subject+=fox", tmp_path / "confirmed.jpg.xmp", "-execute"),
        *("-XMP-lr:all=", "-XMP-mucil:all=", "-XMP:Subject+=mucil guesses", tmp_path / "flattened.jpg.xmp"),
        *("-common_args", "-q", "-overwrite_original"),
    )
    assert b"hierarchicalSubject" not in (tmp_path / "flattened.jpg.xmp").read_bytes()
    expected = dict.fromkeys(inside, "gull, grey") | {"confirmed.jpg": "fox"}
    assert labels(tmp_path) == labels(tmp_path, layout=None, is_training=False) == expected
    assert "Leaving out 2 images with only a model's guess" in log.text


@pytest.mark.parametrize(
    ("sidecars", "known", "expected"),
    [
        ([nested("Species|Canids|fox", "Places|pier"), nested("Places|pier"), flat("Fox")], [], ["fox", None, "fox"]),
        ([flat("2024", "fox"), flat("2024", "deer")], [], ["fox", "deer"]),
        ([flat("pier", "Red fox"), flat("deer")], ["red_fox"], ["red_fox", "deer"]),
        ([flat("pier", "fox", "fox (mucil guess)"), flat("deer")], [], ["fox", "deer"]),
        ([flat("Survey", "fox"), flat("Survey", "fox (mucil guess)"), flat("hare")], [], ["fox", None, "hare"]),
        ([nested("mucil guesses|a\uff0fb"), flat("c|d")], [], ["a/b", "c|d"]),
    ],
)
def test_which_keywords_are_classes(tmp_path, sidecars, known, expected):
    for number, text in enumerate(sidecars):
        make(tmp_path, {f"{number}.jpg": "", f"{number}.jpg.xmp": text})
    assert labels(tmp_path, known=known) == {f"{at}.jpg": it for at, it in enumerate(expected) if it}


def test_class_folders_are_read_as_before_whatever_their_sidecars_hold(tmp_path):
    make(tmp_path, {"train/gull/a.jpg": flat("auk"), "train/tern/b.jpg": "", "train/tern/b.CR3": ""})
    make(tmp_path, {"train/tern/b.CR3.xmp": flat("skua"), "test/gull/c.jpg": "", "test/gull/c.xmp": flat("auk")})
    assert labels(tmp_path) == {"a.jpg": "auk", "b.jpg": "skua"}
    assert labels(tmp_path, is_training=False) == {"c.jpg": "auk"}
    make(tmp_path, {"train/gull/a.jpg.xmp": "broken"})
    assert labels(tmp_path, layout=None) == {"a.jpg": "gull", "b.jpg": "tern"}


def test_a_folder_without_peoples_keywords_is_refused(tmp_path):
    make(tmp_path, {"a.jpg": ""})
    with pytest.raises(InputError, match=r"No image in .* has a keyword"):
        labels(tmp_path)
    write_sidecars({tmp_path / "a.jpg": FOX})
    with pytest.raises(InputError, match="1 image with only a model's guess"):
        labels(tmp_path)


def test_several_keywords_need_a_multi_label_model(tmp_path):
    sidecars = [flat("2024", "rust", "miner"), flat("2024", "rust", "scab (mucil guess)"), flat("2024", "No class")]
    for number, text in enumerate([*sidecars, flat("no class (mucil guess)")]):
        make(tmp_path, {f"{number}.jpg": "", f"{number}.jpg.xmp": text})
    with pytest.raises(InputError, match=r"0\.jpg has several keywords: 'rust', 'miner'\. Put .*multi_label"):
        labels(tmp_path)
    found = photos.labelled(tmp_path, None, None, True, lambda: {"rust": 0}, "xmp", is_multi_label=True)
    assert [list(it.classes) for it in found] == [["rust", "miner"], ["rust"], []]
