"""Logs as one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

LOGGER = logging.getLogger("dumpline")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def install() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.getLogger().handlers = [handler]
    logging.getLogger("multiprocessing").handlers = [handler]  # the pool's, which does not propagate
    logging.captureWarnings(True)
    for name in ("boto3", "botocore", "urllib3"):  # below this level they log request headers, tokens included
        logging.getLogger(name).setLevel(logging.WARNING)


def event(level: int, name: str, message: str, **fields: object) -> None:
    LOGGER.log(level, message, extra={"fields": {"event": name, **fields}})
