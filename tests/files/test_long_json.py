import io
import json

import pytest

from mucil_jax.files import long_json

_TEXT = ' {"a": -12.5e-3, "images" : [ {"file": "é\\"]", "n": [1, 2]}, 1234.5e+2 , null,[]],\n"b": [], "c": 100 } '


def loaded(data):
    return json.loads(json.dumps(long_json.load(io.BytesIO(data), "images"), default=list))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32-be"])
def test_it_reads_what_json_does_wherever_its_parts_end(monkeypatch, encoding):
    for size in range(1, 40):
        monkeypatch.setattr(long_json, "_BYTES_AT_ONCE", size)
        for text in (_TEXT, "[]", "{}", "123456.75", "[1, 22, 333]", '{"images": 5}'):
            assert loaded(text.encode(encoding)) == json.loads(text)


def test_it_refuses_what_json_does_in_the_same_words(monkeypatch):
    monkeypatch.setattr(long_json, "_BYTES_AT_ONCE", 3)
    cut = [_TEXT[:end] for end in range(len(_TEXT) - 1)]
    for text in (*cut, "[1,]", "[1 2]", "{1: 2}", '{"a" 1}', '{"a": 1,}', "[] []", "[1.]"):
        with pytest.raises(json.JSONDecodeError) as wanted:
            json.loads(text)
        with pytest.raises(json.JSONDecodeError) as found:
            loaded(text.encode())
        assert str(found.value) == str(wanted.value)
