"""Flight recorder dumps, shaped as NCCL's are. tests/frameworks/test_flight_recorder.py has real ones, from gloo."""

import json
import os
import pickle
import random

import numpy as np
import pytest

from dumpline.blobs.source import LocalSource
from dumpline.diagnosis.rules.hang import Hang
from dumpline.errors import BadFile, DumpNotFound
from dumpline.formats.discovery import find_dump
from dumpline.formats.flight import pickles
from dumpline.formats.flight.documents import MAX_BYTES
from tests import shell
from tests.formats.flight_dumps import SECOND, Flight, hung, write

HUNG = (
    "Hang: ranks 0-1, 3 have waited in all_gather 16 at train.py:8. "
    "Rank 2 never entered it, and was last in all_reduce 15 at train.py:12"
)
NO_TENSORS = "holds no tensors that could be read, only flight recorder dumps, which can show a hang and nothing else"


def scanned(path):
    return list(find_dump(LocalSource(), str(path)).scan())


def hang_in(path, flights=(), **options):
    write(path, flights, **options)
    found = Hang.judge({rank.rank: rank.halt for rank in scanned(path)})
    return found[0].finding if found else None


def blame(finding):
    return finding.evidence["reason"], finding.evidence["blamed"], finding.evidence["certain"]


def reasons(path):
    return [problem.reason for rank in scanned(path) for problem in rank.problems]


def test_the_rank_that_the_others_wait_for_is_named(root, analyze):
    write(root, hung())
    verdict = analyze().verdict
    (finding,) = verdict.findings
    assert (verdict.status, finding.kind, finding.rank, finding.summary) == ("fault", "hang", 2, HUNG)
    assert (finding.source, blame(finding)) == ("/job/train.py:8", ("missing", [2], True))


def test_the_command_names_no_step_and_no_next_command(root, tmp_path):
    write(root, hung())
    said = shell.dumpline("analyze", root, "--store", tmp_path / "store", status=1).stdout
    assert f"Fault at rank 2: {HUNG}" in said
    assert "Next:" not in said


