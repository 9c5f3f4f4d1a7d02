"""A store in an S3 bucket: the same keys as in a folder, below the URL's prefix."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator

from botocore.exceptions import BotoCoreError, ClientError

from dumpline.blobs.pieces import in_pieces
from dumpline.blobs.s3_client import Fetched, client, code_of, fetch, pages, s3_failures, split_url
from dumpline.blobs.s3_conditions import REFUSALS, etag_form
from dumpline.blobs.s3_retries import BUSY_ATTEMPTS, BUSY_CODES, may_have_run, pause
from dumpline.errors import MissingObject, StoreError, Unavailable

PART_BYTES = 16 << 20
"""S3 takes 10,000 parts, so an object can reach 156 GiB."""
PAGE_KEYS = 1000
SWAP_ATTEMPTS = 8


class S3Blobs:
    def __init__(self, url: str) -> None:
        self._bucket, prefix = split_url(url)
        self._prefix = prefix and f"{prefix}/"
        self.url = f"s3://{self._bucket}/{prefix}".rstrip("/")

    def put(self, key: str, data: bytes) -> None:
        self.put_stream(key, [data])

    def put_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        parts = in_pieces(chunks, PART_BYTES)
        first = next(parts)
        if len(first) == PART_BYTES:
            self._put_parts(key, itertools.chain([first], parts))
            return
        with s3_failures(self.url):
            client().put_object(**self._place(key), Body=first)

    def get(self, key: str) -> bytes:
        return self._fetch(key).data

    def get_range(self, key: str, start: int, length: int) -> bytes:
        return self._fetch(key, start, length).data

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        # The object is read first: an ETag cannot be computed (encryption changes it), and MinIO lets If-Match pass on
        # a missing key. It is read again after a refusal, in case this call's own write came first and lost its reply.
        form, writer, in_doubt, refusal = self._etag_form(), os.urandom(12).hex(), False, ""
        for failures in range(SWAP_ATTEMPTS):
            current = None
            with contextlib.suppress(MissingObject):
                current = self._fetch(key)
            if current and current.metadata.get("writer") == writer:
                return True
            if (current and current.data) != old:
                if in_doubt:
                    break
                return False
            time.sleep(failures and pause(failures))
            condition = {"IfMatch": form.format(current.etag)} if current else {"IfNoneMatch": "*"}
            with s3_failures(self.url):
                try:
                    client().put_object(**self._place(key), Body=new, Metadata={"writer": writer}, **condition)
                    return True
                except ClientError as error:
                    if (refusal := code_of(error)) not in (*REFUSALS, "ConditionalRequestConflict"):
                        raise
                    in_doubt |= may_have_run(error)
        if in_doubt or refusal not in REFUSALS:
            raise Unavailable(f"The store {self.url} did not confirm whether {key} was replaced")
        raise StoreError(
            f"The store {self.url} refused {SWAP_ATTEMPTS} conditional writes of {key} ({refusal}), though the object "
            "had not changed. Check that no cache or proxy in front of it serves old objects or alters ETags"
        )

    def keys(self, prefix: str) -> Iterator[str]:
        with s3_failures(self.url):
            for page in pages(self._bucket, self._prefix + prefix):
                for entry in page.get("Contents", ()):
                    if not entry["Key"].endswith("/"):  # consoles and sync tools mark folders so
                        yield entry["Key"][len(self._prefix) :]

    def delete(self, keys: Iterable[str]) -> None:
        rest = iter(keys)
        while page := [self._prefix + key for key in itertools.islice(rest, PAGE_KEYS)]:
            with s3_failures(self.url):
                self._delete_page(page)

    def warnings(self) -> list[str]:
        self._etag_form()  # so that a server that cannot swap is refused before anything is stored
        return []

    def _etag_form(self) -> str:
        with s3_failures(self.url):
            return etag_form(client(), self._bucket, self._prefix, self.url)

    def _delete_page(self, names: list[str]) -> None:
        """A busy server can accept the request and refuse some of its keys."""
        for attempt in range(1, BUSY_ATTEMPTS + 1):
            objects = [{"Key": name} for name in names]
            reply = client().delete_objects(Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True})
            refusals = [refusal for refusal in reply.get("Errors", ()) if refusal["Code"] != "NoSuchKey"]
            for refusal in refusals:
                if refusal["Code"] not in BUSY_CODES or attempt == BUSY_ATTEMPTS:
                    raise ClientError({"Error": refusal}, "DeleteObjects")
            if not (names := [refusal["Key"] for refusal in refusals]):
                return
            time.sleep(pause(attempt))

    def _put_parts(self, key: str, parts: Iterable[bytearray]) -> None:
        upload = self._place(key)
        with s3_failures(self.url):
            upload["UploadId"] = client().create_multipart_upload(**upload)["UploadId"]
        try:
            sent = []
            for number, part in enumerate(filter(None, parts), 1):
                with s3_failures(self.url):
                    reply = client().upload_part(**upload, PartNumber=number, Body=part)
                sent.append({"PartNumber": number, "ETag": reply["ETag"]})
            with s3_failures(self.url):
                client().complete_multipart_upload(**upload, MultipartUpload={"Parts": sent})
        except BaseException:
            with contextlib.suppress(ClientError, BotoCoreError):
                client().abort_multipart_upload(**upload)
            raise

    def _fetch(self, key: str, start: int = 0, length: int | None = None) -> Fetched:
        with s3_failures(self.url):
            try:
                return fetch(self._bucket, self._prefix + key, start, length)
            except ClientError as error:
                if code_of(error) == "NoSuchKey":
                    raise MissingObject(f"{key} is missing from the store {self.url}") from None
                raise

    def _place(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}
