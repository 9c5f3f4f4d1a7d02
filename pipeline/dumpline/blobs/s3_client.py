"""Requests to S3, for the store and the source alike."""

import base64
import contextlib
import functools
import hashlib
import logging
import os
import re
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from dumpline.blobs import s3_addressing, s3_retries
from dumpline.blobs.redaction import redact
from dumpline.errors import BadArgument, DumplineError, StoreError, Unavailable

TIMEOUT_SECONDS = 5

_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId")
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_PASSING = ("ExpiredToken", "NoSuchUpload", *s3_retries.BUSY_CODES)
_CUT_OFF = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.SSLError)

_making: dict[int, threading.Lock] = {}


class Fetched(NamedTuple):
    data: bytes
    size: int
    """Of the whole object."""
    etag: str
    """Without its quotes."""
    metadata: dict[str, str]


def split_url(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix without `.`, `..` or needless slashes."""
    bucket, _, path = url.removeprefix("s3://").partition("/")
    if not url.startswith("s3://") or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise BadArgument(
            f"{redact(url)} cannot be used: write s3://bucket/prefix, and give credentials in the AWS_* variables"
        )
    names: list[str] = []
    for name in path.split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return bucket, "/".join(names)


def client() -> Any:
    """This process's client for the environment as it is now. Threads share it."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "DUMPLINE_S3_")))
    process = os.getpid()
    with _making.setdefault(process, threading.Lock()):  # the parent's lock may have been held at a fork
        return _make_client(process, settings)


def fetch(bucket: str, key: str, start: int = 0, length: int | None = None, *, IfMatch: str | None = None) -> Fetched:
    """One GET. A range past the object's end gives no data, and a size of 0.

    `IfMatch` is compared here and not sent, because servers differ on whether an ETag has quotes.
    """
    span = {} if length is None else {"Range": f"bytes={start}-{start + max(length, 1) - 1}"}
    attempts_left = s3_retries.BROKEN_ATTEMPTS
    while True:
        try:
            reply = client().get_object(Bucket=bucket, Key=key, **span)
        except exceptions.ClientError as error:
            if code_of(error) == "InvalidRange":
                return Fetched(b"", 0, "", {})
            raise
        etag = reply["ETag"].strip('"')
        try:
            with contextlib.closing(reply["Body"]) as body:
                if IfMatch is not None and IfMatch.strip('"') != etag:
                    raise exceptions.ClientError({"Error": {"Code": "PreconditionFailed"}}, "GetObject")
                data = body.read()
        except _CUT_OFF:  # botocore's own retries end once the headers have come
            attempts_left -= 1
            if not attempts_left:
                raise
            continue
        size = int(reply.get("ContentRange", "").rpartition("/")[2] or len(data))
        return Fetched(data[:length], size, etag, {name.lower(): text for name, text in reply["Metadata"].items()})


def pages(bucket: str, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
    yield from client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, **options)


def code_of(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def status_of(error: exceptions.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


@contextlib.contextmanager
def s3_failures(url: str, role: str = "store") -> Iterator[None]:
    """Turns boto3's errors into Dumpline's, which begin "The `role` `url`"."""
    try:
        yield
    except (exceptions.ClientError, exceptions.BotoCoreError) as error:
        kind, cause = _explain_reply(error) if isinstance(error, exceptions.ClientError) else _explain_silence(error)
        raise kind(" ".join(f"The {role} {url} {cause}".split())) from None


@functools.lru_cache(maxsize=4)
def _make_client(process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    if (log := logging.getLogger("botocore")).level == logging.NOTSET:
        log.setLevel(logging.WARNING)  # its debug lines hold key ids and session tokens
    timeout = _positive("DUMPLINE_S3_TIMEOUT") or TIMEOUT_SECONDS
    retry_after = functools.partial(s3_retries.retry_after, _positive("AWS_MAX_ATTEMPTS"))
    config = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"mode": "standard", "total_max_attempts": 1},  # which leaves it to `retry_after`
        max_pool_connections=32,
        # Some servers refuse the CRC32 headers that boto3 otherwise adds.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = boto3.session.Session()
    if session.get_credentials() is None:  # raised here so that no client is kept, and the next call looks again
        raise exceptions.NoCredentialsError
    try:
        made = session.client("s3", config=config)
        urlsplit(made.meta.endpoint_url).port  # noqa: B018 (raises now what every request would)
    except exceptions.BotoCoreError:
        raise
    except ValueError:  # its text quotes the URL, which may hold a password
        raise BadArgument("AWS_ENDPOINT_URL cannot be used: write http://host:port or https://host:port") from None
    made.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
    made.meta.events.register("needs-retry.s3", retry_after)
    if (made.meta.config.s3 or {}).get("addressing_style") != "path":
        hosts = s3_addressing.VirtualHosts(made.meta.endpoint_url)
        made.meta.events.register("before-call.s3", hosts.before_call)
        made.meta.events.register("needs-retry.s3", hosts.needs_retry)
    return made


def _add_md5(request: Any, **_: object) -> None:
    """Servers that predate CRC32 headers refuse a bulk delete without this one."""
    request.headers["Content-MD5"] = base64.b64encode(
        hashlib.md5(request.body, usedforsecurity=False).digest()
    ).decode()


def _positive(variable: str) -> int | None:
    if not (value := os.environ.get(variable)):
        return None
    if not value.isdecimal() or int(value) == 0:
        raise BadArgument(f"{variable} must be a whole number above 0, not {value!r}")
    return int(value)


def _explain_reply(error: exceptions.ClientError) -> tuple[type[DumplineError], str]:
    code, status = code_of(error), status_of(error)
    said = f"{code}: {error.response.get('Error', {}).get('Message', '')}".rstrip(".: ")
    if code == "NoSuchBucket":
        return BadArgument, "is in a bucket that does not exist. Create it, or check its name and AWS_ENDPOINT_URL"
    if code in _WRONG_KEYS:
        return BadArgument, f"refused the credentials ({code}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if code in s3_addressing.REFUSALS:
        return BadArgument, (
            f"needs the bucket in the host name ({code}). Give AWS_ENDPOINT_URL a host name and not an IP address, "
            "and don't set addressing_style to path in the AWS config file"
        )
    if code in _FULL or status == 507:
        return Unavailable, f"is full ({code}). Free some space, or raise the quota"
    if code == "AccessDenied":
        return BadArgument, f"does not let these credentials call {error.operation_name}. Check their policy"
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return Unavailable, f"cannot be used now: {said}"
    return StoreError, f"refused {error.operation_name}: {said}"


def _explain_silence(error: exceptions.BotoCoreError) -> tuple[type[DumplineError], str]:
    """botocore's text for a failed request is never repeated: it can quote the URL and the headers."""
    text = str(error)
    endpoint = re.match(r"\w+://[^/]*", redact(str(error.kwargs.get("endpoint_url"))))
    at = f" at {endpoint[0]}" if endpoint else ""
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return BadArgument, "needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    if "Invalid header value" in text:
        return BadArgument, "cannot be used: the credentials hold a line break. Check the AWS_* variables"
    if isinstance(error, exceptions.SSLError):
        if refusal := re.search(r"certificate verify failed: ([^(]*)", text):
            return BadArgument, (
                f"has a TLS certificate{at} that was refused: {refusal[1].rstrip('. ')}. "
                "Check the host name, and name the certificate's authority with AWS_CA_BUNDLE"
            )
        if re.search(r"WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", text):
            return BadArgument, f"does not speak TLS{at}. Should AWS_ENDPOINT_URL begin with http://?"
        if re.search(r"No such file|Permission denied|NO_CERTIFICATE", text):
            return BadArgument, "cannot be used: AWS_CA_BUNDLE is not a file of certificates that can be read"
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        return Unavailable, f"did not answer in time{at}"
    if isinstance(error, exceptions.EndpointConnectionError | exceptions.ProxyConnectionError):
        return Unavailable, f"cannot be reached{at}"
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError, *_CUT_OFF)):
        return Unavailable, f"broke the connection{at}"
    if isinstance(error, exceptions.CredentialRetrievalError):
        return Unavailable, f"needs credentials, and their provider ({error.kwargs.get('provider')}) gave none"
    return BadArgument, f"cannot be used: {text}"
