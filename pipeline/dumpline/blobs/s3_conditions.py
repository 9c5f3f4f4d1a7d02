"""Finding out whether an S3 server can compare and swap, and how it wants an ETag written.

Some servers refuse a PUT's conditions, some ignore them, and Ceph RGW matches only an ETag that has no quotes.
"""

import contextlib
import functools
import os
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from dumpline.blobs.s3_client import code_of, status_of
from dumpline.blobs.s3_retries import may_have_run
from dumpline.errors import StoreError, Unavailable

REFUSALS = ("PreconditionFailed", "NoSuchKey")


@functools.lru_cache(maxsize=32)
def etag_form(client: Any, bucket: str, prefix: str, url: str) -> str:
    """A format for an ETag in If-Match, found by trying on an object of its own. Raises StoreError if none is safe."""
    place = {"Bucket": bucket, "Key": f"{prefix}.draft-{os.urandom(12).hex()}"}

    def unfit(fault: str) -> StoreError:
        return StoreError(
            f"The store {url} {fault}. Dumpline needs conditional writes, or two writers would lose each other's "
            "results. Use a folder, Redis or another S3 service as the store. Dumps can still be read from this one"
        )

    def writes(header: str, value: str) -> bool:
        try:
            client.put_object(**place, Body=b"probe", **{header.replace("-", ""): value})
        except ClientError as error:
            if code_of(error) == "NotImplemented" or status_of(error) == 501:
                raise unfit(f"does not support {header} on a PUT") from None
            if code_of(error) not in REFUSALS:
                raise
            if value.strip('"') == etag and may_have_run(error):  # encryption gives each write another ETag
                raise Unavailable(f"The store {url} did not confirm a write") from None
            return False
        return True

    etag = client.put_object(**place, Body=b"probe")["ETag"].strip('"')
    try:
        if writes("If-None-Match", "*"):
            raise unfit("ignores If-None-Match on a PUT")
        form = next((form for form in ('"{}"', "{}") if writes("If-Match", form.format(etag))), None)
        if form is None:
            raise unfit("refuses a PUT whose If-Match is the object's own ETag, with or without quotes")
        if writes("If-Match", form.format("0" * 32)):
            raise unfit("ignores If-Match on a PUT")
        return form
    finally:
        with contextlib.suppress(ClientError, BotoCoreError):
            client.delete_object(**place)
