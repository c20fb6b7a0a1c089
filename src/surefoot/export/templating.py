"""Renders the Jinja templates of exported files, with filters that escape values for C, Python and TOML."""

import json
import re
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np

from surefoot.runtime.guards import to_microseconds


def _format_c_floats(values: Any) -> str:
    """Return a scalar or array as comma-separated float32 literals. Infinities become the largest finite value."""
    float32_max = np.finfo(np.float32).max
    finite_values = np.clip(np.ravel(values), -float32_max, float32_max).astype(np.float32)
    return ", ".join(f"{value:.9e}f" for value in finite_values)


def _format_c_bools(values: Any) -> str:
    """Return a scalar or array as comma-separated `true` and `false`."""
    return ", ".join("true" if value else "false" for value in np.ravel(values))


def _to_c_identifiers(names: Iterable[str]) -> list[str]:
    """Return `names` as upper-case identifier suffixes. If any two collide, each gets its index appended."""
    identifiers = [re.sub(r"[^A-Z0-9]+", "_", name.upper()) for name in names]
    if len(set(identifiers)) == len(identifiers):
        return identifiers
    return [f"{identifier}_{index}" for index, identifier in enumerate(identifiers)]


def _escape_c_comment(text: str) -> str:
    """Replace the characters that could end a block comment, splice lines or form a trigraph."""
    return re.sub(r"[*?\\\x00-\x1f]", " ", text)


def _quote_toml(text: str) -> str:
    """Return a TOML string. It has JSON's escapes, except that TOML has no surrogate pairs and forbids a raw DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def render_template(file_name: str, **variables: Any) -> bytes:
    """Return templates/`file_name`.jinja, rendered with `variables` and encoded as UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surefoot.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "c_floats": _format_c_floats,
        "c_bools": _format_c_bools,
        "c_identifiers": _to_c_identifiers,
        "c_comment": _escape_c_comment,
        "microseconds": to_microseconds,
        "python_literal": repr,
        "toml_string": _quote_toml,
    }
    return environment.get_template(f"{file_name}.jinja").render(variables).encode()
