"""Prints the lowest version of each dependency that pyproject.toml allows, as a requirements file."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["sql"]:
    if floor := re.match(r"([\w-]+)>=([\d.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
