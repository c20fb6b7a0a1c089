"""The names, order and dimensions of the procedural terrain types."""

from typing import get_args

import numpy as np
import pytest

from surefoot.core.arrays import to_float32
from surefoot.terrain.generators import TERRAIN_GENERATORS
from surefoot.terrain.layout import generate_terrain
from surefoot.terrain.settings import TerrainSettings, TerrainType

SAMPLE_SPACING_M = 0.05


def generate_height_field(terrain_type, difficulty=1, seed=0):
    return generate_terrain(TerrainSettings(), [terrain_type], [difficulty], np.random.default_rng(seed)).height_field


def sample_profile_m(terrain_type, y_m=3.0, seed=0):
    """Return the heights along x of a tile with the default settings."""
    x_m = np.arange(SAMPLE_SPACING_M / 2, 14, SAMPLE_SPACING_M)
    points_m = to_float32(np.column_stack([x_m, np.full_like(x_m, y_m)]))
    return np.asarray(generate_height_field(terrain_type, seed=seed).compute_height_m(points_m))


def test_generator_names_and_order_are_fixed():
    """Configs store the names, and evaluation derives its seeds from the order."""
    released_names = ["flat", "uneven", "steps", "stairs", "slopes", "blocks"]
    assert list(TERRAIN_GENERATORS)[: len(released_names)] == released_names
    assert {*TERRAIN_GENERATORS, "file"} == set(get_args(TerrainType))


def test_steps_have_configured_heights():
    rises_m = np.diff(sample_profile_m("steps"))
    np.testing.assert_allclose(rises_m[rises_m > 0], [0.05, 0.0625, 0.075, 0.0875, 0.1], atol=1e-6)


def test_stairs_have_configured_rise():
    rises_m = np.diff(sample_profile_m("stairs"))
    np.testing.assert_allclose(rises_m[rises_m != 0][:12], [0.15] * 6 + [-0.15] * 6, atol=1e-6)


def test_slopes_have_configured_angle():
    slopes_deg = np.degrees(np.arctan(np.diff(sample_profile_m("slopes")) / SAMPLE_SPACING_M))
    assert (slopes_deg.min(), slopes_deg.max()) == pytest.approx((-20, 20), abs=0.01)


def test_blocks_have_configured_height():
    assert set(sample_profile_m("blocks", y_m=2.55)) == {0, np.float32(0.12)}


def test_uneven_height_range_scales_with_difficulty():
    assert np.ptp(generate_height_field("uneven", difficulty=0.5).surface_m) == pytest.approx(0.05, abs=0.001)


def test_tile_depends_on_seed():
    assert sample_profile_m("steps", seed=1).tolist() != sample_profile_m("steps", seed=0).tolist()
