import csv
import io
import json
import math
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dumpline
from dumpline import BadArgument, StoreError
from dumpline.api.stores import open_store
from dumpline.query.json_text import json_lines
from tests import shell
from tests.batch.test_sql import ORDER, rows_of
from tests.limits import shrink_index, without_batches
from tests.shell import EXAMPLE, strict_json
from tests.stages.world import World
from tests.tiles.job import write_job, write_step


def exported(run, format, **options):
    run.export(file := io.BytesIO(), format=format, **options)
    return file.getvalue()


def test_each_format_holds_each_table(url, tmp_path):
    run = dumpline.analyze(EXAMPLE, store=url, watchpoints="recommended", concurrency=1)
    for table in ("tensors", "hits", "findings", "nodes"):
        count = run.export(tmp_path / "out.PARQUET", table=table)
        rows = pq.read_table(tmp_path / "out.PARQUET").to_pylist()
        assert len(rows) == count > 0
        order = {"tensors": ORDER, "hits": f"{ORDER}, watchpoint"}.get(table, "")
        assert rows == dumpline.sql(f"FROM {table} {order}", store=url).to_pylist()
        assert list(map(strict_json, exported(run, "jsonl", table=table).splitlines())) == rows
        lines = csv.DictReader(io.StringIO(exported(run, "csv", table=table).decode(), newline=""))
        for line, row in zip(lines, rows, strict=True):
            read = {k: v if isinstance(row[k], str) else json.loads(v or "null") for k, v in line.items()}
            assert read == row


def test_a_name_is_no_formula_in_a_csv_and_unchanged_elsewhere(tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(A1)", "\tx", "\r=x", " =x", "\uff1dx"]
    harmless = ['a,"=b"\nc', "x=1"]
    np.savez(tmp_path / "step_0.npz", **{name: np.float32([-1]) for name in names + harmless})
    run = dumpline.analyze(tmp_path / "step_0.npz", run="=run", store=tmp_path / "store", concurrency=1)
    rows = list(csv.DictReader(io.StringIO(exported(run, "csv").decode(), newline="")))
    assert {row["node"] for row in rows} == {*(f"'{name}" for name in names), *harmless}
    assert {(row["run"], row["min"]) for row in rows} == {("'=run", "-1")}
    assert {json.loads(line)["node"] for line in exported(run, "jsonl").splitlines()} == {*names, *harmless}
    assert exported(run, "csv", table="hits").count(b"\n") == 1
    assert exported(run, "jsonl", table="nodes") == b""
    assert pq.read_table(io.BytesIO(exported(run, "parquet", table="findings"))).num_rows == 0


_PAIR = st.fixed_dictionaries({"x": st.none() | st.floats(), 'a"b': st.none() | st.text()})


@settings(max_examples=40)
@given(st.lists(st.none() | st.lists(st.none() | _PAIR, max_size=3), min_size=2, max_size=5))
def test_json_text_reads_back_as_the_values(values):
    kind = pa.list_(pa.struct([("x", pa.float64()), ('a"b', pa.string())]))
    lines = json_lines(pa.record_batch({"v": pa.array(values, kind)}).slice(1)).to_pybytes().splitlines()

    def spelt(pair):
        return (
            pair if not pair or pair["x"] is None or math.isfinite(pair["x"]) else pair | {"x": json.dumps(pair["x"])}
        )

    assert repr([strict_json(line)["v"] for line in lines]) == repr(
        [each and [pair and {key: spelt(pair)[key] for key in ("x", 'a"b')} for pair in each] for each in values[1:]]
    )


def test_a_failed_export_leaves_the_old_file_and_no_stream_that_passes_for_whole(tmp_path, monkeypatch):
    without_batches(monkeypatch)
    run = dumpline.analyze(write_job(tmp_path / "job", 1, range(3)), store=tmp_path / "store", concurrency=1)
    blobs, target = open_store(tmp_path / "store").blobs, tmp_path / "out" / "rows.parquet"
    key = next(each for each in blobs.keys("data/") if "/segments/2/" in each)
    blobs.delete([key])
    target.parent.mkdir()
    target.write_text("old")
    monkeypatch.setattr("dumpline.query.export.GROUP_ROWS", 1)
    for file in (target, stream := io.BytesIO()):
        with pytest.raises(StoreError, match=key):
            run.export(file, format="parquet")
    assert (os.listdir(target.parent), target.read_text()) == ([target.name], "old")
    assert len(stream.getvalue()) > 1_000
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(stream)
    for file, table in ((tmp_path / "a.xlsx", "hits"), (tmp_path / "a.csv", "hit"), (tmp_path / "no/a.csv", "hits")):
        with pytest.raises(BadArgument, match=r"Choose from|folder that exists"):
            run.export(file, table=table)


@pytest.mark.parametrize("replaced", [False, True])
def test_an_export_outlasts_the_revision_that_it_began_with(tmp_path, monkeypatch, replaced):
    shrink_index(monkeypatch, 2)
    without_batches(monkeypatch)
    monkeypatch.setattr("dumpline.query.export.TEXT_ROWS", 1)
    monkeypatch.setattr("dumpline.query.export.in_parallel", map)
    dump = write_job(tmp_path / "job", 1, range(5))
    world = World(dump).settle()
    before = rows_of(world.run())

    class Slow(io.BytesIO):
        def writelines(self, lines):
            if not self.tell():
                for step in (0, 3, 5) if replaced else (5,):
                    write_step(dump, 0, step)  # the same values, whose new segments replace the old
                world.settle()
            super().writelines(lines)

    world.run().export(file := Slow(), format="jsonl")
    expected = rows_of(world.run()) if replaced else before
    assert list(map(json.loads, file.getvalue().splitlines())) == expected


def test_the_command_writes_to_a_pipe_or_a_file(tmp_path):
    dumpline.analyze(EXAMPLE, store=tmp_path / ".dumpline", concurrency=1)
    assert len(list(csv.DictReader(shell.dumpline("export", "sensors", cwd=tmp_path).stdout.splitlines()))) == 112
    done = shell.dumpline("export", "sensors", "--table", "findings", "-o", "f.jsonl", "--json", cwd=tmp_path)
    assert strict_json(done.stdout) == {"run": "sensors", "file": "f.jsonl", "rows": 1}
    assert strict_json((tmp_path / "f.jsonl").read_text())["kind"] == "non_finite"
