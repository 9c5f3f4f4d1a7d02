"""Logs as one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

from dumpline.engine.running import Ran

LOGGER = logging.getLogger("dumpline")

_LEVELS = {"done": logging.INFO, "failed": logging.WARNING, "postponed": logging.WARNING, "buried": logging.ERROR}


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


def attempt(ran: Ran) -> None:
    job = ran.job
    both = {"step": job.step, "rank": job.rank}
    place = {"measure": both, "link": both, "notify": both, "close": {"step": job.step}}.get(job.stage, {})
    message = f"{job}: {ran.outcome}" + f": {ran.cause}" * bool(ran.cause)
    fields = {"run": job.run, "stage": job.stage, **place, "outcome": ran.outcome, "seconds": round(ran.seconds, 3)}
    event(_LEVELS[ran.outcome], "job", message, **fields)
