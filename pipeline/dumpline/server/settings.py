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

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN},}}", self.token):
            raise BadArgument(
                f"DUMPLINE_TOKEN needs {MIN_TOKEN} or more ASCII characters and no spaces. Make one: {_MAKE_ONE}"
            )
        if not re.fullmatch(r"(?:/[\w~@-][\w.~@-]*)*", self.prefix, re.ASCII):
            raise BadArgument(f"DUMPLINE_PATH_PREFIX is {self.prefix!r}. Give a path such as /tools/dumpline.")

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
