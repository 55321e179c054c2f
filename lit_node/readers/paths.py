"""The data files that a path, a folder or a pattern stands for."""

import glob
import re
from pathlib import Path

from lit_node.readers.formats import INDEXES, SUFFIXES, kind_of_folder, suffix_of
from lit_node.support.errors import require


def find_files(path: Path) -> list[Path]:
    """In the order of their names, with numbers compared as numbers."""
    if path.is_file() or (path.is_dir() and kind_of_folder(path)):
        return [path]
    if path.is_dir():
        files = _in_folder(path)
    else:
        files = [Path(name) for name in glob.glob(str(path))]  # noqa: PTH207
        require(files, f"There is no file {path}. Check the path.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _in_folder(folder: Path) -> list[Path]:
    # Spreadsheets leave ~$ files beside the open ones.
    files = [each for each in folder.iterdir() if not each.name.startswith((".", "~$"))]
    known = {suffix for suffixes in SUFFIXES.values() for suffix in suffixes}
    suffixes = {suffix_of(each) for each in files} & known
    suffixes = next(filter(None, map(suffixes.intersection, INDEXES)), suffixes)
    if not suffixes and (cases := [each for each in files if kind_of_folder(each)]):
        return cases
    require(
        len(suffixes) == 1,
        f"{folder} must hold data files of one kind, and has {sorted(suffixes) or 'none'}. "
        f"Give a pattern such as '{folder}/*.csv'.",
    )
    return [each for each in files if suffix_of(each) in suffixes]