def test_a_job_that_ended_is_incomplete_and_new_dumps_replace_the_old(root, analyze):
    write(root, hung())
    assert analyze().verdict.status == "fault"
    write(root, [Flight(rank, 4).steps(9) for rank in range(4)])
    verdict = analyze().verdict
    assert (verdict.status, verdict.findings) == ("incomplete", [])
    assert [problem.reason for problem in verdict.problems] == [NO_TENSORS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_gives_the_same_finding_without_lines(root, encoding):
    for flight in hung():
        (root / f"job17_trace.{flight.rank}.json").write_bytes(flight.json().replace("\n", "\r\n").encode(encoding))
    assert hang_in(root).summary == HUNG.replace(" at train.py:8", "").replace(" at train.py:12", "")


@pytest.mark.parametrize(
    ("name", "protocol"),
    [("comm_lib_trace_rank_{}", 2), ("{}", 3), ("run.3-rank{:05}.pkl", 4), ("host{0}/r{0}_trace.TXT", 5)],
)
def test_dumps_may_have_any_prefix_and_a_folder_for_each_host(root, name, protocol):
    (root / "stdout_0").write_text("pg_config")
    assert hang_in(root, hung(), name=name, protocol=protocol).summary == HUNG


def test_a_halt_stays_small_when_the_host_is_hundreds_of_calls_ahead(root):
    finding = hang_in(root, hung(steps=600, ahead=300))
    assert (blame(finding), finding.evidence["waiting"][0]["seq"]) == (("missing", [2], True), 1801)
    assert max(len(rank.halt.calls) for rank in scanned(root)) <= 8


@pytest.mark.parametrize(
    ("way", "words"),
    [
        ({"size": (7,)}, "all_reduce of 7 float32"),
        ({"dtype": "Half"}, "all_reduce of 6 float16"),
        ({"name": "all_reduce_barrier"}, "barrier"),
        ({"name": "_reduce_scatter_base"}, "reduce_scatter of 6 float32"),
    ],
)
def test_a_mismatch_is_found_behind_hundreds_of_later_calls(root, way, words):
    flights = [Flight(rank, 3).steps(2).stall().call(line=40, **way if rank == 1 else {}) for rank in range(3)]
    assert hang_in(root, [flight.steps(100) for flight in flights]).summary == (
        "Hang: ranks 0 and 2 entered collective 7 as all_reduce of 6 float32 at train.py:40, "
        f"and rank 1 as {words} at train.py:40"
    )


def test_of_two_ranks_the_one_that_left_its_habit_is_blamed(root):
    flights = [Flight(0, 2).steps(50).stall().call(line=10), Flight(1, 2).steps(50).stall().steps(1)]
    assert blame(hang_in(root, flights)) == ("mismatch", [0], True)


def test_an_early_mismatch_that_ended_is_told_once_the_job_stops(root):
    flights = [Flight(rank, 3).call(size=(6 + (rank == 0),)).steps(90) for rank in range(3)]
    assert hang_in(root, flights) is None
    flights[1].stall().steps(1)
    assert blame(hang_in(root, flights)) == ("mismatch", [0], True)


def test_sizes_may_differ_in_an_all_to_all(root):
    flights = [Flight(rank, 2).steps(1).stall().call("all_to_all", (rank + 1,)) for rank in range(2)]
    assert hang_in(root, flights) is None


def test_waits_are_followed_across_groups_past_calls_that_are_only_queued(root):
    groups = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    flights = [Flight(rank, 4, **groups) for rank in range(4)]
    for flight in flights:
        row, column = str(1 + flight.rank // 2), str(3 + flight.rank % 2)
        flight.call(group=row).call(group=column)
        if flight.rank < 2:
            flight.call(group=row).stall().call(group=column).call(group=row).call()
        elif flight.rank == 2:
            flight.stall().call(group=row).call(group=column).call(group=row).call()
    finding = hang_in(root, flights)
    assert blame(finding) == ("missing", [3], True)
    assert {line["ranks"][0]: line["waits_for"] for line in finding.evidence["waiting"]} == {0: [2], 1: [3], 2: [3]}


def test_two_groups_entered_in_opposite_orders_are_a_hang(root):
    flights = [Flight(rank, 2, other=[0, 1]).call().call(group="other").stall() for rank in range(2)]
    flights[0].call().call(group="other")
    flights[1].call(group="other").call()
    assert hang_in(root, flights).evidence["reason"] == "missing"


def test_a_group_that_one_buffer_has_lost_is_no_wait(root):
    flights = [Flight(rank, 3, pair=[1, 2]).call() for rank in range(3)]
    for flight in flights[1:]:
        for _ in range(20):
            flight.call(group="pair")
    flights[0].stall().call()
    flights[1].stall().call(group="pair")
    assert blame(hang_in(root, flights, buffer=10)) == ("missing", [2], True)


@pytest.mark.parametrize(("buffer", "is_certain"), [(2000, True), (7, False)])
@pytest.mark.parametrize("is_batched", [False, True])
def test_a_messages_peer_is_its_place_in_the_group(root, buffer, is_certain, is_batched):
    flights = [Flight(rank, 4, stages=[1, 3]).call() for rank in range(4)]

    def exchange(rank, op):
        peer = 4 - rank
        flights[rank].batch((op, peer), group="stages") if is_batched else flights[rank].message(op, peer, "stages")

    for _ in range(10):
        exchange(1, "send")
        exchange(3, "recv")
    assert hang_in(root, flights, buffer=buffer) is None
    flights[3].stall()
    exchange(3, "recv")
    finding = hang_in(root, flights, buffer=buffer)
    assert blame(finding) == ("missing", [1], is_certain)
    assert "Rank 1 never called the send" in finding.summary


def test_batches_that_an_older_version_counts_as_collectives_are_no_mismatch(root):
    flights = [Flight(rank, 3).call() for rank in range(3)]
    flights[0].batch(("send", 1), is_old=True)
    flights[1].batch(("recv", 0), is_old=True).batch(("send", 2), is_old=True)
    flights[2].batch(("recv", 1), is_old=True)
    for flight in flights:
        flight.steps(1)
    flights[0].stall().steps(1)
    flights[1].stall().steps(1)
    assert blame(hang_in(root, flights)) == ("missing", [2], True)


def test_the_oldest_dumps_have_a_seq_id_and_no_names(root):
    for flight in hung():
        kept = ("frames", "pg_id", "profiling_name", "input_sizes", "output_sizes", "state")
        entries = [
            {key: entry[key] for key in kept} | {"seq_id": entry["collective_seq_id"]} for entry in flight.entries
        ]
        (root / f"trace_{flight.rank}").write_bytes(pickle.dumps({"version": "1.0", "entries": entries}, 2))
    assert hang_in(root).summary == HUNG


def test_dumps_of_a_running_job_show_no_hang(root):
    chance = random.Random(0)
    for _ in range(40):
        flights = [Flight(rank, 4).steps(chance.randrange(3, 9)).stall().steps(rank % 3) for rank in range(4)]
        assert hang_in(root, flights) is None


@pytest.mark.parametrize(("ahead", "told"), [(1, ("missing", [1], False)), (9, None)])
def test_with_gloo_a_rank_whose_loop_came_round_again_was_not_waiting(root, ahead, told):
    flights = [Flight(0, 2), Flight(1, 2)]
    for flight, calls in zip(flights, (5 + ahead, 5), strict=True):
        for _ in range(calls):
            flight.call(profiling_name="gloo:all_reduce", state="scheduled", time_discovered_completed_ns=None)
    finding = hang_in(root, flights)
    assert (finding and blame(finding)) == told


def test_a_call_that_all_have_entered_is_a_hang_only_if_it_is_known_to_be_old(root):
    flights = [Flight(rank, 3).steps(2).stall().steps(1 + rank) for rank in range(3)]
    assert hang_in(root, flights) is None
    assert reasons(root) == [
        "has unfinished calls on ranks 0-2, such as all_gather 7 at train.py:8, as a running job has too. "
        "If this one timed out, suspect the network or a device"
    ]
    flights[0].entries[6]["retired"] = True
    assert blame(hang_in(root, flights)) == ("all entered", [], False)


@pytest.mark.parametrize(("seconds", "told"), [(2, None), (600, 600.0)])
def test_with_timing_a_dump_shows_how_long_its_rank_has_waited(root, seconds, told):
    flights = hung()
    head = flights[0].entries[15]
    head |= {"state": "started", "time_discovered_started_ns": head["time_created_ns"] + seconds * SECOND}
    finding = hang_in(root, flights)
    assert (finding and finding.evidence["waiting"][0]["seconds"]) == told


def test_a_rank_with_no_dump_is_the_suspect_when_all_others_wait(root, analyze):
    write(root, [flight for flight in hung(late=3) if flight.rank != 3])
    verdict = analyze().verdict
    assert blame(verdict.findings[0]) == ("missing", [3], False)
    assert verdict.findings[0].summary == (
        "Hang: ranks 0-2 have waited in all_gather 16 at train.py:8. "
        "Rank 3 left no dump that could be read, and has perhaps died"
    )
    assert verdict.problems[0].reason.startswith("has no flight recorder dump of rank 3.")


def test_dumps_that_were_not_collected_blame_nobody(root):
    assert hang_in(root, hung(8, late=7)[:2]) is None
    assert reasons(root)[0].startswith("has no flight recorder dump of ranks 2-7.")


def test_one_file_may_be_named(root, analyze):
    write(root, hung(2, late=0), name="trace_{}.pkl")
    verdict = analyze(root / "trace_1.pkl").verdict
    assert (verdict.status, verdict.findings) == ("incomplete", [])
    assert verdict.problems[0].reason.startswith("is one rank's dump, and lacks those of rank 0.")


def test_two_dumps_of_one_rank_are_refused(root):
    write(root / "monday", hung())
    write(root / "tuesday", hung())
    with pytest.raises(DumpNotFound, match=r"(?s)two flight recorder dumps of rank 0.*monday.*tuesday"):
        scanned(root)


def test_other_numbered_files_are_not_dumps(root):
    (root / "rank0.json").write_text(json.dumps({"schemaVersion": 1, "distributedInfo": {"pg_config": []}}))
    (root / "state_1.pkl").write_bytes(pickle.dumps({"version": 1, "entries": []}))
    with pytest.raises(DumpNotFound, match="no flight recorder dump"):
        scanned(root)


def test_tensors_beside_dumps_are_read_as_before(root, analyze):
    write(root, hung())
    np.save(root / "weight.npy", np.ones(3))
    assert (analyze().verdict.status, analyze().verdict.tensors) == ("healthy", 1)


def with_entry(**fields):
    return lambda flight: pickle.dumps(flight.document() | {"entries": [flight.entries[0] | fields]})


DAMAGE = {
    "empty": (lambda flight: b"", "is empty"),
    "short pickle": (lambda flight: flight.pickled()[:1000], "is cut short"),
    "short JSON": (lambda flight: flight.json()[:1000].encode(), "is cut short"),
    "a web page": (lambda flight: b"<html>", "is neither a pickle nor valid JSON"),
    "deep JSON": (lambda flight: b"[" * 100_000, "is neither a pickle nor valid JSON"),
    "a list": (lambda flight: b"[]", "is not a flight recorder dump"),
    "a huge memo": (lambda flight: b"\x80\x02}r\xff\xff\xff\x7f.", "is not a flight recorder dump"),
    "a huge text": (lambda flight: b"\x80\x02X\xff\xff\xff\xffa.", "is cut short"),
    "a key that doubles": (lambda flight: b"\x80\x02})" + b"q\0h\0\x86" * 200 + b"Ns.", "is a damaged pickle"),
    "a text for a number": (with_entry(collective_seq_id="1"), "is damaged: entry 0 has a field of the wrong type"),
    "a huge size": (with_entry(output_sizes=[[1 << 60] * 9]), "is damaged: entry 0 has a field of the wrong type"),
    "no name": (lambda flight: b'{"entries": [{}]}', "is damaged: entry 0 has no 'profiling_name'"),
    "a huge rank": (lambda flight: b'{"pg_config": {"0": {"ranks": "[99999999]"}}}', "has a pg_config that"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_dump_is_a_problem_and_the_rest_is_used(root, name):
    (damaged, reason), flights = DAMAGE[name], hung()
    write(root, flights)
    (root / "nccl_trace_rank_0").write_bytes(damaged(flights[0]))
    (problem,) = scanned(root)[0].problems
    assert (problem.path, problem.reason[: len(reason)]) == (f"{root}/nccl_trace_rank_0", reason)
    assert blame(hang_in(root)) == ("missing", [2], True)


@pytest.mark.parametrize("protocol", [2, 4])
def test_nothing_that_a_pickle_names_is_called(root, protocol):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(root / "called"),)

    (root / "nccl_trace_rank_0").write_bytes(pickle.dumps({"entries": [Planted()]}, protocol))
    assert reasons(root) == ["names a class or a function in its pickle, and Dumpline loads only plain values"]
    assert not (root / "called").exists()


def test_a_dump_has_a_limit_on_its_size_and_on_its_values(root, monkeypatch):
    with open(root / "nccl_trace_rank_0", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert reasons(root) == ["has 67,108,865 bytes; the limit is 67,108,864"]
    monkeypatch.setattr(pickles, "MAX_CONTAINERS", 100)
    with pytest.raises(BadFile, match="too many values"):
        pickles.plain_values(b"\x80\x02" + b"}" * 101 + b".")


def test_a_pickle_gives_what_pythons_own_reader_does():
    document = hung()[0].steps(30).document() | {"more": [-1, 1.5, 1 << 70, "é", (), (1, 2, 3, 4)]}
    for protocol in (2, 5):
        assert pickles.plain_values(pickle.dumps(document, protocol)) == json.loads(json.dumps(document))


def test_one_late_rank_is_found_among_1024(root, analyze):
    write(root, hung(1024, late=700, steps=2, ahead=1))
    (finding,) = analyze().verdict.findings
    assert blame(finding) == ("missing", [700], True)
    assert finding.summary.startswith("Hang: ranks 0-699, 701-1023 have waited in all_gather 7")
