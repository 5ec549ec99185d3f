"""Print constraints that pin what the tests install to the lowest versions declared."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["html"] + extras["models"] + extras["test"]:
    if ">=" in requirement:
        print(requirement.replace(">=", "=="))
