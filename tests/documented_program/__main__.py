"""Run the program in an empty working directory: `PYTHONPATH=TESTS_DIRECTORY python -m documented_program [STEP ...]`.

With no arguments it runs every step. A step reads the files that earlier steps wrote.
"""

import signal
import sys
import time

from documented_program import analysis, configuration, deployment, terms, training

STEPS = [
    configuration.install_task_package,
    configuration.import_robots,
    configuration.list_presets,
    configuration.set_every_config_key,
    configuration.load_config_files,
    configuration.check_python_keywords,
    training.train_balancing_robot,
    training.train_with_own_terms,
    terms.train_with_terms_of_every_type,
    training.use_gymnasium,
    analysis.identify_robot,
    training.fine_tune_on_fitted_robot,
    training.train_from_log_and_resume,
    training.sweep_config_keys,
    analysis.evaluate_limits,
    analysis.evaluate_walking_robot,
    analysis.evaluate_variants,
    analysis.write_reports,
    analysis.explain_controller,
    analysis.play_in_browser,
    deployment.call_controller_file,
    deployment.export_controllers,
    deployment.compile_c_export,
    deployment.run_own_control_loop,
    deployment.drive_simulated_robot,
]

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process starts with SIGINT ignored
    steps = {step.__name__: step for step in STEPS}
    for name in sys.argv[1:] or steps:
        start_s = time.process_time()
        steps[name]()
        print(f"{name}: passed in {time.process_time() - start_s:.1f} CPU-seconds", flush=True)
