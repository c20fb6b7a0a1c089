"""The templates, styles and scripts of the HTML pages."""

import functools
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from surefoot.core.file_io import write_atomically
from surefoot.evaluation.metric import format_number


def _read_asset(name: str) -> Markup:
    """Return a file of this package, or Plotly's script, for inclusion without escaping."""
    directory = files("plotly") / "package_data" if name == "plotly.min.js" else files(__name__)
    return Markup((directory / name).read_text(encoding="utf-8"))


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template_globals: dict[str, Any] = {"inline": _read_asset, "version": version("surefoot")}
    environment.globals.update(template_globals)
    environment.filters["number"] = format_number
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render_page(template: str, **values: Any) -> str:
    """Return a self-contained page from the file named `template`. Every value is HTML-escaped."""
    return _get_environment().get_template(template).render(values)


def save_page(path: Path, template: str, **values: Any) -> None:
    """Render a page and write it atomically."""
    # A path in `values` may contain surrogates, which UTF-8 cannot encode.
    write_atomically(path, render_page(template, **values).encode(errors="replace"))
