"""What a server serves, and to whom."""

import ipaddress
import re
from dataclasses import dataclass, field

from dumpline.errors import BadArgument

MIN_TOKEN = 16
_MAKE_ONE = "export DUMPLINE_TOKEN=$(openssl rand -hex 24)"


@dataclass(frozen=True, slots=True)
class Settings:
    store: str = field(repr=False)
    broker: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    prefix: str = ""
    """The path below which a proxy offers the server, for a proxy that leaves it on requests."""
    hosts: frozenset[str] = frozenset()
    """In lower case, the names besides loopback's that the Host header may have. With a token and none, any."""

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN},}}", self.token):
            raise BadArgument(
                f"DUMPLINE_TOKEN needs {MIN_TOKEN} or more ASCII characters and no spaces. Make one: {_MAKE_ONE}"
            )
        if not re.fullmatch(r"(?:/[\w~@-][\w.~@-]*)*", self.prefix, re.ASCII):
            raise BadArgument(f"DUMPLINE_PATH_PREFIX is {self.prefix!r}. Give a path such as /tools/dumpline.")
        for host in self.hosts:
            if not re.fullmatch(r"[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*", host):
                raise BadArgument(f"DUMPLINE_ALLOWED_HOSTS has {host!r}. Give names with no scheme, port or wildcard.")

    def answers_to(self, host: str) -> bool:
        """Any site can point a name of its own at this machine. Only a secret token would keep its pages out then."""
        return is_loopback(host) or host.lower() in self.hosts or (self.token is not None and not self.hosts)

    def require_fit_for(self, host: str) -> None:
        if self.token is None and not is_loopback(host):
            raise BadArgument(
                f"Other machines could reach {host!r}, so the server needs a token. Make one: {_MAKE_ONE}"
            )


def is_loopback(host: str) -> bool:
    """No name is looked up: what it stands for can change."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
