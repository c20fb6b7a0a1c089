"""The observation of the terrain, from a height scan and range rays."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.ray_layout import SCAN_MISSING
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.symmetry import Mirror

_HEIGHT_SCALE = 0.3  # the terrain height that is observed as 1, as a fraction of the stance height
_OBSERVATION_LIMIT = 5.0


@observation_term(name="terrain", enabled_by="vision.layout")
class TerrainObservation(ObservationTerm):
    """An image of the terrain in row-major order, with its channels last. It is zero on flat ground."""

    def __init__(self, context: TermContext) -> None:
        assert context.ray_layout
        layout = self._layout = context.ray_layout
        self._stance_height_m = context.robot.stance.height_m
        self._height_scale_m = _HEIGHT_SCALE * self._stance_height_m
        rows, columns, channels = layout.image_shape
        self.mirror = Mirror.from_image(rows, columns, Mirror.from_signs(*[1] * channels))
        if len(layout.scan_points_m):
            self.memory_sizes = {memory_keys.LAST_SCAN: len(layout.scan_points_m)}

    def update(self, state: ObservationState) -> None:
        """Store the height scan relative to flat ground. A missing reading keeps its previous value."""
        if len(self._layout.scan_points_m):
            scan_m, previous_m = state.signals["height_scan"], state.memory[memory_keys.LAST_SCAN]
            is_valid = jnp.abs(scan_m) < SCAN_MISSING / 2
            state.memory[memory_keys.LAST_SCAN] = jnp.where(is_valid, scan_m + self._stance_height_m, previous_m)

    def _compute_ray_observation(self, state: ObservationState) -> jax.Array:
        layout = self._layout
        distance_m = state.signals["ray_fraction"] * layout.ray_lengths_m
        if layout.settings.reading == "heights":
            gravity = state.signals["gravity"]
            origin_height_m = self._stance_height_m - gravity @ layout.ray_origins_m.T
            return (origin_height_m - distance_m * (gravity @ layout.ray_directions.T)) / self._height_scale_m
        downward_components = np.maximum(-layout.ray_directions.T[2:], 1e-6)
        flat_distance_m = np.minimum(self._stance_height_m / downward_components, layout.ray_lengths_m)
        return (flat_distance_m - distance_m) / (flat_distance_m * _HEIGHT_SCALE)

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each channel of each pixel."""
        layout, channels = self._layout, []
        if len(layout.scan_points_m):
            channels.append(state.memory[memory_keys.LAST_SCAN] / self._height_scale_m)
        if len(layout.ray_origins_m):
            channels.append(self._compute_ray_observation(state))
        image = jnp.clip(jnp.concatenate(channels, axis=1), -_OBSERVATION_LIMIT, _OBSERVATION_LIMIT)
        shape = layout.image_shape
        if shape.channels == 1:
            return image
        channels_last = np.arange(shape.size, dtype=np.int32).reshape(shape.channels, -1).T.ravel()
        return jnp.take(image, channels_last, axis=1, mode="clip")
