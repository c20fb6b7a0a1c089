"""Calls the function of an observation or action term, and raises ConfigError if it is invalid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller.commands import CommandLayout
from surefoot.controller.signals import Signals
from surefoot.core.arrays import to_float32
from surefoot.core.symmetry import Mirror
from surefoot.errors import ConfigError

_SAMPLE_COUNT = 61  # differs from every signal's size, so that swapped axes give a wrong shape
_UNIT_NORM_SIGNALS = ("gravity", "orientation")


class _SignalLookup(dict[str, jax.Array]):
    """The `signals` argument of a term's function."""

    def __init__(self, signals: Signals, term_label: str) -> None:
        super().__init__(signals)
        self._term_label = term_label

    def __missing__(self, name: str) -> NoReturn:
        raise ConfigError(
            f"The {self._term_label} reads signals[{name!r}], but it is given only {', '.join(self)}. "
            "List each sensor signal that it needs in its decorator's signals=[...]."
        )


@dataclass(frozen=True, kw_only=True)
class TermFunction:
    """A term's function with its parameters bound, as a function of named arrays of shape (batch, n)."""

    label: str
    """The term's type and name, for error messages."""
    function: Callable[[Signals], jax.Array]
    input_mirrors: Mapping[str, Mirror]
    """The left-right reflection of each input, one of which is `command`."""
    commands: CommandLayout
    output_size: int | None
    """The required number of columns, if it is known."""

    def __call__(self, inputs: Signals) -> jax.Array:
        """Return the function's value as float32, shape (batch, output_size)."""
        signals = {name: inputs[name] for name in self.input_mirrors}
        for name in self.commands.names:
            signals[f"command.{name}"] = self.commands.select_columns(inputs["command"], name)
        try:
            result = self.function(_SignalLookup(signals, self.label))
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise ConfigError(
                f"The {self.label} cannot be traced. Use jax.numpy in place of NumPy and math, and jnp.where in "
                f"place of `if`. JAX reports: {str(error).splitlines()[0]}"
            ) from error

        expected = f"(worlds, {self.output_size or 'n'})"
        if not isinstance(result, jax.Array | np.ndarray):
            raise ConfigError(f"The {self.label} returned {type(result).__name__}; expected an array {expected}.")
        batch_size = inputs["command"].shape[0]
        has_columns = result.ndim == 2 and result.shape[0] == batch_size and result.shape[1] > 0
        if not has_columns or self.output_size not in (None, result.shape[1]):
            raise ConfigError(
                f"The {self.label} returned shape {result.shape} for {batch_size} worlds; expected {expected}."
            )
        return result if result.dtype == jnp.float32 else result.astype(jnp.float32)

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """Return a reproducible batch of random inputs, with magnitudes from about 0.1 to 10."""
        rng = np.random.default_rng(0)
        magnitudes = np.geomspace(0.1, 10, _SAMPLE_COUNT)[:, None]
        inputs = {}
        for name, mirror in self.input_mirrors.items():
            values = magnitudes * rng.standard_normal((_SAMPLE_COUNT, len(mirror)))
            if name in _UNIT_NORM_SIGNALS:
                values /= np.linalg.norm(values, axis=1, keepdims=True)
            inputs[name] = to_float32(values)
        return inputs
