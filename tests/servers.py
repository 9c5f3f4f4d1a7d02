"""Real Redis and MinIO servers on loopback ports, as classes for tests and benchmarks and as pytest fixtures.

with RedisServer(folder, password="secret", aof=True) as server:
    server.kill()
    server.start()  # the same port and data
"""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import pytest

INSTALLED = Path(__file__).resolve().parents[1] / ".servers" / "bin"
START_SECONDS = 60
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
S3_DOMAIN = "s3.test"
"""MinIO takes BUCKET.s3.test in a Host header. The name resolves nowhere, so it is reached through a proxy."""


def find_program(name: str) -> str:
    """Skips the test where the program is missing, or fails it in CI."""
    if path := shutil.which(name) or shutil.which(name, path=INSTALLED):
        return path
    advice = f"{name} is not on PATH or in {INSTALLED}. Install it, or run scripts/install-servers (needs micromamba)"
    if os.environ.get("CI"):
        pytest.fail(advice, pytrace=False)
    pytest.skip(advice)


def free_port() -> int:
    """Below the ports that outgoing connections take, so that it stays free while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed certificate for 127.0.0.1 and its key, under the names that MinIO looks for."""
    folder.mkdir(parents=True, exist_ok=True)
    certificate, key = folder / "public.crt", folder / "private.key"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=dumpline-test -addext subjectAltName=IP:127.0.0.1"
    command = [find_program("openssl"), *request.split(), "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def aws_env(endpoint: str) -> dict[str, str]:
    """Settings under which boto3 finds no real account and no other host."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])),
    }


class Server:
    """One process, whose port and data outlast its restarts."""

    ready_line: bytes

    def __init__(self, folder: str | os.PathLike[str], *, tls: bool) -> None:
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.certificate: Path | None = None
        self.key: Path | None = None
        if tls:
            self.certificate, self.key = make_certificate(self.folder / "certs")
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def env(self) -> dict[str, str]:
        """The variables that a client needs."""
        return {}

    def start(self) -> Self:
        assert self.process is None, "the server is already running"
        command, env = self._command()
        log = self.folder / "server.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            # The log, unlike an open port, shows that it is this process that listens.
            deadline = time.monotonic() + START_SECONDS
            while self.ready_line not in log.read_bytes():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
                time.sleep(0.01)
            self._prepare()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """SIGTERM, on which Redis writes out its log."""
        if self.process:
            self.process.terminate()
            self.process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        self.kill()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Connections are accepted, and nothing is answered."""
        process = self.process
        assert process, "the server is not running"
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def _command(self) -> tuple[list[str], dict[str, str]]:
        raise NotImplementedError

    def _prepare(self) -> None:
        pass


class RedisServer(Server):
    ready_line = b"Ready to accept connections"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        password: str | None = None,
        tls: bool = False,
        aof: bool = False,
        maxmemory: int | str = 0,
        policy: str = "noeviction",
        options: Sequence[str] = (),
    ) -> None:
        """`options` are further arguments of redis-server."""
        self._program = find_program("redis-server")
        super().__init__(folder, tls=tls)
        self.password = password
        self._options = [
            *("--appendonly", "yes" if aof else "no", "--maxmemory", str(maxmemory), "--maxmemory-policy", policy),
            *options,
        ]

    @property
    def url(self) -> str:
        return self.url_of(0)

    def url_of(self, db: int, **options: object) -> str:
        if self.certificate:
            options = {"ssl_ca_certs": self.certificate, "ssl_cert_reqs": "required", **options}
        user = f":{quote(self.password, safe='')}@" if self.password else ""
        url = f"{'rediss' if self.certificate else 'redis'}://{user}127.0.0.1:{self.port}/{db}"
        return f"{url}?{urlencode(options)}" if options else url

    def client(self, db: int = 0) -> Any:
        """A plain client, for looking behind Dumpline's back."""
        import redis

        return redis.Redis.from_url(self.url_of(db), protocol=2)

    def _command(self) -> tuple[list[str], dict[str, str]]:
        command = [self._program, "--bind", "127.0.0.1", "--save", "", "--dir", str(self.folder)]
        if self.certificate:
            command += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", str(self.certificate), "--tls-key-file", str(self.key)]
            command += ["--tls-ca-cert-file", str(self.certificate)]
        else:
            command += ["--port", str(self.port)]
        if self.password:
            command += ["--requirepass", self.password]
        return command + self._options, dict(os.environ)


class S3Server(Server):
    """MinIO, with one bucket."""

    ready_line = b"API: http"
    bucket = "dumpline"

    def __init__(self, folder: str | os.PathLike[str], *, tls: bool = False) -> None:
        self._program = find_program("minio")
        super().__init__(folder, tls=tls)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"s3://{self.bucket}"

    @property
    def env(self) -> dict[str, str]:
        """Outside pytest, first drop any other AWS_* variables: some of them take precedence."""
        return aws_env(self.endpoint) | ({"AWS_CA_BUNDLE": str(self.certificate)} if self.certificate else {})

    def use(self, monkeypatch: pytest.MonkeyPatch) -> str:
        """Points this process and its children at the server, and returns the URL of a fresh prefix."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return f"{self.url}/{uuid.uuid4().hex[:12]}"

    def client(self, service: str = "s3") -> Any:
        """A plain client, for looking behind Dumpline's back."""
        import boto3
        from botocore.config import Config

        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            verify=str(self.certificate) if self.certificate else None,
            config=Config(proxies={}, retries={"mode": "standard", "total_max_attempts": 6}),
        )

    def _command(self) -> tuple[list[str], dict[str, str]]:
        command = [self._program, "server", str(self.folder / "data"), "--address", f"127.0.0.1:{self.port}"]
        env = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_DOMAIN": S3_DOMAIN,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        return [*command, "--certs-dir", str(self.folder / "certs")], env

    def _prepare(self) -> None:
        client = self.client()
        with contextlib.closing(client), contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=self.bucket)


@pytest.fixture(scope="session", autouse=True)
def _no_real_aws() -> Iterator[None]:
    """A test that asks for no S3 server gets a port that is held and refuses connections."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in aws_env(f"http://127.0.0.1:{held.getsockname()[1]}").items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedisServer]:
    """Shared, and set up so that it draws no warning. A test that stops a server starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis"), aof=True) as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Server]:
    """Shared. A test that stops a server starts its own."""
    with S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server
    shutil.rmtree(server.folder)


@pytest.fixture
def redis_url(redis_server: RedisServer) -> str:
    """Database 0 of the shared server, with every database emptied."""
    with redis_server.client() as client:
        client.flushall()
    return redis_server.url


@pytest.fixture
def s3_url(s3_server: S3Server, monkeypatch: pytest.MonkeyPatch) -> str:
    return s3_server.use(monkeypatch)
