"""Write fastope/__init__.pyi, from which editors show each public call's options and meanings."""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import fastope

STUB = Path(fastope.__file__).with_suffix(".pyi")
# Ruff removes the imports that go unused.
HEADER = """# Written by .ci/stub.py from the declarations in fastope/options.
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Optional, Union
import pyarrow
from fastope.policies.base import Policy
from fastope.storage import FilePath
"""

imports, functions = [], []
for name in fastope.__all__:
    public = getattr(fastope, name)
    if "__signature__" not in vars(public):  # its source says it all
        imports.append(f"from {public.__module__} import {name} as {name}")
        continue
    signature = str(inspect.signature(public))
    for module, kind in re.findall(r"(fastope\.[\w.]+)\.(\w+)", signature):
        imports += [] if kind in fastope.__all__ else [f"from {module} import {kind}"]
    signature = re.sub(r"\b(fastope|collections|typing|os)(\.[a-z_]+)*\.", "", signature)
    signature = re.sub(r"ForwardRef\('(.*?)'\)", r"\1", signature)
    docstring = textwrap.indent(f'"""{public.__doc__}\n"""', "    ")
    functions.append(f"def {name}{signature.replace('NoneType', 'None')}:\n{docstring}\n")

STUB.write_text("\n".join([HEADER, *imports, "__version__: str", *functions]), encoding="utf-8")
for step in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
    subprocess.run([sys.executable, "-m", "ruff", *step, "--quiet", STUB], check=True)
