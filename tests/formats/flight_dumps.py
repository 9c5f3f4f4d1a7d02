"""Writes what ProcessGroupNCCL puts into the flight recorder, with the fields of FlightRecorderDetail.hpp."""

import json
import pickle
from collections import Counter

SECOND = 10**9
TORCH = {"name": "all_reduce", "filename": "/env/site-packages/torch/distributed/distributed_c10d.py", "line": 3245}


class Flight:
    """One rank. Each has a clock of its own, hours from the others'."""

    def __init__(self, rank, ranks, **groups):
        self.rank, self.entries, self.now = rank, [], (1_700_000_000 + 7_200 * (rank % 5)) * SECOND
        self.groups = {"0": list(range(ranks))} | {name: members for name, members in groups.items() if rank in members}
        self.collectives, self.messages, self.is_stuck = Counter(), Counter(), False

    def stall(self):
        """Its device ends no more calls."""
        self.is_stuck = True
        return self

    def call(self, name="all_reduce", size=(6,), dtype="Float", group="0", line=10, **fields):
        self.collectives[group] += 1
        return self.record(name, [list(size)], dtype, group, line, **fields)

    def steps(self, count):
        for _ in range(count):
            self.call("_all_gather_base", (8, 4), "BFloat16", line=8).call(line=10).call(size=(), line=12)
        return self

    def message(self, op, peer, group="0"):
        self.messages[group] += 1
        return self.record(self._title(op, peer, group), [[6]], "Float", group, 20, is_p2p=True)

    def batch(self, *messages, group="0", is_old=False):
        (self.collectives if is_old else self.messages)[group] += 1
        for op, peer in messages:
            stateless = {"state": "scheduled", "retired": False, "time_discovered_completed_ns": None}
            self.record(self._title(op, peer, group), [[6]], "Float", group, 30, is_p2p=True, **stateless)
        return self.record("coalesced", [], "Float", group, 30)

    def record(self, name, sizes, dtype, group, line, **fields):
        self.now += SECOND // 100
        entry = {
            "frames": [TORCH, {"name": "train", "filename": "/job/train.py", "line": line}],
            "record_id": len(self.entries),
            "pg_id": list(self.groups).index(group),
            "process_group": (group, "default_pg" if group == "0" else "undefined"),
            "collective_seq_id": self.collectives[group],
            "p2p_seq_id": self.messages[group],
            "op_id": len(self.entries) + 1,
            "profiling_name": f"nccl:{name}",
            "time_created_ns": self.now,
            "input_sizes": sizes,
            "input_dtypes": [dtype] * len(sizes),
            "output_sizes": sizes,
            "output_dtypes": [dtype] * len(sizes),
            "state": "scheduled" if self.is_stuck else "completed",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None if self.is_stuck else self.now + 1000,
            "retired": not self.is_stuck,
            "timeout_ms": 600_000,
            "is_p2p": False,
        }
        self.entries.append(entry | fields)
        return self

    def document(self, buffer=2000):
        config = {name: {"name": name, "desc": "", "ranks": str(ranks)} for name, ranks in self.groups.items()}
        status = {"0": {"last_enqueued_collective": self.collectives["0"]}} if self.entries else {}
        return {"version": "2.10", "pg_config": config, "pg_status": status, "entries": self.entries[-buffer:]}

    def pickled(self, buffer=2000, protocol=2):
        return pickle.dumps(self.document(buffer), protocol)

    def json(self):
        document = self.document()
        entries = [{key: value for key, value in entry.items() if key != "frames"} for entry in document["entries"]]
        entries = [{key: 0 if value is None else value for key, value in entry.items()} for entry in entries]
        return json.dumps(document | {"entries": entries}, sort_keys=True, indent=1)

    def _title(self, op, peer, group):
        members = self.groups[group]
        return f"{op} {members.index(self.rank)}{'->' if op == 'send' else '<-'}{members.index(peer)}"


def write(folder, flights, name="nccl_trace_rank_{}", **options):
    for flight in flights:
        path = folder / name.format(flight.rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(flight.pickled(**options))


def hung(ranks=4, late=2, steps=5, ahead=2):
    """One rank never begins a step, and the others' hosts run ahead of their devices."""
    flights = [Flight(rank, ranks).steps(steps) for rank in range(ranks)]
    return [flight if flight.rank == late else flight.stall().steps(ahead) for flight in flights]
