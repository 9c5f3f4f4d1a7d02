"""Builds the C kernel. The rest of the packaging is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup  # type: ignore[import-untyped]

NATIVE = Path("pipeline/dumpline/kernel/native")

kernel = Extension(
    "dumpline.kernel._native",
    sources=sorted(path.as_posix() for path in NATIVE.glob("*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.glob("*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    # -O3 and -fno-math-errno let the plain loops vectorise. -fno-fast-math overrides a user's CFLAGS, under which
    # the compiler could assume that there are no NaNs.
    extra_compile_args=["-std=c11", "-O3", "-fno-fast-math", "-fno-math-errno", "-fvisibility=hidden"],
    libraries=["m"],
    # Without a compiler the install still succeeds, on the NumPy kernel.
    optional=True,
)

setup(
    ext_modules=[kernel],
    exclude_package_data={"": ["*.c", "*.h"]},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
