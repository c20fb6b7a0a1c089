"""A value for every config key, on a preset or file where the key has an effect.

`CONFIG_CASES` has (config, overrides) pairs. To cover a new key, add it to a pair that it applies to.
"""


def prefix_keys(section, **values):
    return {f"{section}.{key}": value for key, value in values.items()}


def make_reward_weights(names):
    return {f"rewards.{name}": 0.125 for name in names.split()}


LEARNER_VALUES = {
    "horizon": 12,
    "optimiser": "adam",
    "learning_rate": 0.0007,
    "final_learning_rate_share": 0.5,
    "discount": 0.91,
    "critic_hidden": [24, 24],
}
ON_POLICY_VALUES = LEARNER_VALUES | {
    "privileged_critic": False,
    "gae_lambda": 0.8,
    "initial_deviation": 0.45,
    "entropy_bonus": 0.002,
    "smoothness": 0.01,
    "symmetry": False,
}
OFF_POLICY_VALUES = LEARNER_VALUES | {
    "privileged_critic": True,
    "batch_size": 128,
    "updates_per_step": 0.25,
    "actor_interval": 3,
    "buffer_steps": 50_000,
    "warmup_steps": 500,
    "target_rate": 0.03,
    "dropout": 0.05,
}
SAC_VALUES = OFF_POLICY_VALUES | {"initial_temperature": 0.05, "target_entropy": -1.5}

WALKER = {
    "seed": 3,
    **prefix_keys("training", steps=2_000_000, worlds=64, checkpoint_steps=50_000, keep_checkpoints=3),
    **prefix_keys("commands", forward_velocity=[-0.5, 1.2], sideways_velocity=[-0.3, 0.3], yaw_rate=[-0.8, 0.8]),
    **prefix_keys("commands", mean_hold_s=2.0, still_share=0.2, slow_share=0.2, ahead_share=0.1, edge_share=0.1),
    **prefix_keys("commands", margin=0.1, wide_share=0.1, wide_reach=[1.5, 1.5]),
    **make_reward_weights("track_velocity track_yaw_rate alive velocity_error steady_error tilt tipping wobble bounce"),
    **make_reward_weights("base_height posture leg_action action_change torque airborne touch foot_clearance"),
    **make_reward_weights("posture_match distance clipped_velocity radial_velocity side off_course torque_budget"),
    **make_reward_weights("smoothness foot_lift foot_drag stand_still foot_timing foot_slip standing_offset"),
    **prefix_keys("controller", period_s=0.04, network="gru", hidden=[32, 32], history=3, history_actions=False),
    **prefix_keys("controller", integrators=False, base_velocity=True, heading_gain=2.5, kp=70.0, kd=1.5),
    **prefix_keys("controller", actions="incremental", increment=0.2, velocity_targets=True, interpolate=True),
    **prefix_keys("controller", filter_hz=10, filter_order=2),
    **prefix_keys("gait", name="pace", frequency_hz=2.0, duty_factor=0.65, swing_height_m=0.07, fade_s=0.3),
    **prefix_keys("gait", ease_s=0.4, feed_forward=False),
    **prefix_keys("episode", duration_s=5.0, stop_on_touch=False, corridor_m=2.0, new_ground_only=True),
    **prefix_keys("episode", endings=["leave_area"]),
    **prefix_keys("physics", timestep_s=0.005, collisions="all", process_noise=0.1),
    **prefix_keys("start", tilt_rad=0.1, speed=0.2),
    **prefix_keys("randomisation", mass=0.1, inertia=0.1, centre_of_mass=0.05, friction=[0.5, 1.0], damping=0.2),
    **prefix_keys("randomisation", motor_strength=0.1, latency_s=[0.005, 0.015], gyro_bias_rad_s=0.01),
    **prefix_keys("randomisation", tilt_bias_rad=0.02, pitch_offset_rad=0.05, joint_bias_rad=0.001),
    **prefix_keys("noise", angular_velocity_rad_s=0.02, gravity=0.02, linear_velocity_m_s=0.1),
    **prefix_keys("noise", joint_position_rad=0.001, joint_velocity_rad_s=0.2, quantisation=False),
    **prefix_keys("pushes", rate_hz=0.5, speed_m_s=0.2),
    **prefix_keys("ppo", **ON_POLICY_VALUES, epochs=2, minibatches=2, clip=0.1),
}

WHEELED_BIPED = {
    "commands.height": [0.2, 0.3],
    **make_reward_weights("track_height lean fall success reference_error pitch_squared roll_squared wheel_effort"),
    **make_reward_weights("hip_effort height_error height_error_squared reference_error_squared time"),
    **prefix_keys("controller", network="d2rl", observation="all", hips="torque", residual=True),
    **prefix_keys("episode", success_error=0.2, floor_reward=False),
    **prefix_keys("start", leg_length_m=[0.2, 0.28], legs_normal=True),
    **prefix_keys("randomisation", dry_friction=0.5, spring=0.1, rolling_drag_nm=[0.1, 0.3]),
    "noise.acceleration_m_s2": 0.2,
    **prefix_keys("lqr", state_weights=[2, 0.2, 0.2, 2, 0.01, 0.01], torque_weight=2.0, weights_period_s=0.01),
    "teacher.cloning_steps": 50_000,
}

FITTED = {
    **prefix_keys("fitted", latency_s=0.015, rolling_drag_nm=0.2),
    "fitted.mass_kg.base": 3.5,
    "fitted.inertia_factor.base": 1.1,
    "fitted.com_x_m.base": 0.01,
    "fitted.com_y_m.base": 0.002,
    "fitted.com_z_m.base": 0.02,
    "fitted.spring_nm_rad.knee_left": 0.4,
    "fitted.damping_nm_s.knee_left": 0.3,
    "fitted.friction_nm.knee_left": 0.1,
    "fitted.motor_strength.hip_left": 0.9,
    "fitted.zero_rad.hip_left": 0.01,
}

REQUIREMENTS = {
    **prefix_keys("requirements", push_m_s=0.4, latency_s=0.02, latency_jitter_s=0.01, dropped_percent=5),
    **prefix_keys("requirements", payload_kg=1.5, centre_of_mass_m=0.01, tilt_bias_rad=0.05, gyro_bias_rad_s=0.05),
    **prefix_keys("requirements", slope_deg=3, step_m_s=0.5, friction=0.5, motor_strength_percent=80),
    **prefix_keys("requirements", falls_percent=2, self_collision_percent=1, rms_torque_percent=50),
    **prefix_keys("requirements", saturation_percent=5, torque_jitter_percent=10, upright_minutes=5),
}

SEGWAY_MODEL = {
    **prefix_keys("segway", dynamics="linear", timestep_s=0.002, model_spread=0.05, pitch_offset_rad=0.01),
    **prefix_keys("segway", start_deviation=[0.4, 0.2, 0.4, 0.2], process_noise=[0.02, 0.02, 0.02, 0.02]),
    **prefix_keys("segway", measurement_noise=[0.02, 0.02, 0.02, 0.02], quantisation=True, latency_s=[0.0, 0.01]),
    **prefix_keys("sac", **SAC_VALUES, layer_norm=True),
    **prefix_keys("teacher", decay_per_step=1e-4, prefill_steps=50_000),
}

BUILT_IN_TERRAIN = {
    **prefix_keys("terrain", kinds=["flat", "uneven", "steps", "stairs", "slopes", "blocks"], uneven_m=0.05),
    **prefix_keys("terrain", step_m=[0.04, 0.08], stair_m=0.12, slope_deg=10, block_m=0.08, reserve=0.1),
    **prefix_keys("terrain", curriculum=False, random_start=False),
    **prefix_keys("vision", layout="both", reading="fractions", encoder="cnn", rows=9, columns=3),
    **prefix_keys("vision", ahead_m=[-0.4, 0.6], width_m=0.5, fan_down_deg=[30, 70], fan_width_deg=40),
    **prefix_keys("vision", noise_m=0.02, offset_m=0.01, dropout=0.05),
}

