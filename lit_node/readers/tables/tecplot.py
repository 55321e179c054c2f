"""Tecplot's ASCII format, which PIV programs write too, as one table with a row per point."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from lit_node.readers.options import Options
from lit_node.readers.tables.table import Table, tidied
from lit_node.support.errors import UserError, require

_DATA = re.compile(r"^[ \t]*[-+.\d]", re.M)
_CORNERS = {"TRIANGLE": 3, "QUADRILATERAL": 4, "TETRAHEDRON": 4, "BRICK": 8, "LINESEG": 2}
_NEXT_RECORD = r"\b(?:ZONE|DATASETAUXDATA|VARAUXDATA|FILETYPE|TITLE)\b"


def is_tecplot(text: str) -> bool:
    start = text[:5000]
    return bool(re.search(r"(?im)^\s*(?:(?:TITLE|FILETYPE)\s*=.*)?\bVARIABLES\s*=", start))


def parse_tecplot(text: str, path: Path, options: Options) -> Table:
    """Zones are told apart by SOLUTIONTIME, or by their order if they share their points."""
    text = re.sub(r"(?m)^\s*(#|TEXT\b|GEOMETRY\b).*", "", text)
    # ZONE follows the variables on the same line in some files, and may stand in a quoted title.
    quoted = re.sub(r'"[^"\n]*"', lambda found: "_" * len(found[0]), text)
    starts = [found.start() for found in re.finditer(r"(?i)\bZONE\b", quoted)]
    first = _DATA.search(text)
    require(first, f"{path} has no row of numbers. Check that it is whole.")
    starts = starts or [first.start() if first else 0]
    listed = re.split(r"(?i)\bVARIABLES\s*=", text[: starts[0]])[-1]
    listed = re.split(rf"(?i){_NEXT_RECORD}(?=[^\"]*(?:\"[^\"]*\"[^\"]*)*$)", listed)[0]
    names = [a or b or c for a, b, c in re.findall(r"\"([^\"]*)\"|'([^']*)'|([^\s,]+)", listed)]
    require(len(set(names)) == len(names) > 0, f"{path} must name each of its variables once.")

    zones: list[np.ndarray] = []
    times, corners = [], None
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        data = _DATA.search(text, start, end)
        middle = data.start() if data else end
        settings = quoted[start:middle].upper()
        values, cells = _zone(settings, text[middle:end], len(names), zones, path)
        zones.append(values)
        corners = cells if corners is None else corners
        times.append(_setting("SOLUTIONTIME", settings) or _time_in_title(text[start:middle]))
    frame = pd.DataFrame(np.concatenate(zones), columns=names)
    alike = all(np.array_equal(zone[:, 0], zones[0][:, 0]) for zone in zones)
    sizes = list(map(len, zones))
    if all(times) and (len(zones) == 1 or len(set(times)) > 1):
        frame["SOLUTIONTIME"] = np.repeat([float(str(time)) for time in times], sizes)
    elif alike and len(zones) > 1:
        frame["zone number"] = np.repeat(np.arange(len(zones)), sizes)
    frame.index += 1
    return Table(tidied(frame, options.missing), path, options, corners=corners if alike else None)


def _setting(key: str, settings: str) -> str | None:
    found = re.search(rf"\b(?:{key})\s*=\s*([^\s,]+)", settings)
    return found[1] if found else None


def _time_in_title(settings: str) -> str | None:
    found = re.search(r'(?i)\bT\s*=\s*"\s*(?:t|time)\s*=?\s*(\d+\.?\d*(?:e[-+]?\d+)?)', settings)
    return found[1] if found else None


def _zone(
    settings: str, body: str, width: int, earlier: list[np.ndarray], path: Path
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values (point, variable), and the corners of flat cells or tetrahedra if it has those."""
    require(
        "CELLCENTERED" not in settings,
        f"{path} has values at cell centres. Export them at the nodes, or save it as VTK.",
    )
    # 3*0.5 stands for 0.5 three times.
    body = (
        re.sub(r"(\d+)\*(\S+)", lambda m: f"{m[2]} " * min(int(m[1]), 10**7), body)
        if "*" in body
        else body
    )
    shared = _shared(settings, len(earlier))
    own = [n for n in range(width) if n not in shared]
    kind = next((kind for kind in _CORNERS if kind in settings), None)
    try:
        numbers = np.array(body.upper().replace(",", " ").replace("D", "E").split(), float)
        sizes = [_setting(key, settings) for key in (["N|NODES"] if kind else "IJK")]
        count = (
            int(np.prod([int(size or 1) for size in sizes]))
            if any(sizes)
            else len(numbers) // len(own)
        )
        stored, rest = np.split(numbers, [count * len(own)])
        by_variable = "BLOCK" in (_setting("F|DATAPACKING", settings) or "")
        stored = (
            stored.reshape(len(own), count).T if by_variable else stored.reshape(count, len(own))
        )
        values = np.empty((count, width))
        values[:, own] = stored
        for column, zone in shared.items():
            values[:, column] = earlier[zone][:, column]
        cells = rest.reshape(-1, _CORNERS[kind]).astype(int) - 1 if kind else rest.reshape(0)
    except (ValueError, IndexError) as error:
        raise UserError(
            f"Zone {len(earlier) + 1} of {path} does not hold the numbers that its header "
            "announces. Export it again."
        ) from error
    if kind == "QUADRILATERAL":
        cells = np.concatenate([cells[:, :3], cells[:, [0, 2, 3]]])
        cells = cells[(cells != np.roll(cells, 1, 1)).all(1)]
    return values, cells if len(cells) and kind not in ("BRICK", "LINESEG") else None


def _shared(settings: str, zones: int) -> dict[int, int]:
    """VARSHARELIST=([1-2]=1) takes the first two variables from the first zone."""
    found = re.search(r"VARSHARELIST\s*=\s*\(([^)]*)\)", settings)
    shared: dict[int, int] = {}
    for spans, zone in re.findall(r"\[([^\]]*)\](?:\s*=\s*(\d+))?", found[1] if found else ""):
        for low, high in re.findall(r"(\d+)(?:-(\d+))?", spans):
            shared |= dict.fromkeys(
                range(int(low) - 1, min(int(high or low), 10**4)), int(zone or zones) - 1
            )
    return shared
