"""A FieldNetwork's structure, in sentences for the user."""

from lit_node.data.layout import Layout
from lit_node.networks.field.structure import Structure

_WALLS = {
    "held": "is given",
    "tied": "copies its neighbour",
    "value": "has a fixed value just beyond the last point",
    "flux": "is free",
}


def describe(structure: Structure, layout: Layout) -> list[str]:
    names, lines = layout.names, []
    for axis, pair in zip(layout.geometry.axis_names, structure.walls, strict=False):
        for end, wall in zip(("first", "last"), pair or (), strict=False):
            kinds = (f"{name} {_WALLS[kind]}" for name, kind in zip(names, wall.kinds, strict=True))
            lines.append(f"At the {end} {axis}, {', '.join(kinds)}.")
    if kept := [name for name, own in zip(names, structure.conserved, strict=True) if own]:
        lines.append(f"The data conserves the total of {', '.join(kept)}, and so does the model.")
    if structure.components:
        vector = ", ".join(names[channel] for channel, _ in structure.components)
        lines.append(f"({vector}) has no divergence in the data, and the model keeps it so.")
    if structure.driven:
        lines.append("Some values follow the inputs exactly, and the model sets them from those.")
    count, mapped = len(structure.entries), len(structure.mapped)
    places = f", of which {mapped} with a coefficient that depends on place" if mapped else ""
    return [*lines, f"Training chose {count} term{'s' * (count != 1)}{places}."]
