"""Reading a map of names, and applying it."""

import pytest

from dumpline.comparison.ports.name_map import load_map
from dumpline.errors import BadArgument

TEXT = "# model: port\nencoder.layers.*.fc: blocks.*.dense\nencoder: body\n0.10: 1.10\n"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b'{\n\t"encoder.layers.*.fc": "blocks.*.dense",\n\t"encoder": "body",\n\t"0.10": "1.10"\n}',
    ],
)
def test_the_longest_entry_renames_a_module_and_all_in_it(tmp_path, data):
    (tmp_path / "map").write_bytes(data)
    names = load_map(tmp_path / "map")
    assert names.translate("encoder.layers.11.fc.weight") == "blocks.11.dense.weight"
    assert names.translate("encoder.layers.11.fc2.weight") == "body.layers.11.fc2.weight"
    assert names.translate("0.10.bias") == "1.10.bias"
    assert names.translate("encoder2.weight") is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "map.yaml: the map has no pairs of names"),
        (b"fc -> dense\n", "map.yaml: the map has no pairs of names"),
        (b"a: b\nfc:\n", "map.yaml:2: 'fc' and '' are not two names"),
        (b"a: b\nfc: [x, y]\n", "map.yaml:2: the map has something other than a name"),
        (b"a: b\n\na: c\n", "map.yaml:3: a is mapped twice"),
        (b"a: b\n*.fc: x\n", "map.yaml:2: the map is not YAML or JSON"),
        (b"a: b.*\n", "map.yaml:1: b.* has more stars than a"),
        (b"caf\xe9: b\n", "map.yaml: the map is not UTF-8 text"),
    ],
)
def test_a_mistake_is_told_with_the_file_and_line(tmp_path, data, words):
    (tmp_path / "map.yaml").write_bytes(data)
    with pytest.raises(BadArgument) as raised:
        load_map(tmp_path / "map.yaml")
    assert str(raised.value).startswith(f"{tmp_path}/{words}")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadArgument, match=r"Cannot read the map .*gone\.yaml: No such file"):
        load_map(tmp_path / "gone.yaml")
