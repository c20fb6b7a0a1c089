"""Imports jax2onnx, which takes longer than any conversion."""

import functools
import threading
from pathlib import Path
from types import ModuleType

_import_lock = threading.Lock()


def import_onnx_converter() -> ModuleType:
    """Return jax2onnx with only its plugins for JAX itself. It has no public way to skip the others, which take 2 s."""
    with _import_lock:
        import jax2onnx
        from jax2onnx.plugins import plugin_system

        if not plugin_system._already_imported_plugins:
            plugin_system._import_tree(Path(plugin_system.__file__).parent / "jax", "jax2onnx.plugins.jax")
            plugin_system._already_imported_plugins = True
    return jax2onnx


@functools.cache
def start_converter_import() -> None:
    """Run `import_onnx_converter` in a thread, once, so that a later export does not wait for it."""
    threading.Thread(target=import_onnx_converter).start()
