"""A store in an S3 bucket: the same keys as in a folder, below the URL's prefix."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from botocore.exceptions import BotoCoreError, ClientError

from dumpline.blobs.pieces import in_pieces
from dumpline.blobs.s3_client import ATTEMPTS, Fetched, client, code_of, fetch, pages, s3_failures, split_url
from dumpline.errors import MissingObject, Unavailable

PART_BYTES = 16 << 20
"""S3 takes 10,000 parts, so an object can reach 156 GiB."""
PAGE_KEYS = 1000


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
        for _ in range(ATTEMPTS):
            condition = {"IfNoneMatch": "*"}
            if old is not None:
                # An ETag cannot be computed (encryption changes it), and MinIO lets If-Match pass on a missing key.
                try:
                    current = self._fetch(key)
                except MissingObject:
                    return False
                if current.data != old:
                    return False
                condition = {"IfMatch": current.etag}
            with s3_failures(self.url):
                try:
                    client().put_object(**self._place(key), Body=new, **condition)
                    return True
                except ClientError as error:
                    if code_of(error) not in ("PreconditionFailed", "NoSuchKey", "ConditionalRequestConflict"):
                        raise
                    if error.response["ResponseMetadata"].get("RetryAttempts"):
                        break  # it may have lost to its own first attempt, whose reply never came
                    if code_of(error) != "ConditionalRequestConflict":
                        return False
        raise Unavailable(f"The store {self.url} did not confirm whether {key} was replaced")

    def keys(self, prefix: str) -> Iterator[str]:
        with s3_failures(self.url):
            for page in pages(self._bucket, self._prefix + prefix):
                for entry in page.get("Contents", ()):
                    if not entry["Key"].endswith("/"):  # consoles and sync tools mark folders so
                        yield entry["Key"][len(self._prefix) :]

    def delete(self, keys: Iterable[str]) -> None:
        rest = iter(keys)
        while page := [{"Key": self._prefix + key} for key in itertools.islice(rest, PAGE_KEYS)]:
            with s3_failures(self.url):
                reply = client().delete_objects(Bucket=self._bucket, Delete={"Objects": page, "Quiet": True})
                for refusal in reply.get("Errors", ()):
                    if refusal["Code"] != "NoSuchKey":
                        raise ClientError({"Error": refusal}, "DeleteObjects")

    def warnings(self) -> list[str]:
        return []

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
