"""The usual dump configs, as the settings in which each differs from the defaults."""

from typing import Any, NamedTuple

_SYNCHRONOUS = {"enable": True, "trans_flag": True}
_ASYNCHRONOUS = {"enable": False, "trans_flag": True}
# MindSpore's default columns cannot count non-finite values.
_COLUMNS = ["max", "min", "avg", "l2norm", "count", "nan count", "negative inf count", "positive inf count"]
_SIGNS = ["zero count", "negative zero count"]


class Preset(NamedTuple):
    common: dict[str, Any]
    e2e: dict[str, Any]


PRESETS = {
    "sync": Preset({"saved_data": "tensor"}, _SYNCHRONOUS),
    "async": Preset({"saved_data": "tensor", "op_debug_mode": 0, "file_format": "npy"}, _ASYNCHRONOUS),
    "kernels": Preset({"saved_data": "tensor", "dump_mode": 1}, _SYNCHRONOUS),
    "statistics": Preset({"saved_data": "statistic", "statistic_category": _COLUMNS + _SIGNS}, _SYNCHRONOUS),
    "overflow": Preset({"saved_data": "tensor", "op_debug_mode": 3}, _SYNCHRONOUS),
}
ALIASES = {"e2e": "sync", "synchronous": "sync", "asynchronous": "async", "selected": "kernels"}