IMPORTED_ROBOT = {
    **prefix_keys("model", mass_kg=13.6, foot_radius_m=[0.021, 0.021, 0.021, 0.021]),
    **prefix_keys("motors", kp=[35], kd=[0.6], rotor_inertia_kg_m2=[0.0045, 0.0045, 0.01, 0.0045, 0.0045, 0.01]),
    **prefix_keys("motors", limit_nm=[18], speed_rad_s=[21], action_scale=[0.2]),
    **prefix_keys("motors", position_step_rad=[0.001], velocity_step_rad_s=[0.05]),
}

BIPED = {
    **prefix_keys("commands", straight_share=0.1),
    **make_reward_weights("sole_tilt sole_yaw foot_spacing odometry_error foot_impact"),
    **prefix_keys("rewards.leg_gap", weight=1.5, min_gap=0.05),
    **prefix_keys("controller", gyro_filter_s=0.04, action_filter_s=0.01),
    **prefix_keys("gait", odometry=True, step_in_place=True, recovery_offset_m=0.1),
    **prefix_keys("gait", swing_smoothing=0.5, lead_s=0.04, weight_support=False, ankle_gain=0.5, passive_stance=True),
    **prefix_keys("gait", trim_m_s=0.1),
    **prefix_keys("randomisation", kp=0.2, kd=0.3, payload_kg=[0.0, 2.0]),
}

CONFIG_CASES = [
    ("biped", BIPED),
    ("robot.toml", {"motors.held": [False]}),
    ("robot.toml", prefix_keys("motors", type="servo", backlash_rad=[0.03], delay_s=0.04)),
    ("anymal", WALKER),
    ("anymal", {"training.learner": "a2c", **prefix_keys("a2c", **ON_POLICY_VALUES, epochs=1, minibatches=1)}),
    ("anymal", {"training.learner": "a2c", "a2c.clip": 0.2}),  # one gradient step never reaches the clip
    ("anymal", {"controller.network": "lstm", "gait.name": "walk", "physics.collisions": "shanks"}),
    ("anymal", {"gait.name": "bound", "rewards.touch": 1}),
    ("anymal", {"gait.name": "none"}),
    ("anymal", {"physics.engine": "jax", "physics.collisions": "ground"}),
    ("anymal", {"commands.margin": 0, "rewards.foot_drag": 3, "gait.ease_s": 0}),
    ("anymal-stand", {"controller.period_s": 0.0025}),
    ("anymal-rough", BUILT_IN_TERRAIN),
    ("anymal-rough", {"vision.layout": "none", "controller.history": 3}),
    ("anymal-rough", {"vision.layout": "fan", "vision.reading": "heights"}),
    ("anymal-rough", prefix_keys("terrain", file="ground.png", cell_m=0.1, white_m=0.1)),
    ("anymal-rough", prefix_keys("terrain", file="room.obj", mesh_up="y", ceiling_m=2.0)),
    ("sk8o", WHEELED_BIPED),
    ("sk8o", FITTED | REQUIREMENTS),
    ("sk8o", {"start.hip_rad": [0.5, 0.9], "controller.hips": "pd", "controller.observation": "segway"}),
    ("sk8o", {"controller.hips": "locked", "controller.observation": "sensors"}),
    ("sk8o", {"controller.observation": "segway+"}),
    ("sk8o", {"training.learner": "lqr"}),
    ("sk8o", prefix_keys("terrain", kinds=["slopes", "uneven"], slope_deg=4, uneven_m=0.015)),
    ("segway", SEGWAY_MODEL),
    ("segway:thesis", {"training.learner": "droq", **prefix_keys("droq", **SAC_VALUES, layer_norm=False)}),
    ("segway", {"training.learner": "td3", **prefix_keys("td3", **OFF_POLICY_VALUES, layer_norm=True)}),
    ("segway", {"training.learner": "td3", **prefix_keys("td3", exploration_deviation=0.2, target_deviation=0.1)}),
    ("robot.toml", IMPORTED_ROBOT),
]

# Keys that a command writes. The program asserts on them in the command's output.
GENERATED_KEYS = {
    "robot.toml": [
        *("preset", "robot", "model.file", "model.feet", "motors.left", "motors.right", "motors.mirror_sign"),
        *("motors.stance_rad", "motors.right_stance_rad"),
    ],
    "wheels.toml": ["model.leg_length_m", "model.morphology"],
    "runs/fine-tuned/config.toml": ["training.started_from"],
}
