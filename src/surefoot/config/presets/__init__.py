"""The built-in configs. Each is a TOML file whose first line is a comment that summarises it."""

from pathlib import Path

_PRESET_DIRECTORY = Path(__file__).parent


def _list_preset_paths() -> dict[str, Path]:
    default_paths, thesis_paths = (
        sorted(_PRESET_DIRECTORY.glob(pattern), key=lambda path: path.stem) for pattern in ("*.toml", "thesis/*.toml")
    )
    return {path.stem: path for path in default_paths} | {f"{path.stem}:thesis": path for path in thesis_paths}


def presets() -> dict[str, str]:
    """Return the one-line summary of each preset, by name."""
    return {
        name: path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        for name, path in _list_preset_paths().items()
    }


def get_preset_path(name: str) -> Path:
    """Return the path of the TOML file of the preset `name`."""
    return _list_preset_paths()[name]
