"""The token, and the cookie that stands for it in a browser, whose EventSource can send no header."""

import hashlib
import hmac
import time

from starlette.requests import HTTPConnection

SESSION_SECONDS = 7 * 86_400


class Keyholder:
    """It keeps no sessions, so servers with one token accept each other's, and a new token ends them all."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        # Browsers share a host's cookies among its ports.
        self.cookie = f"dumpline-{self._signed('name')[:8]}"

    def has_token(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        digests = (hashlib.sha256(each).digest() for each in (given.strip().encode(), self._token))
        return hmac.compare_digest(*digests) and scheme.lower() == "bearer"

    def has_session(self, request: HTTPConnection) -> bool:
        end, _, signature = request.cookies.get(self.cookie, "").partition(".")
        return hmac.compare_digest(signature.encode(), self._signed(f"until {end}").encode()) and int(end) > time.time()

    def session(self) -> str:
        end = int(time.time()) + SESSION_SECONDS
        return f"{end}.{self._signed(f'until {end}')}"

    def _signed(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()
