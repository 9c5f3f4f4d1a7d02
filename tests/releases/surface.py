"""The public surface, a line for each name. `python -m tests.releases.surface` adds what is new to surface.txt."""

import dataclasses
import inspect
from pathlib import Path

import pydantic
import typer.main

import dumpline
from dumpline.cli.main import application
from dumpline.compat import mindinsight
from dumpline.graph.view import GraphView
from dumpline.query.passes import Passes
from dumpline.server.app import bare_app

RECORD = Path(__file__).with_name("surface.txt")
MADE_BY_USERS = {"Dumper", "Recorder", "GraphHandler", "WatchpointHitHandler"}


def surface():
    lines = [*_command("dumpline", typer.main.get_command(application())), *_http(bare_app().openapi())]
    for module in (dumpline, mindinsight):
        lines += [line for name in module.__all__ for line in _python(name, getattr(module, name))]
    return {*lines, *_python("Run.graph()", GraphView), *_python("Run.passes()", Passes)}


def _python(name, thing):
    yield f"python {name}"
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from _arguments(name, thing)
    elif inspect.isclass(thing) and str(thing.__module__).startswith("dumpline"):
        if name in MADE_BY_USERS:
            yield from _arguments(name, thing)
        if issubclass(thing, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in thing.__bases__)
        fields = [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        fields += thing.model_fields if issubclass(thing, pydantic.BaseModel) else []
        for member in {*vars(thing), *fields}:
            if not member.startswith(("_", "model_")):
                yield from _python(f"{name}.{member}", getattr(thing, member, None))


def _arguments(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else position
        default = ... if type(each.default) is object else each.default
        yield f"python {name} takes {each.replace(annotation=each.empty, default=default)} ({place})"


def _command(name, command):
    yield f"command {name}"
    for position, each in enumerate(command.params):
        for flag in [*each.opts, *each.secondary_opts]:
            yield f"command {name} {flag if flag.startswith('-') else f'argument {position}'}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)


def _http(document):
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield f"http {method.upper()} {path}"
            asked = (each["name"] for each in route.get("parameters", ()) if each["in"] == "query")
            yield from (f"http {method.upper()} {path} ?{name}" for name in asked)
    for name, shape in document["components"]["schemas"].items():
        yield from (f"http {name}.{field}" for field in shape.get("properties", ()))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted({*RECORD.read_text().splitlines(), *surface()})))
