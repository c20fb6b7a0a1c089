"""Validates and repairs the masses and inertias of links, and merges links into rigid bodies."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from surefoot.errors import RobotFileError
from surefoot.importer.kinematic_tree import Link, Mechanism, compute_centre_of_mass_m
from surefoot.importer.repair_log import RepairLog

_MIN_MASS_KG, _MAX_MASS_KG = 0.05, 5000.0
_MIN_EXTENT_M, _MAX_EXTENT_M = 0.03, 6.0
# Density is mass over cubed extent, so a length error by a factor of 10 changes it by a factor of 1000.
_MIN_DENSITY_KG_M3, _MAX_DENSITY_KG_M3 = 0.5, 4000.0
_TYPICAL_DENSITY_RANGE_KG_M3 = (5.0, 150.0)  # of published robots
_MIN_BODY_MASS_FRACTION = 2e-4  # of the robot's mass
_MIN_BODY_SIZE_FRACTION = 0.01  # of the robot's extent; it sets the minimum moment of inertia
_MAX_SHAPE_SIZE_RATIO = 5.0  # half size over the robot's extent


def _repair_inertia(link: Link, extent_m: float) -> np.ndarray | None:
    """Return a valid replacement for the link's inertia tensor, or None if it is valid already."""
    moments_kg_m2, axes = np.linalg.eigh(link.inertia_kg_m2)
    if not link.mass_kg:
        return np.zeros((3, 3)) if moments_kg_m2.any() else None
    min_kg_m2, median_kg_m2, max_kg_m2 = moments_kg_m2
    is_placeholder = np.allclose(moments_kg_m2, 1.0, rtol=1e-9)
    is_plausible = min_kg_m2 >= -1e-3 * max_kg_m2 and 1e-12 < max_kg_m2 / link.mass_kg < extent_m**2
    if is_placeholder or not is_plausible:  # use the inertia of the solid bounding box
        sides_m = np.ptp(link.points_m, axis=0) if link.shapes else np.zeros(3)
        return np.diag(link.mass_kg * (sides_m @ sides_m - sides_m**2) / 12)
    triangle_violation_kg_m2 = max_kg_m2 - min_kg_m2 - median_kg_m2
    if triangle_violation_kg_m2 > 1e-3 * max_kg_m2:
        return np.asarray(axes * (moments_kg_m2 + np.array([1, 1, 0]) * triangle_violation_kg_m2 / 2) @ axes.T)
    return None


def _validate_density(links: list[Link], mass_kg: float) -> None:
    """Raise RobotFileError if `mass_kg` is implausible for the robot's size, as after a wrong unit in either."""
    physical_links = [link for link in links if link.mass_kg or link.joint]
    points_m = [point_m for link in physical_links for point_m in (link.origin_m, link.centre_of_mass_m)]
    extent_m = float(np.linalg.norm(np.ptp(points_m, axis=0)))
    # A compact robot's shapes extend far outside its joints. An oversized shape is a separate fault.
    outer_extent_m = float(np.linalg.norm(np.ptp(np.vstack([points_m, *(link.points_m for link in links)]), axis=0)))
    is_too_light = mass_kg < _MIN_DENSITY_KG_M3 * extent_m**3
    if is_too_light or mass_kg > _MAX_DENSITY_KG_M3 * outer_extent_m**3:
        size_m = extent_m if is_too_light else outer_extent_m
        lower_kg, upper_kg = np.multiply(_TYPICAL_DENSITY_RANGE_KG_M3, size_m**3)
        raise RobotFileError(
            f"has a mass of {mass_kg:.3g} kg and an extent of {size_m:.3g} m, so its mass and lengths disagree: "
            f"expected about {lower_kg:.3g} to {upper_kg:.3g} kg. Check that it is in kilograms and metres."
        )


def _validate_masses(mechanism: Mechanism) -> None:
    for link in mechanism.links:
        if link.mass_kg < 0:
            raise RobotFileError(f"gives {link.name} a mass of {link.mass_kg:g} kg; expected at least 0.")
    mass_kg, extent_m = sum(link.mass_kg for link in mechanism.links), mechanism.extent_m
    if not mass_kg:
        raise RobotFileError("has no masses. Give each link an <inertial>; CAD programs can export them.")
    if not (_MIN_MASS_KG <= mass_kg <= _MAX_MASS_KG and _MIN_EXTENT_M <= extent_m <= _MAX_EXTENT_M):
        raise RobotFileError(
            f"has a mass of {mass_kg:.3g} kg and an extent of {extent_m:.3g} m; expected {_MIN_MASS_KG:g} to "
            f"{_MAX_MASS_KG:g} kg and {_MIN_EXTENT_M:g} to {_MAX_EXTENT_M:g} m. "
            "Check that it is in kilograms and metres."
        )
    _validate_density(mechanism.links, mass_kg)


