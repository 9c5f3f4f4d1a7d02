"""A store in memory that can crash at any write, and a ledger that hands out jobs in any order, any number of times."""

import random
from dataclasses import replace

from dumpline.api.run import Run
from dumpline.blobs.urls import open_source
from dumpline.engine.runner import Runner
from dumpline.errors import MissingObject
from dumpline.formats.discovery import find_dump
from dumpline.ledger.contract import Claim
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot, read_page
from dumpline.results.store import Store
from dumpline.results.volumes import all_index_keys, opened
from dumpline.stages.context import Context
from dumpline.submit.producer import Producer


class Crash(BaseException):
    """Like kill -9, nothing handles it."""


class Connection:
    """One process's way to the store. Each job gets its own, so that nothing is cached between jobs."""

    url = "memory"

    def __init__(self, world):
        self._world, self._objects = world, world.objects

    def put(self, key, data):
        self._world.before_write(key)
        self._objects[key] = data

    def swap(self, key, old, new):
        self._world.before_write(key)
        if self._objects.get(key) != old:
            return False
        self._objects[key] = new
        return True

    def delete(self, keys):
        for key in [key for key in keys if key in self._objects]:
            self._world.before_write(key)
            self._objects.pop(key, None)

    def get(self, key):
        self._world.reads.append(key)
        if key not in self._objects:
            raise MissingObject(f"{key} is missing")
        return self._objects[key]

    def keys(self, prefix):
        return iter(sorted(key for key in self._objects if key.startswith(prefix)))


class World:
    """With no seed, jobs run once each and in order."""

    def __init__(self, dump, seed=None):
        self.dump, self.random = str(dump), None if seed is None else random.Random(seed)
        self.objects, self.reads, self.waiting, self.done = {}, [], [], []
        self.before_write = lambda key: None
        self.entry = self.store().join("job", self.dump)
        self.keys = Keys(self.entry.id)

    def store(self):
        return Store(Connection(self))

    def snapshot(self):
        return Snapshot(Connection(self), self.keys)

    def run(self):
        return Run(self.store(), self.entry)

    def result(self):
        return self.run().verdict, self.run().tensors().to_pylist()

    def scan(self):
        return list(find_dump(open_source(self.dump), self.dump).scan())

    def offer(self):
        """The whole dump, as `analyze` does."""
        ranks, producer = self.scan(), self._producer()
        producer.add(ranks, range(ranks[-1].rank + 1), ended=True)
        producer.finish()

    def offer_step(self, rank, step, expected):
        """One step of a job that is still running, from a producer that knows of no other."""
        self._producer().add([replace(rank, steps=[step])], [rank.rank], expected, ended=False)

    def work(self, most=5_000):
        for _ in range(most):
            ran = Runner(Context(self.store()), self, "worker").run_one()
            if ran is None:
                return
            assert ran.outcome == "done", ran

    def settle(self):
        self.offer()
        self.work()
        assert not self.waiting
        return self

    def add(self, jobs):
        self.waiting += [job for job in dict.fromkeys(jobs) if job not in self.waiting]

    def claim(self, worker, lease):
        if self.random and self.done and self.random.random() < 0.2:
            self.add([self.random.choice(self.done)])
        open_ids = {job.id for job in self.waiting}
        ready = [job for job in self.waiting if open_ids.isdisjoint(job.after)]
        if not ready:
            return None
        return Claim(self.random.choice(ready) if self.random else min(ready, key=lambda job: job.serial), "", 1, "")

    def finish(self, claim, following):
        self.waiting.remove(claim.job)
        self.done.append(claim.job)
        self.add(following)

    def release(self, claim, cause, delay, *, counts):
        pass  # `work` reports the failure

    def _producer(self):
        return Producer(Connection(self), self.entry, open_source(self.dump), self.dump, self.add, upload=False)


def unnamed(world):
    """The run's objects that its manifest doesn't lead to."""
    snapshot, keys = world.snapshot(), world.keys
    named = {keys.manifest, *all_index_keys(snapshot.blobs, snapshot.manifest)} | {
        each.key for each in snapshot.catalog.memories
    }
    for ref in opened(snapshot.blobs, snapshot.manifest).all_pages:
        page = read_page(snapshot.blobs, ref.key)
        named |= {keys.agreement(step, each.digest) for step, each in page.closed.items()}
        named |= {keys.hits(each) for checks in page.checks.values() for each in checks}
        for entry in (each for ranks in page.steps.values() for each in ranks.values()):
            named |= {keys.segment(entry.step, entry.rank, part) for part in entry.parts}
            named |= {keys.descriptor(part.digest, part.stamp) for part in entry.parts}
            named |= {key(part.batch) for part in entry.parts for key in (keys.batch_descriptor, keys.batch_segment)}
    tiles = tuple(keys.tile(lane.kind, lane.block, each) for lane in snapshot.manifest.lanes for each in lane.tiles)
    named |= {key for key in world.objects if key.startswith(tiles)}
    for content_hash in snapshot.catalog.graphs:
        named |= {keys.graph(content_hash), keys.descriptor(content_hash, 0)}
    return {key for key in world.objects if key.startswith(keys.root)} - named
