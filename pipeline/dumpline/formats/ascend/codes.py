"""The numbers and names by which Ascend's files give types and formats."""

from dumpline.errors import BadFile

_DTYPES = {
    **dict(enumerate(["float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint32"], 1)),
    10: "uint64",
    11: "bool",
    12: "float64",
    16: "complex64",
    17: "complex128",
    18: "int8",
    19: "int16",
    20: "int32",
    21: "uint8",
    22: "uint16",  # the quantized types' integers
    27: "bfloat16",
    34: "float8_e5m2",
    35: "float8_e4m3fn",
}
_UNMEASURED = {28: "int4", 29: "uint1", 30: "int2", 31: "uint2", 32: "complex32", 33: "hifloat8", 36: "float8_e8m0"}
_UNMEASURED |= {37: "float6_e3m2", 38: "float6_e2m3", 39: "float4_e2m1", 40: "float4_e1m2"}
_SPELLINGS = {"float": "float32", "half": "float16", "double": "float64", "bf16": "bfloat16"}
_SPELLINGS |= {f"q{name}": name for name in ("int8", "int16", "int32", "uint8", "uint16")}
_NOT_NUMBERS = {0: "undefined", 13: "string", 14: "dual sub int8", 15: "dual sub uint8", 23: "resource"}
_NOT_NUMBERS |= {24: "string ref", 25: "dual", 26: "variant"}
_FORMATS = """
    NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE
    FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0
    BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT
    HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC
    FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED
"""
_FORMAT_NAMES = dict(enumerate(_FORMATS.split()))


def dtype_named(code: int) -> str:
    if code in _DTYPES:
        return _DTYPES[code]
    if code in _NOT_NUMBERS:
        raise BadFile(f"has the type {_NOT_NUMBERS[code]}, whose values are not numbers that Dumpline measures")
    if code in _UNMEASURED:
        raise BadFile(f"has the type {_UNMEASURED[code]}, which Dumpline doesn't measure")
    raise BadFile(f"has the unknown type code {code}. With file_format npy, MindSpore converts such tensors itself")


def dtype_spelled(name: str) -> str:
    """Dumpline's name for a type such as `DT_FLOAT`, `BF16` or `Float32`. One that it doesn't know keeps its own."""
    name = name.lower().removeprefix("dt_")
    return _SPELLINGS.get(name, name)


def format_named(code: int) -> str:
    return _FORMAT_NAMES.get(code, f"number {code}")
