"""Runs `documented_program`, and checks that it uses every documented interface and no undocumented one."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import surefoot
import surefoot.gym
import surefoot.robots.sk8o
import surefoot.runtime
from surefoot.physics.engine import RobotState
from surefoot.sweeps.config import SearchRange, SweepConfig, SweepEvaluationSettings
from surefoot.tasks.terms import REWARD_TERMS

from documented_program.config_cases import CONFIG_CASES, GENERATED_KEYS
from documented_program.terms import TERM_OVERRIDES

TESTS_DIRECTORY = Path(__file__).parent
MANUAL_PATHS = [TESTS_DIRECTORY.parent / "README.md", *sorted(TESTS_DIRECTORY.parent.glob("docs/*.md"))]
PROGRAM_PATHS = sorted(TESTS_DIRECTORY.glob("documented_program/*.py"))
OPTION_PATTERN = r"(?<![\w-])--[a-z][a-z-]*"
OTHER_PROGRAMS_PATTERN = r"benchmarks/|\bray st|--disable-usage-stats|srun|SBATCH|tensorboard |\bpip "


def read_manual_code(include_shell=True):
    """Return each code span, and each line of each code block. The architecture page describes internals."""
    fragments = []
    for path in MANUAL_PATHS:
        if path.name != "architecture.md":
            for index, part in enumerate(path.read_text(encoding="utf-8").split("```")):
                if index % 2 == 0:
                    fragments += re.findall(r"`([^`]+)`", part)
                elif include_shell or not part.startswith("sh"):
                    fragments += part.splitlines()
    return fragments


def read_program_code():
    """Return the program's source without comments and docstrings."""
    sources = []
    for path in PROGRAM_PATHS:
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                node.body[0] = ast.Pass()
        sources.append(ast.unparse(tree).replace("\\n", "\n"))
    return "\n".join(sources)


def find_identifiers(text):
    return set(re.findall(r"[A-Za-z_]\w*", text))


def list_public_names():
    """Return the exported names, their optional parameters and members, and those of other user-facing types."""
    objects = {value.__name__: value for value in (RobotState, SweepConfig, SweepEvaluationSettings, SearchRange)}
    objects["learn"] = surefoot.gym.learn
    for module in (surefoot, surefoot.runtime):
        objects |= {name: getattr(module, name) for name in module.__all__}
    objects |= dict(inspect.getmembers(surefoot.robots.sk8o, inspect.isfunction))
    names = set(objects)
    for value in objects.values():
        if inspect.isclass(value):
            for base in value.__mro__:
                if base.__module__.startswith("surefoot."):
                    names |= {*vars(base), *inspect.get_annotations(base)}
            value = value.__init__
        if inspect.isfunction(value):
            parameters = inspect.signature(value).parameters.values()
            names |= {parameter.name for parameter in parameters if parameter.default is not parameter.empty}
    return {name for name in names if not name.startswith("_")}


def list_config_keys(section_type=surefoot.Config, prefix=""):
    keys = set()
    for name, field in section_type.model_fields.items():
        candidates = (field.annotation, *get_args(field.annotation))
        subsections = [type_ for type_ in candidates if inspect.isclass(type_) and issubclass(type_, BaseModel)]
        keys |= list_config_keys(subsections[0], f"{name}.") if subsections else {prefix + name}
    return keys


@pytest.mark.long
def test_documented_program_passes(tmp_path):
    search_path = os.pathsep.join(filter(None, [str(TESTS_DIRECTORY), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path}
    subprocess.run(
        [sys.executable, "-m", "documented_program"], cwd=tmp_path, env=environment, check=True, timeout=1800
    )


def test_program_uses_every_documented_command_and_option():
    fragments = [fragment for fragment in read_manual_code() if not re.search(OTHER_PROGRAMS_PATTERN, fragment)]
    manual, program = "\n".join(fragments), read_program_code()
    for pattern, example in ((r"\bsurefoot [a-z]+", "surefoot eval"), (OPTION_PATTERN, "--out")):
        documented = set(re.findall(pattern, manual))
        assert example in documented
        assert documented - set(re.findall(pattern, program)) == set()


def test_program_sets_every_config_key():
    """`surefoot show` is the reference for config keys, and can print any key of the schema or built-in reward."""
    built_in_terms = set(filter(REWARD_TERMS.is_built_in, REWARD_TERMS))
    keys = list_config_keys() - {"rewards", "model.xml"} | {f"rewards.{name}" for name in built_in_terms}
    assert {"ppo.clip", "rewards.touch"} <= keys
    used_keys = {key for keys in GENERATED_KEYS.values() for key in keys}
    used_keys |= {".".join(key.split(".")[:2]) for _, overrides in CONFIG_CASES for key in overrides}
    used_keys |= {key.split(".")[0] for key in TERM_OVERRIDES}
    assert keys - used_keys == set()


def test_program_uses_every_documented_python_name():
    manual = re.sub(r"# .*", "", "\n".join(read_manual_code(include_shell=False)))
    documented = find_identifiers(manual) & list_public_names()
    documented |= set(re.findall(r"\b(?:surefoot|SUREFOOT)_\w+(?=[(\]:])", manual))  # the C interface
    assert {"start_from", "base_height_m", "ranking", "surefoot_step"} <= documented
    assert documented - find_identifiers(read_program_code()) == set()


def test_program_imports_only_documented_names():
    paths = re.findall(r"\bsurefoot((?:\.[A-Za-z_]\w*)+)", read_program_code())
    imports = re.findall(r"^from surefoot\S* import (.*)", read_program_code(), re.MULTILINE)
    used = find_identifiers(" ".join([*paths, *imports]))
    assert {"train", "Runtime"} <= used
    assert used - find_identifiers("\n".join(read_manual_code())) == set()
