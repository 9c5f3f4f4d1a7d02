"""Log lines about lasting conditions, each given when it begins and not at every poll."""

import logging

log = logging.getLogger("dumpline")


class Notices:
    def __init__(self) -> None:
        self._last: dict[str, str] = {}

    def say(self, topic: str, text: str, level: int = logging.WARNING) -> None:
        """An empty text says that the condition has ended."""
        if text and text != self._last.get(topic):
            log.log(level, "%s", text)
        self._last[topic] = text
