"""Running Lua on the broker. Unlike MULTI, a script is both atomic and allowed on a full Redis."""

from typing import Any

from dumpline.blobs.redis_client import connect, key_prefix, redis_failures


class Script:
    """Touches no server until it is called. Its one key is `name` after the URL's prefix."""

    def __init__(self, url: str, name: str, source: str) -> None:
        self._url, self._key = url, key_prefix(url) + name
        self._run = connect(url).register_script(source)

    def __call__(self, *arguments: str | bytes | int) -> Any:
        with redis_failures(self._url, "broker"):
            return self._run([self._key], arguments)
