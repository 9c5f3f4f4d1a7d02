"""A real server on a loopback port, in a thread of the test's own process."""

import contextlib
import socket
import threading

import httpx

from dumpline.server.app import create_app
from dumpline.server.listening import Server
from dumpline.server.settings import Settings
from tests.cluster import wait_for
from tests.shell import strict_json

TOKEN = "a-token-of-some-length"


class Client(httpx.Client):
    def ask(self, path, **parameters):
        answer = self.get(path, params=parameters)
        assert answer.status_code == 200, answer.text
        return strict_json(answer.text)

    def all(self, path, **parameters):
        items, offset = [], 0
        while offset is not None:
            page = self.ask(path, offset=offset, **parameters)
            items, offset = items + page["items"], page["next_offset"]
        assert page["total"] == len(items)
        return items

    def settled(self, run):
        wait_for(lambda: not self.ask(f"/runs/{run}")["progress"]["busy"], "the check to end")

    @property
    def root(self):
        return f"http://127.0.0.1:{self.base_url.port}"


@contextlib.contextmanager
def served(store, *static, port=0, **settings):
    server = Server(create_app(Settings(str(store), **settings), *static))
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with Client(base_url=url, trust_env=False, timeout=60) as client:
                wait_for(lambda: server.started, "the server")
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


def refusal(answer):
    """The status and the code of an answer that has the shape of an error."""
    ((key, error),) = answer.json().items()
    assert (key, list(error), answer.headers["content-type"]) == ("error", ["code", "message"], "application/json")
    assert error["message"]
    return answer.status_code, error["code"]
