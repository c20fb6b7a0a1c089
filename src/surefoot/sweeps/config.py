"""A sweep file: what to vary, how to search, and which evaluation metric to optimise."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, Strict, model_validator

from surefoot.config.applicability import ResolvedConfig
from surefoot.config.dependent_defaults import compute_contact_defaults
from surefoot.config.loader import overlay_config, resolve_config
from surefoot.config.presets import presets
from surefoot.config.schema import Config
from surefoot.config.tables import Overrides, Table, apply_overrides
from surefoot.config.terms import parse_term_key
from surefoot.config.validation import validate_table
from surefoot.core.file_io import read_toml
from surefoot.core.settings import Count, Settings
from surefoot.errors import ConfigError
from surefoot.evaluation.runner import MAX_EPISODES

MAX_TRIAL_COUNT = 10_000
_DEFAULT_TRIAL_COUNT = 20
VARIANT_KEY = "variant"
"""The key under which a trial's values hold the name of its variant."""

TrialValues = dict[str, Any]
"""Values by dotted config key."""

PATH_KEYS = ("terrain.file", "model.file")
_RANGE_KEYS = {"low", "high", "min", "max"}  # "min" and "max" are recognised only to be rejected clearly


class SearchRange(Settings):
    """Every number from `low` to `high`."""

    low: float
    high: float
    log: bool = False
    """Sample log-uniformly."""
    whole: bool = False
    """Sample integers. It is the default for a key that takes them."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, but they are {self.low:g} and {self.high:g}.")
        if self.log and self.low <= 0:
            raise ValueError("with log = true, low must be above 0.")
        return self


type Dimension = list[Any] | SearchRange
"""The values that one key may take."""


class SweepEvaluationSettings(Settings):
    """How each run is evaluated. All use the commands and the terrain of the sweep's base config."""

    episodes: Count = Field(default=50, ge=1, le=MAX_EPISODES)
    seed: int = Field(default=0, ge=0)
    checks: int = Field(default=3, ge=1, le=100)
    """The number of evaluations of each run. The last is at its end."""
    most_falls: float = Field(default=5.0, ge=0, le=100)
    """The maximum fall rate, in percent. Errors exclude fallen robots, so a trial above it is ranked by fall rate."""
    limits: bool = False
    robot: str | None = None
    show: Annotated[tuple[str, ...], Strict(False)] = ()
    """Additional metrics for the tables."""


class SweepConfig(Settings):
    """The content of a sweep file. docs/sweeps.md describes the keys."""

    config: str
    minimise: str | None = None
    maximise: str | None = None
    search: Literal["bayes", "random", "grid"] = "bayes"
    search_seed: int = Field(default=0, ge=0)
    trials: Count | None = Field(default=None, ge=1, le=MAX_TRIAL_COUNT)
    seeds: int = Field(default=1, ge=1, le=100)
    prune: bool | None = None
    set: TrialValues = Field(default_factory=dict)
    vary: dict[str, Dimension] = Field(default_factory=dict)
    variants: dict[str, TrialValues] = Field(default_factory=dict)
    evaluation: SweepEvaluationSettings = SweepEvaluationSettings()

    @property
    def objective(self) -> str:
        """The name of the metric to optimise."""
        return str(self.minimise or self.maximise)

    @property
    def metric_names(self) -> list[str]:
        """The metrics that the tables show."""
        return list(dict.fromkeys([self.objective, "falls", *self.evaluation.show]))

    @property
    def search_space(self) -> dict[str, Dimension]:
        """The varied keys, after the choice of variant if there are variants."""
        return {VARIANT_KEY: list(self.variants), **self.vary} if self.variants else self.vary

    @property
    def trial_count(self) -> int:
        """The number of trials to run, which is at most the size of the search space."""
        point_count = math.prod(map(_count_values, self.search_space.values()))
        default_count = point_count if self.search == "grid" else _DEFAULT_TRIAL_COUNT
        return int(min(point_count, self.trials or default_count))

    @property
    def uses_pruning(self) -> bool:
        """Whether runs may be stopped early. By default a grid's are not."""
        is_enabled = self.search != "grid" if self.prune is None else self.prune
        return is_enabled and self.evaluation.checks > 1

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if bool(self.minimise) == bool(self.maximise):
            raise ValueError(
                'Name one metric of `surefoot eval --json` to minimise or to maximise: minimise = "velocity_error".'
            )
        if not self.search_space:
            raise ValueError("There is nothing to search. Add [vary] or [variants].")
        if any("seed" in values for values in (self.vary, *self.variants.values())):
            raise ValueError("To train each trial on several seeds, write seeds = 3 at the top of the file.")
        for key, dimension in self.vary.items():
            self._validate_dimension(key, dimension)
        if self.prune and self.evaluation.checks == 1:
            raise ValueError("prune would have no effect, as evaluation.checks is 1.")
        if self.search == "grid" and self.trial_count > MAX_TRIAL_COUNT:
            raise ValueError(f'This grid has over {MAX_TRIAL_COUNT:,} trials. Reduce [vary], or set search = "random".')
        return self

    def _validate_dimension(self, key: str, dimension: Dimension) -> None:
        affects_evaluation = key.startswith(("commands.", "terrain."))
        if (key in self.set and not affects_evaluation) or any(key in values for values in self.variants.values()):
            raise ValueError(f"{key} is in [vary], so its value in [set] or a variant would have no effect.")
        if isinstance(dimension, SearchRange):
            if self.search == "grid":
                raise ValueError(f"vary.{key}: a grid needs a list of values, not low and high.")
        elif not dimension or any(dimension.count(value) > 1 for value in dimension):
            raise ValueError(f"vary.{key} should list different values, and at least one.")


