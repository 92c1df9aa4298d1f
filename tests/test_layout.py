"""Imports point down only, and the oracle uses none of the learning code."""

import ast
import re
from pathlib import Path

import acjax

PACKAGE = Path(acjax.__file__).parent
PAGE = (PACKAGE.parent / "docs" / "architecture.md").read_text("utf-8")
TABLE = PAGE.partition("## Layers")[2].partition("## Decisions")[0]
LAYERS = [re.findall(r"`(\w+)/?`", cell) for cell in re.findall(r"^\|.*?\|(.*?)\|", TABLE, re.M)]
LEVEL = {name: -depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports(node):
    """The parts of acjax that a module imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "acjax":
        yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
    if isinstance(node, ast.Import):
        yield from (x.name.split(".")[1] for x in node.names if x.name.startswith("acjax."))
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py")):
        name = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = set(imports(ast.parse(path.read_text("utf-8")))) - {name, "errors"}
        assert all(LEVEL[other] < LEVEL[name] for other in used), (path, used)
        assert not (used and name in ("tabular", "estimators")), (path, used)