def _remove_oversized_shapes(link: Link, extent_m: float, repairs: RepairLog) -> None:
    oversized = [shape for shape in link.shapes if shape.half_size_m.max() > _MAX_SHAPE_SIZE_RATIO * extent_m]
    link.shapes = [shape for shape in link.shapes if shape not in oversized]
    names = (shape.name for shape in oversized)
    repairs.record("Removed shapes far larger than the robot, possibly in millimetres", *names)


def repair_links(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Remove oversized shapes and replace invalid inertias. Raise RobotFileError if the masses are implausible."""
    _validate_masses(mechanism)
    extent_m = mechanism.extent_m
    for link in mechanism.links:
        _remove_oversized_shapes(link, extent_m, repairs)
        if (inertia_kg_m2 := _repair_inertia(link, extent_m)) is not None:
            link.inertia_kg_m2 = inertia_kg_m2
            repairs.record("Replaced invalid or placeholder inertias", link.name)


def _merge_links(links: list[Link], parent: Link | None) -> Link:
    """Return one rigid body with the name and joint of the first link, and the mass and shapes of all."""
    centre_of_mass_m = compute_centre_of_mass_m(links)
    parallel_axis_terms_kg_m2 = np.zeros((3, 3))
    for link in links:
        offset_m = link.centre_of_mass_m - centre_of_mass_m
        parallel_axis_terms_kg_m2 += link.mass_kg * (offset_m @ offset_m * np.eye(3) - np.outer(offset_m, offset_m))
    return replace(
        links[0],
        parent=parent,
        mass_kg=sum(link.mass_kg for link in links),
        centre_of_mass_m=centre_of_mass_m,
        inertia_kg_m2=np.sum([link.inertia_kg_m2 for link in links], axis=0) + parallel_axis_terms_kg_m2,
        shapes=[shape for link in links for shape in link.shapes],
        merged_links=[source_link for link in links for source_link in link.merged_links or [link]],
    )


def merge_fixed_links(mechanism: Mechanism, locked_links: Collection[Link] = ()) -> None:
    """Merge each link that has no joint, or is in `locked_links`, into its parent. All `Link` objects are replaced."""
    groups: dict[Link, list[Link]] = {}
    group_roots: dict[Link, Link] = {}
    for link in mechanism.links:
        is_fixed = link in locked_links or not link.joint
        group_roots[link] = group_roots[link.parent] if link.parent and is_fixed else link
        groups.setdefault(group_roots[link], []).append(link)
    bodies: dict[Link, Link] = {}
    for root, links in groups.items():
        bodies[root] = _merge_links(links, bodies[group_roots[root.parent]] if root.parent else None)
    mechanism.links = list(bodies.values())


def substitute_visual_shapes(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Use the visual shapes of the base and of each leaf body, if that body has no collision shapes."""
    parents = [body.parent for body in mechanism.links]
    for body in mechanism.links:
        if not body.shapes and (body is mechanism.base or body not in parents):
            body.shapes = [shape for link in body.merged_links for shape in link.load_visual_shapes()]
            _remove_oversized_shapes(body, mechanism.extent_m, repairs)
            if body.shapes:
                repairs.record("Used visual shapes for bodies without collision shapes", body.name)


def enforce_minimum_inertia(mechanism: Mechanism, repairs: RepairLog) -> None:
    """Raise the mass and the inertia of each body to the minimum that a stable simulation needs."""
    min_mass_kg = _MIN_BODY_MASS_FRACTION * sum(body.mass_kg for body in mechanism.links)
    for body in mechanism.links:
        if body.mass_kg < min_mass_kg:
            if body is mechanism.base:
                raise RobotFileError(f"has no mass in its base, {body.name}. Give it an <inertial>.")
            body.mass_kg = min_mass_kg
            repairs.record(f"Set the mass of nearly massless moving links to {1000 * min_mass_kg:.2g} g", body.name)
        moments_kg_m2, axes = np.linalg.eigh(body.inertia_kg_m2)
        min_moment_kg_m2 = body.mass_kg * (_MIN_BODY_SIZE_FRACTION * mechanism.extent_m) ** 2 / 10
        # The same increment on all three moments keeps the triangle inequality, with a margin for rounding.
        triangle_violation_kg_m2 = 1.001 * moments_kg_m2[2] - sum(moments_kg_m2[:2])
        increment_kg_m2 = max(min_moment_kg_m2 - moments_kg_m2[0], 2 * triangle_violation_kg_m2, 0)
        body.inertia_kg_m2 = axes * (moments_kg_m2 + increment_kg_m2) @ axes.T
