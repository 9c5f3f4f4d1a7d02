"""Builds the C kernel and the web interface. The rest of the packaging is in pyproject.toml."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup  # type: ignore[import-untyped]
from setuptools.command.build_py import build_py  # type: ignore[import-untyped]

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


class BuildWithInterface(build_py):  # type: ignore[misc]
    """Without npm, or if it fails, the install still succeeds, and `dumpline serve` says what is missing."""

    def run(self) -> None:
        super().run()
        static = Path("pipeline" if self.editable_mode else self.build_lib, "dumpline/server/static").resolve()
        with tempfile.TemporaryDirectory() as scratch:  # a developer's node_modules is left as it is
            web = shutil.copytree("web", Path(scratch, "web"), ignore=shutil.ignore_patterns("node_modules"))
            try:
                subprocess.run(["npm", "ci", "--omit=dev", "--ignore-scripts"], cwd=web, check=True)
                subprocess.run(["npm", "run", "build", "--", "--outDir", static], cwd=web, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                self.warn(f"The web interface is left out: {error}")


setup(
    cmdclass={"build_py": BuildWithInterface},
    ext_modules=[kernel],
    exclude_package_data={"": ["*.c", "*.h"]},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
