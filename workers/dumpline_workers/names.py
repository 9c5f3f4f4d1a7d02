"""How the roster and the ledger name a process."""

import os
import socket


def process_name(pid: int | None = None) -> str:
    return f"{socket.gethostname()}:{pid or os.getpid()}"
