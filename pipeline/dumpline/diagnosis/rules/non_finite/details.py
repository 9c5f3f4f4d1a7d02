"""The operator inside a module, a loss or an update, as a rerun or the loop's followed code shows it."""

from dataclasses import replace

from dumpline.diagnosis.rules.non_finite.origins import Origin


class Details:
    """Splits a step's origins into its own and those that only repeat them in more detail."""

    def __init__(self, origins: list[Origin]) -> None:
        self.own = [origin for origin in origins if not _is_detail(origin)]
        self._made = [
            origin for origin in origins if _is_detail(origin) and origin.harm and origin.how in ("born", "masked")
        ]
        self._exact: dict[Origin, Origin] = {}
        self._used: set[Origin] = set()

    def exact(self, origin: Origin) -> Origin:
        """The operator's origin, with the harm that the step's own did. Without one, that origin itself."""
        if origin not in self._exact:
            self._exact[origin] = self._refined(origin) if origin.harm else origin
        return self._exact[origin]

    def _refined(self, origin: Origin) -> Origin:
        if not (whole := origin.own_call or origin.value.call):
            return origin
        parts = [
            part
            for part in self._made
            if part.call and whole.node in part.call.facts.part_of and _fits(part, whole.occurrence, whole.role)
        ]
        if not parts:
            return origin
        part = min(parts, key=lambda part: (part in self._used, not part.call or part.call.role != whole.role))
        self._used.add(part)
        return replace(
            origin,
            how=part.how,
            value=part.value,
            call=part.call,
            certain=part.certain,
            mask=part.mask,
            absorbed_by=part.absorbed_by,
            came_back=part.came_back and whole.role == "gradient",
        )


def _is_detail(origin: Origin) -> bool:
    return bool(origin.value.facts.detail or (origin.call and origin.call.facts.detail))


def _fits(part: Origin, occurrence: int, role: str) -> bool:
    """What began in the backward pass doesn't explain a forward call."""
    assert part.call
    is_too_late = part.call.role == "gradient" and role != "gradient"
    return not is_too_late and part.call.occurrence == occurrence
