"""Putting the bucket in the host name, for servers that refuse it in the path, where botocore puts it."""

import re
from typing import Any
from urllib.parse import urlsplit

REFUSALS = ("VirtualHostDomainRequired", "SecondLevelDomainForbidden", "PathStyleDomainForbidden")
"""What Huawei OBS, Alibaba OSS and Tencent COS answer to a bucket in the path."""

# Their answer cannot be relied on: OBS also answers NoSuchKey to such a request.
_KNOWN_HOSTS = re.compile(
    r"obs\.[\w-]+\.myhuaweicloud\.(com|eu)|(s3\.)?oss-[\w-]+\.aliyuncs\.com|cos\.[\w-]+\.myqcloud\.com"
)


class VirtualHosts:
    """Handles one client's events, and remembers whether its server has asked for virtual hosts."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = urlsplit(endpoint)
        self._path_style = re.compile(re.escape(endpoint.rstrip("/")) + r"/([a-z0-9][a-z0-9.-]*)(?:/|(?=\?)|$)(.*)")
        host = self._endpoint.hostname or ""
        self._possible = not re.fullmatch(r"[\d.]*|.*:.*", host)  # an IP address has no subdomains
        self._needed = bool(_KNOWN_HOSTS.fullmatch(host))

    def before_call(self, *, params: dict[str, Any], **_: object) -> None:
        if self._needed:
            self._move_bucket(params)

    def needs_retry(self, *, response: Any, request_dict: dict[str, Any], **_: object) -> int | None:
        """A request is sent again at most once, since its bucket is then no longer in the path."""
        if self._possible and response and response[1].get("Error", {}).get("Code") in REFUSALS:
            self._needed = True
            if self._move_bucket(request_dict):
                return 0
        return None

    def _move_bucket(self, request: dict[str, Any]) -> bool:
        if match := self._path_style.fullmatch(request["url"]):
            scheme, host, path = self._endpoint[:3]
            request["url"] = f"{scheme}://{match[1]}.{host}{path.rstrip('/')}/{match[2]}"
        return bool(match)
