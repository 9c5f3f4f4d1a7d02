import itertools
import json

import numpy as np
import pytest

import dumpline
from dumpline import BadArgument
from dumpline.model.tags import MAX_KEPT, Tag, merged_tags
from tests.server.rig import served
from tests.shell import strict_json
from tests.sweeps.dumps import command, write_job


def record(path, **options):
    with dumpline.Recorder(path=path, **options) as recorder:
        recorder.log("out", np.ones(2))
    return path


def test_text_stays_text_in_every_face(tmp_path):
    tags = {"lr": "1e-3", "seed": "007", "flag": "true", "none": "", "a b'\"": 'x=y, <b>ü</b> $(id) {"a": 1}'}
    command("analyze", write_job(tmp_path / "job"), *(f"--tag={key}={value}" for key, value in tags.items()))
    assert dumpline.open_run("job").tags == dumpline.runs()[0].tags == tags
    assert strict_json(command("runs", "--json").stdout)[0]["tags"] == tags
    query = "SELECT tags, tags ->> 'seed' AS seed, tags['other'] AS other FROM runs WHERE tags['lr'] = '1e-3'"
    assert strict_json(command("sql", query, "--json").stdout) == [{"tags": tags, "seed": "007", "other": None}]
    with served(tmp_path / "store") as client:
        assert client.ask("/runs/job")["tags"] == client.all("/runs")[0]["tags"] == tags


def test_a_command_overrules_a_recording_and_a_later_start_an_earlier(tmp_path):
    path = record(tmp_path / "job", tags={"a": 1, "b": 0.5, "c": "first", "ranks": "many"})
    tags = dumpline.analyze(path, tags={"a": "mine"}).tags
    assert tags.items() >= {"a": "mine", "b": "0.5", "ranks": "many", "dumpline": dumpline.__version__}.items()
    record(path, first_step=1, tags={"a": 2, "c": "second"})
    tags = dumpline.analyze(path).tags
    assert [tags[key] for key in ("a", "b", "c", "ranks")] == ["mine", "0.5", "second", "1"]
    [manifest] = (tmp_path / "store").glob("data/*/manifest.json")
    before = manifest.read_bytes()
    dumpline.analyze(path, tags={"a": "mine"})
    assert manifest.read_bytes() == before
    assert dumpline.analyze(path, tags={"a": "new"}).tags["a"] == "new"
    assert dumpline.analyze(path, replace=True).tags["a"] == "2"


def test_a_watcher_sends_its_own_tags_and_the_recordings(tmp_path):
    path = record(tmp_path / "job", tags={"a": 1})
    dumpline.watch(path, run="job", until=lambda: True, tags={"b": 2})
    assert dumpline.open_run("job").tags.items() >= {"a": "1", "b": "2"}.items()


def test_an_edited_recording_keeps_the_tags_that_fit(tmp_path):
    status = record(tmp_path / "job") / "rank_0/recording.json"
    status.write_text(json.dumps(json.loads(status.read_text()) | {"tags": {"a": "\x1b[2J", "b": "x" * 501, "c": "1"}}))
    run = dumpline.analyze(tmp_path / "job")
    assert (run.tags, run.verdict.status) == ({"c": "1"}, "healthy")


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (["a=1"], "must be a dict"),
        ({"": 1}, "cannot be a tag's key"),
        ({"a=b": 1}, "cannot be a tag's key"),
        ({"k" * 65: 1}, "cannot be a tag's key"),
        ({"a": [1]}, "not a list"),
        ({"a": "x" * 501}, "501 characters"),
        ({"a": "x\ny"}, "control character"),
        ({"a": "\udcff"}, "not UTF-8"),
        ({str(at): 1 for at in range(65)}, "65 tags"),
        ({str(at): "ü" * 500 for at in range(8)}, "the limit is 8,000"),
    ],
)
def test_a_bad_tag_is_refused_before_anything_is_written(tmp_path, tags, cause):
    for call in (lambda: dumpline.analyze(tmp_path, tags=tags), lambda: dumpline.Recorder(path=tmp_path, tags=tags)):
        with pytest.raises(BadArgument, match=cause):
            call()
    assert not list(tmp_path.iterdir())


def test_a_flag_needs_a_value(tmp_path):
    assert "Write KEY=VALUE" in command("analyze", tmp_path, "--tag", "lr", status=2).stderr


def test_the_order_of_arrival_changes_nothing_even_beyond_the_limit():
    sets = [{f"k{at}": Tag(turn == 0, turn, str(turn)) for at in range(50 * turn, 50 * turn + 60)} for turn in range(3)]
    results = [merged_tags(merged_tags(first, second), third) for first, second, third in itertools.permutations(sets)]
    assert all(result == results[0] for result in results) and len(results[0]) == MAX_KEPT
    assert results[0].items() >= (sets[0] | sets[2]).items()
