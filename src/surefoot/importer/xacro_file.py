"""Expands a xacro file without ROS. This module is also the program of the subprocess that does so."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from surefoot.errors import RobotFileError, format_unknown_name
from surefoot.importer.meshes import list_package_roots
from surefoot.importer.xml_file import MAX_FILE_BYTES, parse_xml, parse_xml_content

_TIMEOUT_S = 20


def _find_package_directory(name: str, directory: Path) -> str:
    """Return the directory of the ROS package `name`, for a file in `directory`. A clone may have been renamed.

    A missing package gives its URI, as files often name one only for a simulator's plugin, which the importer ignores.
    """
    for parent in (directory, *directory.parents):
        if (manifest := parent / "package.xml").is_file() and parse_xml(manifest).findtext("name", "").strip() == name:
            return str(parent)
    for root in list_package_roots(directory):
        if (root / name).is_dir():
            return str(root / name)
    return f"package://{name}"


def _print_expanded_file(path: Path, arguments: Mapping[str, str]) -> None:
    import xacro
    import xacro.substitution_args

    used_names: set[str] = set()
    evaluate_argument = xacro.substitution_args._eval_arg

    def record_argument(name: str, args: Mapping[str, str]) -> str:
        used_names.add(name)
        return evaluate_argument(name, args)

    # xacro has no public hook for either. Its own package lookup needs a ROS installation.
    xacro.substitution_args._eval_find = lambda pkg: _find_package_directory(pkg, path.parent)
    xacro.substitution_args._eval_arg = record_argument
    try:
        document = xacro.process_file(str(path), mappings=dict(arguments))
    except Exception as error:  # xacro's errors have no narrower base class
        if package := re.search(r"No such file.*package://?([\w.-]+)", str(error)):
            sys.exit(f"the package {package[1]} was not found. Add its parent directory to ROS_PACKAGE_PATH")
        sys.exit(" ".join(str(error).split()))
    known_names = used_names | (xacro.substitution_args_context["arg"].keys() - arguments.keys())
    if unused_names := sorted(arguments.keys() - used_names):
        sys.exit(format_unknown_name("argument", unused_names[0], sorted(known_names)))
    sys.stdout.buffer.write(document.toxml("utf-8"))


def expand_xacro(path: Path, arguments: Mapping[str, str]) -> Element:
    """Return the root element of the expanded file, or raise RobotFileError.

    A subprocess expands it, because xacro has global state and a recursive macro can run without end.
    """
    command = [sys.executable, "-P", "-m", __name__, str(path.resolve()), json.dumps(dict(arguments))]
    try:
        result = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        raise RobotFileError(
            f"has xacro macros that do not expand within {_TIMEOUT_S} s. Check for recursion."
        ) from None
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RobotFileError(f"has xacro macros that cannot be expanded: {cause.rstrip('.')}.")
    if len(result.stdout) > MAX_FILE_BYTES:
        raise RobotFileError(
            f"expands to {len(result.stdout) / 1e6:.1f} MB; the limit is {MAX_FILE_BYTES / 1e6:.0f} MB."
        )
    return parse_xml_content(result.stdout)


if __name__ == "__main__":
    _print_expanded_file(Path(sys.argv[1]), json.loads(sys.argv[2]))
