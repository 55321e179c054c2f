import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Above the numerics, from the bottom up.
LAYERS = [
    ("matplotlib", "lit_node.plots", "lit_node.report", "lit_node.explanation"),
    (
        *(
            "lightning",
            "wandb",
            "lit_node.callbacks",
            "lit_node.module",
            "lit_node.data.datamodule",
        ),
        *(f"lit_node.runs.{name}" for name in ("loggers", "strategy", "wandb")),
    ),
    ("lit_node.cli", "lit_node.commands", "lit_node.__main__"),
]


def layer(module):
    return max((n + 1 for n, names in enumerate(LAYERS) if module.startswith(names)), default=0)


def imports():
    graph = {}
    for file in [*ROOT.glob("lit_node/**/*.py"), *ROOT.glob("callbacks/*.py")]:
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found = graph[f"lit_node.{name}" if name.startswith("callbacks") else name] = set()
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ImportFrom):
                found.add(f"lit_node.callbacks.{node.module}" if node.level else node.module)
            elif isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
    return graph


def test_imports_point_one_way():
    graph = imports()
    assert [(a, b) for a, used in graph.items() for b in used if layer(b) > layer(a)] == []
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)
