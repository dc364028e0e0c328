import pytest

from mucil_jax.errors import InputError
from mucil_jax.files.text_files import read_text

WESTERN = "class;concept\r\nlake;4 °C\r\nmoss;10 µm\r\nsky;pale\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["", "gull,grey\n", "gull,✓\ntern,\n", WESTERN])
def test_unicode_is_read_without_a_notice(tmp_path, log, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text
    assert not log.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", WESTERN),
        ("cp1252", "Möwe;weiße Brust\n"),
        pytest.param("cp1252", "pear,green skin\n" * 30_000 + "crème,très doux\n", id="a late accent"),
        ("cp1251", "чайка;красный клюв;длинный хвост\n"),
        ("cp1253", "γλάρος;κόκκινο ράμφος;μακριά ουρά\n"),
        ("cp932", "カモメ,赤いくちばし,長い尾\n"),
        ("gb18030", "海鸥,红色的喙,长尾巴,白色的胸部羽毛\n"),
        ("big5hkscs", "海鷗,紅色的喙,長尾巴,白色的胸部羽毛\n"),
        ("euc_kr", "갈매기,붉은 부리,긴 꼬리\n"),
    ],
)
def test_a_code_page_is_read_and_named(tmp_path, log, encoding, text):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text
    assert f"reading it as {encoding}" in log.text


@pytest.mark.parametrize(
    "data",
    [b"gull,grey\n\x01\x02\xff\n", "gull,grey\nMöwe,weiß".encode()[:-1], "gull,grey\ntern".encode("utf-16")[:-1]],
    ids=["binary", "UTF-8 cut short", "UTF-16 cut short"],
)
def test_bytes_that_are_no_text_are_refused_by_line(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.csv, line 2, there are bytes that are not"):
        read_text(tmp_path / "a.csv")