def _count_values(dimension: Dimension) -> float:
    if isinstance(dimension, list):
        return len(dimension)
    return dimension.high - dimension.low + 1 if dimension.whole else math.inf


def _flatten_table(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys and their values. TOML nests `a.b = 1`, and leaves `"a.b" = 1` flat."""
    for key, value in table.items():
        if isinstance(value, dict) and value and not _RANGE_KEYS & set(value):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_section(table: Any, section_name: str, base_directory: Path) -> TrialValues:
    """Return a section by dotted keys, with its relative paths resolved against `base_directory`."""

    def resolve_path(key: str, value: Any) -> Any:
        if key in PATH_KEYS and isinstance(value, list):
            return [resolve_path(key, element) for element in value]
        is_path = isinstance(value, str) and (key in PATH_KEYS or (key == "config" and value not in presets()))
        return str((base_directory / Path(value).expanduser()).absolute()) if is_path and Path(value).suffix else value

    if not isinstance(table, dict):
        raise ConfigError(f"{section_name} should be a section, [{section_name}].")
    return {key: resolve_path(key, value) for key, value in _flatten_table(table)}


def _is_integer_key(key: str) -> bool:
    if term_key := parse_term_key(key):
        return type(term_key.get_default()) is int
    section, _, name = key.partition(".")
    annotation = Config.model_fields[section].annotation if section in Config.model_fields else None
    fields = getattr(next(iter(get_args(annotation)), annotation), "model_fields", {})
    return name in fields and fields[name].annotation is int


def _parse_dimension(key: str, value: Any) -> Dimension:
    """Parse an entry of `[vary]`. Users write `low = 0, high = 2` for floats too, so the key decides the type."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or {"min", "max"} & set(value):
        raise ConfigError(f"vary.{key} should be a list of values, or {{ low = 0.1, high = 0.9 }}. [set] fixes a key.")
    try:
        search_range = validate_table(SearchRange, {"whole": _is_integer_key(key)} | value)
        if search_range.whole and (search_range.low % 1 or search_range.high % 1):
            raise ConfigError("low and high must be integers.")
    except ConfigError as error:
        raise ConfigError(f"vary.{key}: {error}") from None
    return search_range


def resolve_variants(sweep_config: SweepConfig) -> dict[str, ResolvedConfig]:
    """Return the config of each variant by its name, and that of the sweep itself under "". Keys are unchecked."""
    resolved = {"": resolve_config(sweep_config.config, sweep_config.set)}
    robot = resolved[""].config.robot
    for name, values in sweep_config.variants.items():
        try:
            base = resolve_config(str(values["config"]), sweep_config.set) if "config" in values else resolved[""]
            overrides = {key: value for key, value in values.items() if key != "config"}
            resolved[name] = resolve_config(base, overrides)
            if resolved[name].config.robot != robot:
                raise ConfigError(f"It is for {resolved[name].config.robot}, and the sweep is for {robot}.")
        except ConfigError as error:
            raise ConfigError(f"The variant '{name}': {error}") from None
    return resolved


def _get_base_name(variant: str, gait_name: object) -> str:
    return f"{variant} [gait.name={gait_name}]"


def _build_base_configs(sweep_config: SweepConfig) -> dict[str, Config]:
    """Return the base configs. They include the defaults that depend on a varied key, so that those are stored."""
    configs = {}
    for variant, resolved in resolve_variants(sweep_config).items():
        config, fixed_keys = resolved.config, resolved.stated_keys
        if config.training.started_from:
            raise ConfigError("A sweep trains from scratch, but this config is from a run with --from or --log.")
        # Every trial has the same collision shapes, so that trials differ only in the varied keys.
        table, defaults = config.model_dump(exclude_none=True), {}
        for key, dimension in sweep_config.vary.items() if config.physics else ():
            for value in get_extreme_values(dimension):
                defaults |= compute_contact_defaults(table, apply_overrides({}, {key: value}))
        config = overlay_config(config, {key: value for key, value in defaults.items() if key not in fixed_keys})
        configs[variant] = config
        for gait_name in get_extreme_values(sweep_config.vary.get("gait.name", [])):
            with contextlib.suppress(ConfigError):  # validation reports a gait that no trial can have
                with_gait = resolve_config(replace(resolved, config=config), {"gait.name": gait_name})
                configs[_get_base_name(variant, gait_name)] = with_gait.config
    return configs


def get_extreme_values(dimension: Dimension) -> list[Any]:
    """Return the two ends of a range, or every value of a list."""
    if not isinstance(dimension, SearchRange):
        return dimension
    return [int(end) if dimension.whole else end for end in (dimension.low, dimension.high)]


def read_sweep_config(path: Path, overrides: Overrides = ()) -> tuple[SweepConfig, dict[str, Config]]:
    """Return a sweep file's content and its base configs: its own under "", and one for each variant and gait."""
    table, directory = apply_overrides(read_toml(path), overrides), path.parent
    if "config" not in table:
        raise ConfigError(f'{path} must start with the preset or the file to train, such as config = "segway".')
    variants, varied = table.get("variants", {}), _read_section(table.get("vary", {}), "vary", directory)
    if not isinstance(variants, dict) or "" in variants:
        raise ConfigError("Give each variant a named section, such as [variants.small].")
    table |= _read_section({"config": table["config"]}, "config", directory) | {
        "set": _read_section(table.get("set", {}), "set", directory),
        "variants": {name: _read_section(values, f"variants.{name}", directory) for name, values in variants.items()},
    }
    if misplaced_keys := {*varied, *table["set"]} & set(SweepConfig.model_fields):
        key = min(misplaced_keys)
        hint = "give each variant its own" if key == "config" and key in varied else "move it above every section"
        raise ConfigError(f"{key} is a key of the sweep itself: {hint}.")
    if misplaced_keys := set(table) & set(Config.model_fields) - {"seed"}:
        key = min(misplaced_keys)
        raise ConfigError(f"{key} belongs to the config. Put it under [set], or write set.{key} in an override.")
    sweep_config = validate_table(
        SweepConfig, table | {"vary": {key: _parse_dimension(key, value) for key, value in varied.items()}}
    )
    return sweep_config, _build_base_configs(sweep_config)


def build_trial_config(configs: dict[str, Config], values: TrialValues, seed_index: int = 0) -> Config:
    """Return the config of a trial. A varied key needs to have an effect only in some trial, not in this one."""
    variant = values.get(VARIANT_KEY, "")
    base = configs.get(_get_base_name(variant, values.get("gait.name")), configs[variant])
    changes = {key: value for key, value in values.items() if key != VARIANT_KEY}
    return overlay_config(base, changes | {"seed": configs[""].seed + seed_index})
