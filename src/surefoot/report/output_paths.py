"""Validates the output paths of `report`, `explain` and `eval --picture`, before the work starts."""

from collections.abc import Sequence
from pathlib import Path

from surefoot.core.file_io import PathLike, check_overwrite, validate_output_path
from surefoot.errors import require_extra

REPORT_PAGE, EXPLANATION_PAGE = "report.html", "explanation.html"


def check_output_path(path: PathLike, suffixes: Sequence[str], input_paths: Sequence[Path], *, force: bool) -> Path:
    """Return `path` if it has one of `suffixes`, is none of `input_paths`, and is new or `force` is true."""
    output_path = validate_output_path(path, *suffixes)
    check_overwrite(output_path, input_paths, force=force)
    return output_path


def check_page_path(path: PathLike, default_name: str, input_paths: Sequence[Path], *, force: bool) -> Path:
    """Validate the path of an HTML page. The page `default_name` in a run directory needs no `force`."""
    is_default_page = Path(path).name == default_name and Path(path).with_name("run.json").is_file()
    return check_output_path(path, [".html"], input_paths, force=force or is_default_page)


def check_picture_path(path: PathLike, input_paths: Sequence[Path], *, force: bool) -> Path:
    """Validate the path of a PNG file, and that the library that draws it is installed."""
    require_extra("matplotlib", "Pictures", "pictures")
    return check_output_path(path, [".png"], input_paths, force=force)


def check_video_path(path: PathLike, input_paths: Sequence[Path], *, force: bool) -> Path:
    """Validate the path of a GIF or MP4 file, and that its encoder is installed."""
    if Path(path).suffix.lower() == ".mp4":
        require_extra("av", "MP4 files", "video")
    return check_output_path(path, [".gif", ".mp4"], input_paths, force=force)
