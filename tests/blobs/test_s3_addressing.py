"""Servers that need the bucket in the host name. The proxy takes every request, so no name is ever resolved."""

import re
import socket

import numpy as np
import pytest

import dumpline
from dumpline.blobs import s3_addressing
from dumpline.blobs.s3 import PART_BYTES
from dumpline.blobs.urls import open_blobs
from dumpline.errors import BadArgument
from tests.s3_proxy import refusal
from tests.servers import S3_DOMAIN


@pytest.fixture
def refused(proxy, monkeypatch):
    """The requests that had the bucket in their path."""
    resolve, requests = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    def rule(request):
        if request.headers["host"] == f"dumpline.{S3_DOMAIN}":
            return None
        requests.append(request)
        return refusal(403, proxy.code)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("http_proxy", proxy.endpoint)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{S3_DOMAIN}")
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", f"a-client-for-{proxy.server_port}")
    proxy.rule, proxy.code = rule, "VirtualHostDomainRequired"
    return requests


def set_style(style, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[default]\ns3 =\n  addressing_style = {style}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))


def use_as_store(url):
    blobs = open_blobs(url)
    assert list(blobs.keys("a/")) == []
    blobs.put("a/é ?#", bytes(PART_BYTES + 1))
    assert blobs.swap("a/2", None, b"1") and blobs.swap("a/2", b"1", b"2")
    assert blobs.get_range("a/é ?#", PART_BYTES, 9) == b"\0"
    blobs.delete(["a/é ?#"])
    assert {key: blobs.get(key) for key in blobs.keys("a/")} == {"a/2": b"2"}


@pytest.mark.parametrize("code", ["VirtualHostDomainRequired", "SecondLevelDomainForbidden"])
def test_a_server_has_to_ask_for_virtual_hosts_only_once(proxy, refused, s3_url, code):
    proxy.code = code
    use_as_store(s3_url)
    assert len(refused) == 1


def test_a_dump_is_read_from_such_a_server(refused, s3_url, s3_server, tmp_path):
    np.save(tmp_path / "x.npy", values := np.arange(600_000, dtype="f4"))
    key = f"{s3_url.rpartition('/')[2]}/step_0/x.npy"
    s3_server.client().put_object(Bucket=s3_server.bucket, Key=key, Body=(tmp_path / "x.npy").read_bytes())
    run = dumpline.analyze(s3_url, store=tmp_path / "store", concurrency=1)
    assert np.array_equal(run.value("x", step=0).read("-5:"), values[-5:])
    assert len(refused) == 1


def test_a_known_server_never_has_to_ask(refused, s3_url, monkeypatch):
    monkeypatch.setattr(s3_addressing, "_KNOWN_HOSTS", re.compile(re.escape(S3_DOMAIN)))
    use_as_store(s3_url)
    assert refused == []


def test_the_aws_setting_chooses_virtual_hosts(refused, s3_url, tmp_path, monkeypatch):
    set_style("virtual", tmp_path, monkeypatch)
    use_as_store(s3_url)
    assert refused == []


@pytest.mark.parametrize("obstacle", ["setting", "address"])
def test_what_rules_out_virtual_hosts_is_named(proxy, refused, s3_url, tmp_path, monkeypatch, obstacle):
    if obstacle == "setting":
        set_style("path", tmp_path, monkeypatch)
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
    with pytest.raises(BadArgument, match=r"needs the bucket in the host name .* IP address.* addressing_style"):
        open_blobs(s3_url).get("a")
    assert len(refused) == 1


@pytest.mark.parametrize(
    ("host", "known"),
    [
        ("obs.cn-north-4.myhuaweicloud.com", True),
        ("obs.eu-west-101.myhuaweicloud.eu:443", True),
        ("oss-cn-hangzhou-internal.aliyuncs.com", True),
        ("cos.ap-beijing.myqcloud.com", True),
        ("lab.obs.cn-north-4.myhuaweicloud.com", False),
        ("minio.test:9000", False),
    ],
)
def test_the_known_services_are_told_by_their_names(host, known):
    request = {"url": f"https://{host}/team?list-type=2"}  # only text: nothing is sent
    s3_addressing.VirtualHosts(f"https://{host}").before_call(params=request)
    assert request["url"] == (f"https://team.{host}/?list-type=2" if known else f"https://{host}/team?list-type=2")
