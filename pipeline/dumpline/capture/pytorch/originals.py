"""Match each operator that a checkpoint runs again with the forward call that it repeats."""

from dumpline.capture.step_record import RecordedNode, RecordedTensor, StepRecord


class Originals:
    """Two calls match if they apply the same operators to the same sources, which their lineage is a hash of."""

    def __init__(self, record: StepRecord) -> None:
        self._record, self._indexed = record, 0
        self._lineages: dict[RecordedNode, int] = {}
        self._by_lineage: dict[int, list[RecordedNode]] = {}
        self._by_stem: dict[tuple[str, int], list[RecordedNode]] = {}
        self._claimed: set[RecordedNode] = set()
        self._latest = -1
        self._trigger: object = None

    def match(self, repeat: RecordedNode, trigger: object) -> RecordedNode | None:
        """`repeat` has its inputs, and `trigger` identifies the autograd node that needs the recomputation."""
        self._index()
        if trigger != self._trigger:
            self._trigger, self._latest = trigger, -1
        lineage = self._lineage(repeat)
        free = self._unclaimed(self._by_lineage.get(lineage, []), repeat)
        if not free and self._latest >= 0:  # an operator can decompose in another way when gradients are needed
            alike = self._by_stem.get((_stem(repeat).removeprefix("Recompute/"), repeat.micro_batch), [])
            free = [call for call in self._unclaimed(alike, repeat) if call.position > self._latest]
        later = [call for call in free if call.position > self._latest >= 0]
        original = later[0] if later else free[-1] if free else None
        self._lineages[repeat] = self._lineages[original] if original else lineage
        if original:
            self._claimed.add(original)
            self._latest = original.position
        return original

    def _unclaimed(self, calls: list[RecordedNode], repeat: RecordedNode) -> list[RecordedNode]:
        """A region that is recomputed a second time has all of its calls claimed already."""
        calls = [call for call in calls if call.micro_batch == repeat.micro_batch]
        return [call for call in calls if call not in self._claimed] or calls

    def _index(self) -> None:
        for call in self._record.calls[self._indexed :]:
            if call.role == "activation" and not call.source and "recomputed" not in call.attributes:
                self._lineages[call] = self._lineage(call)
                self._by_lineage.setdefault(self._lineages[call], []).append(call)
                self._by_stem.setdefault((_stem(call), call.micro_batch), []).append(call)
        self._indexed = len(self._record.calls)

    def _lineage(self, call: RecordedNode) -> int:
        return hash((call.attributes.get("operator"), *map(self._origin, call.inputs)))

    def _origin(self, value: RecordedTensor) -> tuple[int, int]:
        call = value.call
        if call.source and call.role in ("constant", "gradient") and "buffer" not in call.attributes:
            return 0, 0  # a constant that the code makes anew each time
        return self._lineages.get(call, call.position), value.slot


def _stem(call: RecordedNode) -> str:
    return call.name.rpartition("-op")[0]
