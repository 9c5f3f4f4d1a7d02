"""The public surface, a line for each name.

surface.txt holds what the latest release's docs show of it. At a release, `python -m tests.releases.surface` writes it.
"""

import dataclasses
import inspect
import re
import tempfile
from pathlib import Path

import pydantic
import typer.main

import dumpline
from dumpline.api import cluster, configs, housekeeping
from dumpline.cli.main import application
from dumpline.comparison import answer
from dumpline.compat import mindinsight
from dumpline.config.review import Remark
from dumpline.graph import diff, records, view
from dumpline.housekeeping.pruning import Pruning
from dumpline.query import difference, forecast, hits, nodes, passes, tables, values, verdicts
from dumpline.replay.answer import Output
from dumpline.results.hits import UNCHECKED
from dumpline.results.tiles import ROLLUP
from dumpline.server.app import bare_app
from dumpline.watchpoints.schema import json_schema
from tests.releases import evidence
from tests.shell import ROOT

RECORD = Path(__file__).with_name("surface.txt")
MADE_BY_USERS = {"Dumper", "Recorder", "GraphHandler", "WatchpointHitHandler"}

# These have no public name, so each goes by the call or the command that gives it.
ANSWERS = {
    "runs()[]": verdicts.RunSummary,
    "verify()": housekeeping.Verification,
    "Comparison.first": answer.Departure,
    "Comparison.unmatched[]": answer.Unmatched,
    "Replay.own": Output,
    "Run.graph()": view.GraphView,
    "Run.graph().node()": records.Node,
    "Run.graph().node().inputs[]": records.Edge,
    "Run.graph().search()": records.Page,
    "Run.graph().search()[]": records.Entry,
    "Run.node()": nodes.NodeReport,
    "Run.passes()": passes.Passes,
    "Run.passes().diff()": diff.Diff,
    "Run.passes().diff().changed[]": diff.Change,
    "Run.passes().stages[]": passes.Stage,
    "Run.passes().trace()[]": passes.Sighting,
    "Run.prune()": Pruning,
    "Run.watchpoints()[]": hits.WatchpointSummary,
    "Value.diff()": difference.Difference,
    "Value.non_finite()": values.NonFinite,
}
DOCUMENTS = {
    "config check": configs.ConfigReport,
    "config check remarks[]": Remark,
    "config check forecast": forecast.Forecast,
    "config check forecast.operators[]": forecast.Chosen,
    "retry": cluster.Retried,
    "status": cluster.Status,
    "status runs[]": cluster.RunStatus,
}
TABLES = tables.SCHEMAS | {"rollup": ROLLUP, "unchecked": UNCHECKED, "growth": answer.PAIRS}


def surface():
    lines = [*_command("dumpline", typer.main.get_command(application())), *_http(bare_app().openapi())]
    for module in (dumpline, mindinsight):
        lines += [line for name in module.__all__ for line in _python(name, getattr(module, name))]
    lines += [line for name, kind in ANSWERS.items() for line in _python(name, kind)]
    lines += [f"json {name} {each.name}" for name, kind in DOCUMENTS.items() for each in dataclasses.fields(kind)]
    lines += [f"table {name} {each.name} {each.type}" for name, table in TABLES.items() for each in table]
    lines += [f"variable {name}" for name in re.findall(r"DUMPLINE_[A-Z_0-9]+", manual())]
    with tempfile.TemporaryDirectory() as folder:
        lines += evidence.lines_of(evidence.sample_findings(Path(folder))) | evidence.NEED_PYTORCH
    return {line for line in (*lines, *_watchpoints(json_schema())) if not re.match(r"table \w+ key ", line)}


def manual():
    return "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))


def name_of(line):
    """The word that a program has to write."""
    if line.startswith("table "):
        return line.split()[2]
    line = re.sub(r"(?: is a \w+| argument \d+|(?:=.*)? \((?:keyword|\d+)\))$", "", line)
    return re.findall(r"[\w-]+", re.sub(r"\{.*?}", "", line))[-1]


def shown(lines, text):
    """Those whose names the text shows."""
    words = set(re.findall(r"[\w-]+", text))
    return {line for line in lines if name_of(line) in words}


def documented(lines, text):
    """Commands show their flags with --help, and the manual gives `__all__` and a rollup's columns by a rule."""
    return shown(lines, text) | {
        line for line in lines if re.match(r"command |python \w+$|table rollup |http Rollup", line)
    }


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


def _watchpoints(schema):
    for name, shape in {"file": schema, **schema["$defs"]}.items():
        keys = shape.get("properties", {})
        condition = keys.get("condition", {})
        for each in condition.get("enum") or [condition.get("const", name.lower())]:
            yield from (f"watchpoint {each} {key}" for key in keys)


def _http(document):
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield f"http {method.upper()} {path}"
            asked = (each["name"] for each in route.get("parameters", ()) if each["in"] == "query")
            yield from (f"http {method.upper()} {path} ?{name}" for name in asked)
    for name, shape in document["components"]["schemas"].items():
        yield from (f"http {name}.{field}" for field in shape.get("properties", ()))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(documented(surface(), manual()))))
