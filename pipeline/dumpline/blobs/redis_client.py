"""Connections to Redis, for the store and the ledger alike."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from dumpline.blobs.redaction import redact
from dumpline.errors import BadArgument, DumplineError, StoreError, Unavailable

DEFAULT_PREFIX = "dumpline"
TIMEOUT_SECONDS = 5

_TIMEOUTS = ("socket_timeout", "socket_connect_timeout")
_OPTIONS = ("db", "prefix", "username", "password", *_TIMEOUTS)
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_CLUSTER_ERRORS = (redis.exceptions.ClusterDownError, redis.exceptions.ClusterCrossSlotError, redis.exceptions.AskError)


class _UnsupportedMode(redis.RedisError):
    """Its text is the server's mode."""


def connect(url: str, *, retries: int = 0) -> redis.Redis:
    """A client that connects on first use, replies in bytes, and is safe across threads and forks.

    A connection that the server has closed is always replaced. `retries` also sends a command again when the
    connection breaks under it, so the command may run twice. A timeout is never retried.
    """
    options = _options(url)
    options.pop("prefix", None)
    try:
        client: redis.Redis = redis.Redis.from_url(
            f"{url.partition('?')[0]}?{urlencode(options)}",
            protocol=2,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            socket_keepalive=True,
            redis_connect_func=_greet,
            retry=Retry(ExponentialBackoff(cap=0.2, base=0.025), retries, (redis.ConnectionError,)),
        )
    except ValueError as error:  # names an option, never its value
        raise BadArgument(f"{redact(url)} cannot be used: {error}") from None
    return client


def key_prefix(url: str) -> str:
    """What every key of this URL begins with: its `prefix` option and a colon."""
    return _options(url).get("prefix", DEFAULT_PREFIX) + ":"


@contextlib.contextmanager
def redis_failures(url: str, role: str = "store") -> Iterator[None]:
    """Turns the client's errors into Dumpline's, which begin "The `role` `url`"."""
    try:
        yield
    except redis.RedisError as error:
        kind, cause = _explain(error)
        raise kind(f"The {role} {redact(url)} {cause}") from None


def server_warnings(client: redis.Redis) -> list[str]:
    """How the server could lose data. Asks INFO, because hosted services disable CONFIG."""
    address = "{host}:{port}".format_map({"port": 6379, **client.connection_pool.connection_kwargs})
    with redis_failures(address, "Redis at"):
        try:
            info: Any = client.info()
        except redis.ResponseError as error:
            if not isinstance(error, redis.exceptions.NoPermissionError) and "unknown command" not in str(error):
                raise
            return [f"The Redis at {address} refuses INFO, so whether it evicts or persists cannot be checked"]
    warnings = []
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and info.get("maxmemory") != 0:
        warnings.append(
            f"The Redis at {address} silently evicts keys when it is full ({policy}). Set maxmemory-policy noeviction"
        )
    if info.get("aof_enabled") == 0:
        warnings.append(
            f"The Redis at {address} does not persist each write, so a crash loses recent ones. Set appendonly yes"
        )
    return warnings


def _greet(connection: Any) -> None:
    """A node of a cluster serves some commands and fails on others, so it is refused before the first.

    Any user may send HELLO, which is not so of INFO. A server that doesn't know it is found out by its errors.
    """
    connection.on_connect()
    connection.send_command("HELLO", 2)
    with contextlib.suppress(redis.ResponseError):
        reply = connection.read_response()
        mode = dict(zip(reply[::2], reply[1::2], strict=False)).get(b"mode")
        if mode in (b"cluster", b"sentinel"):
            raise _UnsupportedMode(mode.decode())


def _options(url: str) -> dict[str, str]:
    """No message quotes the URL's parts: in a malformed one, any of them may be a piece of the password."""

    def refuse(reason: str) -> BadArgument:
        return BadArgument(f"{redact(url)} cannot be used: {reason}")

    try:
        parts = urlsplit(url)
        if parts.scheme not in ("redis", "rediss") or not parts.hostname or parts.port == 0 or "#" in url:
            raise ValueError
        if not re.fullmatch(r"(/\d*)?/?", parts.path):
            raise ValueError
    except ValueError:
        raise refuse("write redis://[user:password@]host[:port][/db], with the password percent-encoded") from None
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    known = _OPTIONS + _TLS_OPTIONS * (parts.scheme == "rediss")
    if unknown := options.keys() - known:
        needs_tls = unknown <= set(_TLS_OPTIONS)
        raise refuse("TLS options need rediss://" if needs_tls else f"its options can only be {', '.join(known)}")
    if not re.fullmatch(r"[\w.-]+", options.get("prefix", DEFAULT_PREFIX), re.ASCII):
        raise refuse("a prefix is made of letters, digits, '_', '.' and '-'")
    for name in _TIMEOUTS:
        if name in options and not (re.fullmatch(r"\d{0,6}\.?\d{1,6}", options[name]) and float(options[name])):
            raise refuse(f"{name} is a number of seconds above 0")
    for name in _TLS_FILES:
        if name in options and not os.access(options[name], os.R_OK):
            raise refuse(f"{name} is not a file that can be read")
    if "ssl_cert_reqs" in options:
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")  # Celery's spelling
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise refuse("ssl_cert_reqs is required, optional or none")
    return options


def _explain(error: redis.RedisError) -> tuple[type[DumplineError], str]:
    # A pipeline's error begins by quoting the command, values and all.
    text = " ".join(str(error).rpartition("of pipeline caused error: ")[2].split()).rstrip(".")
    if isinstance(error, (_UnsupportedMode, *_CLUSTER_ERRORS)) or "not allowed in cluster mode" in text:
        if text == "sentinel":
            return BadArgument, "is a Redis Sentinel, which Dumpline does not support. Name the Redis server itself"
        return BadArgument, "is a Redis Cluster, which Dumpline does not support. Use a Redis with cluster-enabled no"
    if isinstance(error, redis.AuthenticationError):
        return BadArgument, "refused the user or password. Give them as redis://user:password@host"
    if isinstance(error, redis.exceptions.NoPermissionError):
        return BadArgument, f"does not let this user do that: {text.rpartition(' has ')[2]}"
    if refusal := re.search(r"certificate verify failed: ([^(]*)", text):
        return BadArgument, (
            f"has a TLS certificate that was refused: {refusal[1].rstrip('. ')}. "
            "Check the host name, and name the certificate's authority with ?ssl_ca_certs=FILE"
        )
    if re.search(r"CERTIFICATE_REQUIRED|UNKNOWN_CA|BAD_CERTIFICATE", text):
        return BadArgument, "wants a client certificate that it trusts. Give ?ssl_certfile=FILE&ssl_keyfile=FILE"
    if "DB index is out of range" in text:
        return BadArgument, "names a database that the server does not have"
    if "when used memory > 'maxmemory'" in text:
        return Unavailable, "is full. Raise Redis's maxmemory, or delete what is no longer needed"
    if "exceeds maximum allowed size" in text:
        return StoreError, "cannot hold an object above proto-max-bulk-len (512 MB by default). Use S3 or a folder"
    if isinstance(error, redis.TimeoutError):
        return Unavailable, "did not answer in time"
    if isinstance(error, redis.ConnectionError):
        return Unavailable, f"cannot be reached: {text}"
    if isinstance(error, redis.ReadOnlyError) or re.search(r"\b(MISCONF|BUSY|NOREPLICAS)\b|MASTER is down", text):
        return Unavailable, f"cannot be used now: {text}"
    return StoreError, f"cannot be used: {text}"
