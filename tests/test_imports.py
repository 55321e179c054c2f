"""A folder is a layer, and imports point down. Late and typing imports count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the bottom up, as in docs/architecture.md.
LAYERS = [
    "support",
    "numerics",
    "data",
    "readers",
    "networks",
    "model",
    "assimilation",
    "simulators",
    "explain",
    "evaluation",
    "runs",
    "plots",
    "training",
    "report",
    "api",
    "callbacks",
    "commands",
    "cli",
    "__main__",
]
# The lowest layer that may use each library.
LIBRARIES = {"matplotlib": "plots", "lightning": "training", "wandb": "training"}


def height(module):
    top, *rest = module.split(".")
    if top == "lit_node":
        return LAYERS.index(rest[0]) if rest else -1
    return LAYERS.index(LIBRARIES[top]) if top in LIBRARIES else -1


def imports():
    files = {}
    for file in [*ROOT.glob("lit_node/**/*.py"), *ROOT.glob("callbacks/*.py")]:
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        files[f"lit_node.{name}" if name.startswith("callbacks") else name] = file
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = f"lit_node.callbacks.{node.module}" if node.level else node.module
                parts = (f"{source}.{alias.name}" for alias in node.names)
                graph[name].update(part if part in files else source for part in parts)
    return graph


def test_imports_point_down():
    graph = imports()
    assert [(a, b) for a, used in graph.items() for b in used if height(b) > height(a)] == []


def test_no_modules_import_each_other():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)


def test_only_the_entry_points_lie_loose():
    loose = {file.name for file in ROOT.glob("lit_node/*.py")}
    assert loose == {"__init__.py", "__main__.py", "cli.py"}
