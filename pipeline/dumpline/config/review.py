"""What MindSpore would refuse in a dump config, and what it would accept and get wrong."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from dumpline.config.choice import Choice
from dumpline.config.dump import COMMON, E2E, DumpConfig, mistakes, unknown_keys
from dumpline.config.iterations import ranges_of
from dumpline.config.kernels import cleaned, is_full_name, regex_in
from dumpline.errors import BadArgument

DEVICES = ("CPU", "GPU", "Ascend")
DIAGNOSTIC_PATH = "MS_DIAGNOSTIC_DATA_PATH"

_REQUIRED = ("dump_mode", "net_name", "iteration", "input_output", "kernels", "support_device")
_SEVERITIES = ("error", "warning", "note")
# Flags, named groups, lookbehind and comments.
_NOT_ECMASCRIPT = re.compile(r"\(\?[^:=!]")
_CLASSES = re.compile(r"\[[^]]*\]")


@dataclass(frozen=True, slots=True)
class Remark:
    severity: Literal["error", "warning", "note"]
    """MindSpore refuses an error. With a warning it runs, and dumps something else than was asked for."""
    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key} {self.text}"


def device_named(name: str) -> str:
    for device in DEVICES:
        if name.strip().lower() == device.lower():
            return device
    raise BadArgument(f"There is no device {name!r}. Choose from: {', '.join(DEVICES)}.")


def review(document: dict[str, Any], device: str | None) -> tuple[DumpConfig, list[Remark]]:
    """The config less any values that cannot be used, and the remarks, gravest first.

    With no `device`, what goes wrong on only some devices is a note.
    """
    config, remarks = _usable(document)
    faulty = {".".join(each.key.split(".")[:2]) for each in remarks}
    found = [Remark("warning", key, text) for key, text in unknown_keys(config)]
    if COMMON not in faulty:
        for rule in (_path, _names, _iteration, _kernels, _modes):
            found += rule(config)
        for devices, remark in _by_device(config):
            if device in devices:
                found.append(remark)
            elif device is None:
                found.append(Remark("note", remark.key, remark.text))
    remarks += [each for each in found if each.key not in faulty]
    return config, sorted(remarks, key=lambda each: _SEVERITIES.index(each.severity))


def _usable(document: dict[str, Any]) -> tuple[DumpConfig, list[Remark]]:
    kept = {name: dict(block) if isinstance(block, dict) else block for name, block in document.items()}
    remarks = []
    try:
        DumpConfig.model_validate(kept)
    except ValidationError as error:
        remarks = [Remark("error", key, text) for key, text in mistakes(error)]
        for each in error.errors():
            name, *inside = map(str, each["loc"])
            (kept[name] if inside else kept).pop(inside[0] if inside else name, None)
    config = DumpConfig.model_validate(kept)
    for name in (COMMON, E2E):
        if isinstance(block := kept.get(name), dict):
            known = type(getattr(config, name)).model_fields
            nulls = [key for key, value in block.items() if value is None and key in known]
            remarks += [Remark("error", f"{name}.{key}", "is null. Give it a value, or leave it out.") for key in nulls]
    if COMMON in kept:
        missing = [key for key in _REQUIRED if key not in document[COMMON]]
        remarks += [_common("error", key, "is missing. MindSpore needs it even where it is unused.") for key in missing]
    return config, remarks


def _common(severity: Literal["error", "warning", "note"], key: str, text: str) -> Remark:
    return Remark(severity, f"{COMMON}.{key}", text)


def _strays(text: str, allowed: str = "") -> str:
    """The characters that MindSpore refuses in a name, in words."""
    words = {".": "a dot", " ": "a space"}
    strays = dict.fromkeys(re.findall(f"[^A-Za-z0-9_{allowed}-]", text))
    return " and ".join(words.get(each, ascii(each)) for each in list(strays)[:5])


def _path(config: DumpConfig) -> Iterator[Remark]:
    path = config.common_dump_settings.path
    if not path and not os.environ.get(DIAGNOSTIC_PATH):
        text = f"is empty, which MindSpore refuses unless the job has {DIAGNOSTIC_PATH} set. It is not set here."
        yield _common("error", "path", text)
        return
    path = path or f"{os.environ[DIAGNOSTIC_PATH]}/debug_dump"
    if not path.startswith("/"):
        yield _common("error", "path", f"must be absolute, but is {path!r:.200}.")
    if strays := _strays(path, "/"):
        yield _common("error", "path", f"has {strays} in {path!r:.200}. MindSpore takes letters, digits, -, _ and /.")


def _names(config: DumpConfig) -> Iterator[Remark]:
    name = config.common_dump_settings.net_name
    if not name:
        yield _common("error", "net_name", "is empty.")
    elif strays := _strays(name):
        yield _common("error", "net_name", f"has {strays}. MindSpore takes letters, digits, - and _.")
    elif name in ("graphs", "execution_order"):
        yield _common("warning", "net_name", "is the name of a folder that MindSpore keeps other files in.")


def _iteration(config: DumpConfig) -> Iterator[Remark]:
    common = config.common_dump_settings
    iteration, first = common.iteration, common.initial_iteration or 0
    if isinstance(iteration, int):
        meant = iteration or "all"
        yield _common("error", "iteration", f'is a number, which only MindSpore 1.2 and older take. Write "{meant}".')
    elif not iteration.strip():
        yield _common("error", "iteration", 'is empty. Write "all", or steps such as "0|5-8".')
    elif iteration != (tidy := iteration.replace(" ", "").lower()):
        yield _common("error", "iteration", f'takes no spaces or capitals. Write "{tidy[:200]}".')
    else:
        ranges = ranges_of(iteration)
        for piece, steps in ranges.items():
            if not steps and (piece or len(ranges) == 1):
                advice = 'A range has both ends, the lower first, as in "5-8".'
                yield _common("warning", "iteration", f'has "{piece[:80]}", which matches nothing. {advice}')
            elif steps and steps[-1] < first:
                text = f'has "{piece}", which matches nothing: initial_iteration is {first}.'
                yield _common("warning", "iteration", text)


def _kernels(config: DumpConfig) -> Iterator[Remark]:
    common = config.common_dump_settings
    entries = list(filter(None, map(cleaned, common.kernels)))
    if common.dump_mode != 1 and entries:
        yield _common("warning", "kernels", f"has no effect, since dump_mode is {common.dump_mode} and not 1.")
    elif common.dump_mode == 1 and not entries:
        yield _common("warning", "kernels", "is empty, so MindSpore dumps every operator, though dump_mode is 1.")
    for entry in entries if common.dump_mode == 1 else ():
        if fault := entry_fault(entry):
            yield _common(fault[0], "kernels", f"has {entry!r:.200}, {fault[1]}")


def entry_fault(entry: str) -> tuple[Literal["error", "warning"], str] | None:
    """Why an entry of `kernels` cannot work, whatever the network."""
    regex = regex_in(entry)
    if regex is not None and _NOT_ECMASCRIPT.search(_CLASSES.sub("", regex)):
        return "error", "but MindSpore's regular expressions have no flags, named groups or lookbehind."
    if regex is not None and "\\" in regex:
        return "warning", "which cannot match, since MindSpore doubles each backslash. Write [0-9] and [.] instead."
    if regex is None and re.search(r"[*?(|]", entry):
        return "warning", "which matches nothing. A pattern is written as name-regex(.*/Conv2D-op.*)."
    if is_full_name(entry) and not ("/" in entry and re.search(r"-op\d+$", entry)):
        advice = f"A full name is like Default/fc-Dense/MatMul-op0. For a part of one, write name-regex(.*{entry}.*)."
        return "warning", f"which is taken for a full name, and matches nothing. {advice[:400]}"
    return None


def _modes(config: DumpConfig) -> Iterator[Remark]:
    common, e2e, choice = config.common_dump_settings, config.e2e_dump_settings, Choice(config)
    if common.overflow_number is not None and not choice.overflow_only:
        yield _common("error", "overflow_number", "is allowed only where op_debug_mode is 3.")
    if common.op_debug_mode and common.dump_mode:
        yield _common("warning", "dump_mode", f"has no effect, since op_debug_mode is {common.op_debug_mode}.")
    if choice.overflow_only and common.input_output:
        yield _common("warning", "input_output", "has no effect: an overflow dump has both inputs and outputs.")
    if common.op_debug_mode == 4 and common.iteration != "all":
        yield _common("warning", "iteration", "has no effect, since op_debug_mode is 4.")
    if common.statistic_category is not None and common.saved_data in (None, "tensor"):
        yield _common("warning", "statistic_category", "has no effect unless saved_data is statistic or full.")
    elif not choice.keeps_tensors and not {"max", "min"} <= set(common.statistic_category or ["max", "min"]):
        counts = {"nan count", "negative inf count", "positive inf count"}
        if not counts <= set(common.statistic_category or ()):
            text = "has neither max and min nor the three counts of NaN and Inf, so no fault can be ruled out."
            yield _common("warning", "statistic_category", text)
    if common.input_output == 1 and not choice.overflow_only:
        yield _common("note", "input_output", "is 1, which also leaves out the weights.")
    if e2e and e2e.stat_calc_mode == "device" and choice.keeps_tensors:
        yield Remark("warning", f"{E2E}.stat_calc_mode", "falls back to host unless saved_data is statistic.")
    if e2e and e2e.sample_num is not None and not e2e.sample_mode:
        yield Remark("warning", f"{E2E}.sample_num", "has no effect unless sample_mode is 1.")
    if config.async_dump_settings:
        yield Remark("note", "async_dump_settings", "is read only by MindSpore 1.2 and older.")


def _by_device(config: DumpConfig) -> Iterator[tuple[tuple[str, ...], Remark]]:
    """Each remark, with the devices on which it holds."""
    common, e2e, choice = config.common_dump_settings, config.e2e_dump_settings, Choice(config)
    hosts, ascend = ("CPU", "GPU"), ("Ascend",)
    statistics = common.saved_data in ("statistic", "full") and common.op_debug_mode != 4
    if statistics:
        yield ("CPU",), _common("error", "saved_data", f"is {common.saved_data}, which MindSpore refuses on CPU.")
    if common.dump_mode == 2:
        text = "is 2, which MindSpore refuses on CPU and GPU. There, give the config to dumpline.Dumper."
        yield hosts, _common("error", "dump_mode", text)
    if choice.overflow_only:
        yield ("CPU",), _common("warning", "op_debug_mode", "asks for overflows, but on CPU every operator is dumped.")
    if common.op_debug_mode == 4:
        yield hosts, _common("warning", "op_debug_mode", "is 4, which has no meaning on CPU and GPU.")
    if not common.support_device:
        yield ("GPU", "Ascend"), _common("warning", "support_device", "is empty, so no GPU or Ascend device dumps.")
    if e2e is None:
        text = "is missing, so on Ascend a recent MindSpore dumps nothing with its default backend."
        yield ascend, Remark("note", E2E, text)
        if common.op_debug_mode is None:
            yield ascend, _common("error", "op_debug_mode", f"is missing. With no {E2E}, Ascend needs it.")
        if common.file_format != "npy" and statistics:
            yield ascend, _common("error", "file_format", f"must be npy for statistics on Ascend with no {E2E}.")
        elif common.file_format != "npy":
            text = "is not npy, so Ascend writes binary files, in which Dumpline cannot read bfloat16 or some layouts."
            yield ascend, _common("note", "file_format", text)
        return
    if e2e.trans_flag is False:
        text = "is false, so Ascend saves tensors in its own padded layouts, of which Dumpline converts only some."
        yield ascend, Remark("note", f"{E2E}.trans_flag", text)
    if e2e.sample_mode:
        yield hosts, Remark("warning", f"{E2E}.sample_mode", "has no effect on CPU and GPU.")
        yield ascend, Remark("note", f"{E2E}.sample_mode", "is 1, so on Ascend a NaN outside the sample is missed.")
    if e2e.stat_calc_mode == "device" and not choice.keeps_tensors:
        yield ("GPU",), Remark("warning", f"{E2E}.stat_calc_mode", "falls back to host on GPU.")
        if lost := sorted(set(common.statistic_category or ()) - {"max", "min", "avg", "l2norm"}):
            text = f"loses {', '.join(lost)} on Ascend, since stat_calc_mode is device."
            yield ascend, _common("warning", "statistic_category", text)
