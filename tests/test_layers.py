"""Imports point down the layers with no cycle, and only the adapter for hIPPYlib needs FEniCS."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

import hippylib_mud

PACKAGE = Path(hippylib_mud.__file__).parent
LAYERS = [
    "core", "dense", "tables", "algorithms", "sampling", "design", "population", "prediction", "output",
    "functions", "fenics", "installation", "adapters", "options", "result", "report", "driver", "planning",
    "__init__", "problems",
]  # fmt: skip
FROM_PIP = {"numpy", "scipy", "matplotlib", "tqdm", "lazy_loader", "h5py"}
FENICS = {"dolfin", "hippylib", "petsc4py", "mpi4py", "ufl", "FIAT", "ffc", "threadpoolctl"}
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """The package's own modules and the outside packages that a file imports, anywhere in it."""
    own, outside = set(), set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for name in node.names:
                own.add(next(found for found in (base, (*base, name.name), (*base, "__init__")) if found in MODULES))
        elif isinstance(node, ast.ImportFrom):
            outside.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Import):
            outside |= {name.name.partition(".")[0] for name in node.names}
    return own, outside - set(sys.stdlib_module_names)


@pytest.mark.parametrize("module", MODULES, ids=".".join)
def test_a_module_imports_only_what_its_layer_may(module):
    own, outside = imports(module)
    assert {other[0] for other in own} <= set(LAYERS[: LAYERS.index(module[0]) + 1])
    optional = {"mpi4py"} if module == ("core", "parallel") else set()
    assert outside <= FROM_PIP | optional | (FENICS if module[0] in ("fenics", "problems") else set())


def test_there_is_no_cycle():
    graphlib.TopologicalSorter({module: imports(module)[0] for module in MODULES}).prepare()
