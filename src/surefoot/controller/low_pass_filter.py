"""A Butterworth low-pass filter on the proprioceptive signals."""

import jax.numpy as jnp

from surefoot.controller import memory_keys
from surefoot.controller.signals import Signals
from surefoot.controller.terms import HyperparameterValues, Memory, Term, TermContext


class ButterworthFilter(Term):
    """A cascade of second-order sections in transposed direct form II, which runs at every tick.

    Its initial state is the steady state for the first reading.
    """

    def __init__(self, context: TermContext) -> None:
        import scipy.signal  # slow to import

        settings = context.settings
        tick_s = settings.period_s / context.ticks_per_period
        sections = scipy.signal.butter(settings.filter_order, settings.filter_hz, fs=1 / tick_s, output="sos")
        self.hyperparameters = {
            "controller.filter_coefficients": sections.tolist(),
            "controller.filter_steady_state": scipy.signal.sosfilt_zi(sections).tolist(),
        }
        # A quaternion may change its sign between readings, so it cannot be averaged.
        inputs = context.signals.proprioceptive_inputs
        self._signal_sizes = {name: len(elements) for name, elements in inputs.items() if name != "orientation"}
        self._state_keys = memory_keys.FILTER_STATES[: len(sections)]
        self.memory_sizes = {key: sum(self._signal_sizes.values()) for keys in self._state_keys for key in keys}

    def filter_signals(
        self, memory: Memory, signals: Signals, hyperparameters: HyperparameterValues
    ) -> tuple[Signals, Memory]:
        """Return the filtered signals and the updated memory."""
        memory, has_started = dict(memory), memory[memory_keys.STARTED] > 0
        x = readings = jnp.concatenate([signals[name] for name in self._signal_sizes], axis=1)
        for section, (z1_key, z2_key) in enumerate(self._state_keys):
            b0, b1, b2, _, a1, a2 = hyperparameters["controller.filter_coefficients"][section]
            steady_z1, steady_z2 = hyperparameters["controller.filter_steady_state"][section]
            z1 = jnp.where(has_started, memory[z1_key], steady_z1 * readings)
            z2 = jnp.where(has_started, memory[z2_key], steady_z2 * readings)
            y = b0 * x + z1
            memory[z1_key] = b1 * x - a1 * y + z2
            memory[z2_key] = b2 * x - a2 * y
            x = y

        filtered, start = dict(signals), 0
        for name, size in self._signal_sizes.items():
            filtered[name] = x[:, start : start + size]
            start += size
        return filtered, memory
