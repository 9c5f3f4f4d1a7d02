"""Several dumps in one command, and which folders are separate runs."""

import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import dumpline
from dumpline import BadArgument, DumpNotFound
from dumpline.blobs.folder import FolderBlobs
from dumpline.blobs.urls import open_source
from dumpline.formats.plain.scan import PlainDump
from dumpline.formats.sweeps import find_dumps
from tests.cluster import Cluster
from tests.light import LightRank
from tests.shell import EXAMPLE, ROOT, strict_json
from tests.sweeps.dumps import command, write, write_job


def found_in(root):
    found = find_dumps(open_source(str(root)), str(root))
    assert not [dump for _, dump in found if isinstance(dump, Exception)]
    return [path[len(str(root)) + 1 :] for path, _ in found]


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        ("a/step_0/x.npy a/step_1/x.npy b/step_0/x.npy", "a b"),
        ("a/rank_0/x.npy b/rank_0/y.npy", "a b"),
        ("a/rank_0/7/x.npy b/rank_0/7/x.npy", "a b"),
        ("a/step_3.npz b/step_3.npz", "a b"),
        ("1/step_0/x.npy 2/step_0/x.npy", "1 2"),
        ("a/out/step_0/x.npy b/step_0/x.npy c/step_9/x.npy data/x.npy", "a b c"),
        ("a/s0/step_0/x.npy a/s1/step_0/x.npy b/s0/step_0/x.npy", "a/s0 a/s1 b"),
        ("all/a/step_0/x.npy all/b/step_0/x.npy", "all/a all/b"),
        ("rank_8/rank_0/x.npy rank_16/rank_0/x.npy", "rank_16 rank_8"),
        ("a/h0/rank_0/x.npy a/h1/rank_1/x.npy b/h0/rank_0/x.npy", "a b"),
        ("h0/rank_0/step_0/x.npy h1/rank_1/step_0/x.npy", ""),
        ("rank_0/step_0/x.npy rank_1/step_0/x.npy", ""),
        ("step_0/rank_0/x.npy step_1/rank_0/x.npy", ""),
        ("0/rank_0/x.npy 1/rank_0/x.npy", ""),
        ("epoch_0/step_0/x.npy epoch_1/step_0/x.npy", ""),
        ("early/step_0/x.npy late/step_1/x.npy", ""),
        ("weights/step_0/x.npy grads/step_0/x.npy", ""),
        ("step_0/encoder/rank_0/x.npy step_0/decoder/rank_0/x.npy", ""),
        ("layers/0/x.npy heads/0/x.npy", ""),
        ("a/x.npy b/x.npy", ""),
    ],
)
def test_siblings_that_repeat_their_ranks_and_steps_are_separate_runs(tmp_path, files, runs):
    root = write(tmp_path / "sweep", *files.split())
    assert found_in(root) == (runs.split() or [""])


def test_dumps_of_any_formats_are_separate_runs_but_a_jobs_checkpoints_are_not(tmp_path, corpus):
    root = tmp_path / "sweep"
    LightRank(root / "recorded/dump", 0, 1).train(range(3)).close()
    (root / "recorded/out/checkpoint-2").mkdir(parents=True)
    save_file({"w": np.ones(2)}, root / "recorded/out/checkpoint-2/model.safetensors")
    assert found_in(root) == [""]
    write_job(root / "plain")
    assert found_in(root) == ["plain", "recorded"]
    shutil.copytree(EXAMPLE, root / "compiled")
    shutil.copytree(corpus / "msprobe/nan-statistics-L0", root / "probed")
    (root / "compiled/loop").symlink_to(root)
    assert found_in(root) == ["compiled", "plain", "probed", "recorded"]


def test_a_copy_of_one_rank_does_not_make_each_rank_a_run(tmp_path):
    for rank in range(2):
        LightRank(tmp_path / "job", rank, 2).train(range(3)).close()
    shutil.copytree(tmp_path / "job/rank_0", tmp_path / "job/copy")
    assert "more than one recording" in command("analyze", tmp_path / "job", status=2).stderr


def test_a_bad_dump_stops_no_other_and_the_worst_status_is_the_exit_code(tmp_path):
    good, bad, cut = (
        write_job(tmp_path / name, fails_at=at) for name, at in (("good", None), ("bad", 1), ("cut", None))
    )
    (cut / "rank_0/step_2/out.npy").write_bytes(b"\x93NUMPY")
    gone = tmp_path / "gone"
    done = command("analyze", gone, good, cut, bad, good, "--json", status=1)
    items = strict_json(done.stdout)
    assert [(item["run"], item["status"], item["path"]) for item in items] == [
        (None, "incomplete", str(gone)),
        ("good", "healthy", str(good)),
        ("cut", "incomplete", str(cut)),
        ("bad", "fault", str(bad)),
    ]
    assert [item["error"] for item in items] == [f"{gone} doesn't exist", None, None, None]
    assert f"{gone} doesn't exist" in done.stderr
    alone = strict_json(command("analyze", bad, "--json", status=1).stdout)
    assert items[3] == alone | {"path": str(bad), "error": None}
    command("analyze", good, cut, gone, status=2)
    command("analyze", good, cut, status=3)
    assert len(strict_json(command("analyze", good, good, "--json").stdout)) == 1
    table = command("analyze", good, bad, status=1).stdout
    assert re.search(r"^good +healthy +3 +- +-\nbad +fault +3 +0 +1 .*NaN", table, re.MULTILINE)


def test_in_a_folder_a_dump_that_is_refused_or_empty_is_listed_and_other_folders_are_not(tmp_path, caplog):
    for name in "abc":
        LightRank(tmp_path / "sweep" / name, 0, 1).train(range(3)).close()
    status = tmp_path / "sweep/a/rank_0/recording.json"
    status.write_text(status.read_text().replace('"version":2', '"version":99'))
    for folder in ("d/rank_0", "logs/rank_0"):
        (tmp_path / "sweep" / folder).mkdir(parents=True)
    (tmp_path / "sweep/logs/rank_0/out.log").touch()
    newer, *good, empty = dumpline.analyze_all(tmp_path / "sweep", concurrency=1)
    assert [(one.run.name, one.run.verdict.status) for one in good] == [("b", "healthy"), ("c", "healthy")]
    assert "format version 99" in str(newer.error) and "sweep/d holds no" in str(empty.error)
    assert caplog.messages == [f"These folders hold no dump, and were passed over:\n  {tmp_path}/sweep/logs"]


def test_a_dump_that_fails_while_it_is_sent_stops_no_other(tmp_path, monkeypatch):
    scan = PlainDump.scan
    monkeypatch.setattr(PlainDump, "scan", lambda dump: 1 / 0 if dump._root.endswith("/a") else scan(dump))
    first, second = dumpline.analyze_all([write_job(tmp_path / "a"), write_job(tmp_path / "b")], concurrency=1)
    assert (type(first.error), first.run, second.run.verdict.status) == (ZeroDivisionError, None, "healthy")


def test_a_folder_gives_the_same_runs_each_time_with_names_that_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("dumpline.api.analysis.MAX_UNDER_WAY", 2)
    names = ["a/seed-0", "a/seed-1", "b/seed-0", "b/seed-1", "c"]
    for at, name in enumerate(names):
        write_job(tmp_path / "sweep" / name, steps=at + 1)
    dumpline.analyze(tmp_path / "sweep/b/seed-1", concurrency=1)
    for _ in range(2):
        runs = [analysis.run for analysis in dumpline.analyze_all(tmp_path / "sweep", concurrency=1)]
        assert [run.name for run in runs] == ["a-seed-0", "a-seed-1", "b-seed-0", "seed-1", "c"]
        assert [run.verdict.tensors for run in runs] == [3, 6, 9, 12, 15]
    with pytest.raises(DumpNotFound, match=r"(?s)holds 3 dumps.*sweep/a\n"):
        dumpline.analyze(tmp_path / "sweep")
    with pytest.raises(BadArgument, match="5 dumps"):
        dumpline.analyze_all(tmp_path / "sweep", run="one")


def test_the_manuals_query_reads_no_tensor_row(tmp_path, monkeypatch):
    for rate, fails_at in ((0.125, None), (0.25, 2), (0.5, 1)):
        dumpline.analyze(write_job(tmp_path / f"lr-{rate}", rate, fails_at), tags={"lr": rate}, concurrency=1)
    for key in FolderBlobs(str(tmp_path / "store")).keys("data/"):
        if re.search("/(segments|tiles|agreements|artifacts)/", key):
            (tmp_path / "store" / key).unlink()
    with pytest.raises(dumpline.StoreError, match="segments"):
        dumpline.sql("SELECT max(l2) FROM tensors")
    diverged, untagged, ranked = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)
    assert strict_json(command("sql", diverged, "--json").stdout) == [
        {"run": "lr-0.25", "step": 2, "kind": "non_finite", "lr": "0.25"},
        {"run": "lr-0.5", "step": 1, "kind": "non_finite", "lr": "0.5"},
    ]
    assert dumpline.sql(untagged).select(["step", "lr"]).to_pydict() == {"step": [2, 1], "lr": [0.75, 1.0]}
    assert dumpline.sql(ranked).to_pylist()[0] == {"run": "lr-0.125", "lr": 0.125, "loss": 1 / 3}


def test_the_workers_analyze_a_sweep_and_take_the_tags_of_a_push(tmp_path, redis_url, s3_server, s3_url):
    for name, fails_at in (("a", None), ("b", 2), ("c", None)):
        write_job(tmp_path / "sweep" / name, fails_at=fails_at)
    with Cluster(tmp_path, broker=redis_url, store=s3_url, env=s3_server.env) as cluster:
        cluster.start_worker()
        done = cluster.dumpline("analyze", tmp_path / "sweep", tmp_path / "gone", "--tag", "by=me", "--json", status=1)
        assert [(item["run"], item["status"]) for item in strict_json(done.stdout)] == [
            ("a", "healthy"),
            ("b", "fault"),
            ("c", "healthy"),
            (None, "incomplete"),
        ]
        cluster.dumpline("push", write_job(tmp_path / "d"), "--run", "d", "--tag", "by=you")
        cluster.wait_until_idle()
    query = "SELECT tags['by'] AS who, sum(loss) AS loss FROM runs JOIN steps USING (run) WHERE step = 1 GROUP BY ALL"
    rows = dumpline.sql(f"{query} ORDER BY who", store=s3_url).to_pylist()
    assert rows == [{"who": "me", "loss": 1.5}, {"who": "you", "loss": 0.5}]
