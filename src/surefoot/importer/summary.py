"""The summary that `surefoot import` prints."""

from surefoot.config.schema import Config
from surefoot.importer.config_writer import format_motor_table
from surefoot.importer.pipeline import RobotDescription


def summarise_import(description: RobotDescription, config: Config) -> list[str]:
    """Return lines that state the robot's morphology, size, orientation, command ranges, controller and motors."""
    robot, profile, layout, model = (
        config.robot_spec,
        description.profile,
        description.layout,
        description.model_section,
    )
    foot_label = "Wheels" if profile.morphology.wheel_count else "Feet"
    radii = "/".join(dict.fromkeys(f"{radius_m:g}" for radius_m in model["foot_radius_m"]))
    sole_sizes = (f"{2 * sole.half_length_m:.3g} × {2 * sole.half_width_m:.3g}" for sole in robot.soles)
    foot_size = f"with soles of {'/'.join(dict.fromkeys(sole_sizes))}" if robot.soles else f"of radius {radii}"
    ranges = ", ".join(f"{name} {lower:g} to {upper:g}" for name, (lower, upper) in config.commands.ranges.items())
    return [
        f"{robot.name} is {profile.label}. Its mass is {model['mass_kg']:.3g} kg, and its size is "
        f"{robot.scale.length:.2f} times that of {profile.reference_robot_name}.",
        f"Base: {description.base_name}, at a height of {robot.stance.height_m:.3f} m. "
        f"In its frame, {layout.forward_axis} is forward and {layout.up_axis} is up.",
        f"{foot_label}: {', '.join(model['feet'])}, {foot_size} m.",
        f"Commands: {ranges}.",
        *profile.summarise_controller(config),
        "Motors:",
        *(f"  {row}" for row in format_motor_table(description)),
    ]
