"""Reads a robot's XML file, or a file that it includes."""

from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from surefoot.errors import RobotFileError

MAX_FILE_BYTES = 10 * 10**6


def validate_file_size(path: Path) -> None:
    """Raise RobotFileError if the XML file at `path` exceeds the size limit."""
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise RobotFileError(
            f"has {byte_count / 1e6:.1f} MB in {path.name}, and the limit is {MAX_FILE_BYTES / 1e6:.0f} MB. "
            "Remove the elements that are not part of the robot."
        )


def parse_xml(path: Path) -> ElementTree.Element:
    """Return the root element, without resolving namespaces. Raise RobotFileError if the file is malformed."""
    return parse_xml_content(path.read_bytes())


def parse_xml_content(content: bytes) -> ElementTree.Element:
    """Parse `content` as `parse_xml` parses a file."""
    # ElementTree's parser rejects undeclared namespace prefixes, which are common in Gazebo tags.
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(content.lstrip(), True)
    except expat.ExpatError as error:
        line_number = error.lineno + content.removesuffix(content.lstrip()).count(b"\n")
        raise RobotFileError(
            f"is not valid XML: {expat.ErrorString(error.code)} in line {line_number}. "
            "Correct that line, or export the file again."
        ) from None
    except (LookupError, ValueError) as error:
        raise RobotFileError(f"cannot be decoded: {error}. Save it as UTF-8.") from None
    return builder.close()
