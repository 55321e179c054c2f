"""The data files that a path, a folder or a pattern stands for."""

import glob
import re
from pathlib import Path

from lit_node.readers.formats import INDEXES, SUFFIXES, kind_of_folder, suffix_of
from lit_node.readers.notes import note, some
from lit_node.support.errors import require

_ABOUT_THE_DATA = re.compile(r"(read_?me|licen[cs]e)(\.\w+)?$", re.IGNORECASE)
_NO_DATA = {".png", ".jpg", ".tif", ".tiff", ".pdf", ".md", ".py", ".m", ".json", ".yaml"}


def find_files(path: Path) -> list[Path]:
    """In the order of their names, with numbers compared as numbers."""
    if path.is_file() or (path.is_dir() and kind_of_folder(path)):
        return [path]
    if path.is_dir():
        files = _in_folder(path)
    else:
        files = [Path(name) for name in glob.glob(str(path))]  # noqa: PTH207
        require(files, f"There is no file {path}. Check the path.")
        files = [file for each in files for file in _mesh_run(each) or [each]]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _mesh_run(path: Path) -> list[Path]:
    """The mesh files of a folder that is one run among several."""
    plain = path.is_dir() and not kind_of_folder(path)
    holds = plain and any(suffix_of(each) in SUFFIXES["meshes"] for each in path.iterdir())
    return _in_folder(path) if holds else []


def _in_folder(folder: Path) -> list[Path]:
    # Spreadsheets leave ~$ files beside the open ones.
    files = [each for each in folder.iterdir() if not each.name.startswith((".", "~$"))]
    files = [each for each in files if not _ABOUT_THE_DATA.match(each.name)]
    known = {suffix for suffixes in SUFFIXES.values() for suffix in suffixes}
    suffixes = {suffix_of(each) for each in files} & known
    suffixes = next(filter(None, map(suffixes.intersection, INDEXES)), suffixes)
    if not suffixes and (cases := [each for each in files if kind_of_folder(each)]):
        return cases
    # OpenFOAM writes what it samples into a folder for each time.
    if files and all(each.is_dir() and re.fullmatch(r"[\d.e+-]+", each.name) for each in files):
        found = [file for each in files for file in each.iterdir() if file.is_file()]
        names = sorted({file.name for file in found})
        require(
            len(names) == 1,
            f"Choose one of {some(names) or 'its files'} by a pattern such as '{folder}/*/NAME'.",
        )
        return found
    if not suffixes and (runs := [file for each in files for file in _mesh_run(each)]):
        return runs
    # Loggers give text any suffix, or none.
    suffixes = suffixes or {suffix_of(each) for each in files if each.is_file()} - _NO_DATA
    require(
        len(suffixes) == 1,
        f"{folder} must hold data files of one kind, and has {sorted(suffixes) or 'none'}. "
        f"Give a pattern such as '{folder}/*.csv'.",
    )
    found = [
        each
        for each in files
        if suffix_of(each) in suffixes and (each.is_file() or kind_of_folder(each))
    ]
    others = {suffix_of(each) for each in files if each.is_file()} - suffixes - _NO_DATA
    if others and suffixes <= {*SUFFIXES["tables"]}:
        note(f"Left out the files that end in {some(sorted(others))}, beside the tables.")
    return found
