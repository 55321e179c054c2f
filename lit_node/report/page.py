"""One HTML file that holds all it shows."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from lit_node import __version__
from lit_node.support.files import write_text

# The heading of the answer that the page sets apart, above the others.
FAILED = "Read this first"


@dataclass
class Section:
    title: str
    text: Sequence[str] = ()
    table: tuple[Sequence[str], Sequence[Sequence[str]]] | None = None
    images: Sequence[Path] = field(default_factory=list)
    folded: bool = False
    # As equations.json holds them.
    equations: Mapping[str, Any] = field(default_factory=dict)


def write_page(
    file: Path, title: str, lead: str, verdict: Mapping[str, str], sections: Iterable[Section]
) -> Path:
    environment = Environment(loader=PackageLoader("lit_node.report", "."), autoescape=True)
    environment.filters["embedded"] = _embedded
    filled = [each for each in sections if each.text or each.table or each.images]
    content = {"title": title, "lead": lead, "verdict": verdict, "sections": filled}
    write_text(
        file,
        environment.get_template("page.html").render(content, version=__version__, failed=FAILED),
    )
    return file


def _embedded(image: Path) -> str:
    return f"data:image/{image.suffix[1:]};base64,{base64.b64encode(image.read_bytes()).decode()}"
