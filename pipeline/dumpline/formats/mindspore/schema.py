"""Message classes for the graph files.

They come from a compiled descriptor and not from generated code, which would tie users to one protobuf release.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


@cache
def message_class(name: str, schema: str = "debug_graph") -> Any:
    return message_factory.GetMessageClass(_pool(schema).FindMessageTypeByName(f"dumpline.{schema}.{name}"))


@cache
def _pool(schema: str) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    compiled = files("dumpline.formats.mindspore").joinpath(f"{schema}.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool
