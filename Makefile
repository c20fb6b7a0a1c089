PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
BASELINES_VENV := .venv-peers
BENCHMARK_RUNS := $(VENV)/figures
WORKERS := --numprocesses auto --maxprocesses 4
INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo docs test test-long test-extended lint figures studies benchmark benchmark-gpu

demo: $(VENV)/.installed
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S); $(BIN)/surefoot train sk8o --out $$run \
		&& { $(BIN)/surefoot eval $$run; status=$$?; $(BIN)/surefoot report $$run && exit $$status; }

test: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not long" $(WORKERS) --dist loadfile

test-long: $(VENV)/.installed-dev
	$(BIN)/pytest -m "long and not realtime and not extended" $(WORKERS) --dist worksteal
	$(BIN)/pytest -m realtime

test-extended: $(VENV)/.installed-dev
	$(BIN)/pytest -m extended

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyrefly check
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate_reference.py

figures: $(VENV)/.installed-dev
	rm -rf $(BENCHMARK_RUNS)
	$(BIN)/python benchmarks/presets.py anymal sk8o --seeds 1 --keep $(BENCHMARK_RUNS)
	$(BIN)/python benchmarks/presets.py anymal sk8o --first-seed 5000 --seeds 20
	taskset -c 0 $(BIN)/python benchmarks/physics.py
	$(BIN)/python benchmarks/compare_with_release.py anymal sk8o segway anymal-rough
	$(BIN)/python benchmarks/presets.py segway segway-balance sk8o-balance sk8o-torque --jobs 2
	$(BIN)/python benchmarks/presets.py anymal-forward anymal-steps anymal-rough
	$(BIN)/python benchmarks/imported.py --jobs 2
	$(BIN)/python benchmarks/commands.py --runs $(BENCHMARK_RUNS)
	$(BIN)/python benchmarks/scan_cost.py
	$(BIN)/python benchmarks/robustness.py $(BENCHMARK_RUNS)/anymal/0 $(BENCHMARK_RUNS)/sk8o/0
	$(BIN)/python benchmarks/compare_with_lqr.py $(BENCHMARK_RUNS)/sk8o/0
	$(BIN)/python benchmarks/changed_robot.py $(BENCHMARK_RUNS)/sk8o/0
	$(BIN)/python benchmarks/identify_coverage.py $(BENCHMARK_RUNS)/sk8o/0 --logs 4 --seconds 20
	$(BIN)/surefoot export $(BENCHMARK_RUNS)/sk8o/0 --to c --out $(BENCHMARK_RUNS)/c
	$(BIN)/python benchmarks/microcontroller.py $(BENCHMARK_RUNS)/c
	$(BIN)/python benchmarks/false_trips.py $(BENCHMARK_RUNS)/anymal/0 $(BENCHMARK_RUNS)/sk8o/0

studies: $(VENV)/.installed
	for study in studies/*.toml; do $(BIN)/surefoot sweep $$study || exit; done

benchmark-gpu: $(VENV)/.installed
	$(BIN)/python $(INSTALL) --editable ".[gpu]"
	$(BIN)/python benchmarks/gpu.py

benchmark: $(BASELINES_VENV)/.installed
	$(BASELINES_VENV)/bin/python benchmarks/time_to_walk.py
	$(BASELINES_VENV)/bin/python benchmarks/humanoid_race.py
	for part in rate race pendulum tasks; do $(BASELINES_VENV)/bin/python benchmarks/sac.py $$part || exit; done

%/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $*

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(BIN)/python $(INSTALL) --editable ".[dev]"
	@touch $@ $(VENV)/.installed

$(BASELINES_VENV)/.installed: pyproject.toml constraints.txt benchmarks/requirements.txt $(BASELINES_VENV)/pyvenv.cfg
	$(BASELINES_VENV)/bin/python $(INSTALL) --requirement benchmarks/requirements.txt --editable .
	$(BASELINES_VENV)/bin/python $(INSTALL) --no-deps sbx-rl==0.28.0  # it asks for JAX below 0.12, but runs on ours
	@touch $@
