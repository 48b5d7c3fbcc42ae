"""Arranges for each part of this package to act once the module that it is about has been imported."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import _opsbuild_hook
from opsbuild import _serving
from opsbuild._run import isolation, package, uv_requirements
from opsbuild._run.ready_wheels import variables_that_force_a_build
from opsbuild._serving import session
from opsbuild._serving.callers import before_each_program
from opsbuild._serving.invocation import Invocation

_SERVED_TOOLS = ("cmake", "make", "meson", "ninja")
_OTHER_TOOLS = ("bazel", "scons", "cargo")
_PATCHES = (
    ("torch", "pretence", "patch_torch"),
    ("torch.utils.cpp_extension", "pretence", "patch_cpp_extension"),
)
_PATCHES_TO_BUILD = (
    ("torch.utils.cpp_extension", "extensions", "patch_cpp_extension"),
    ("pip._internal.cache", "isolation", "patch_wheel_cache"),
    ("pip._internal.build_env", "isolation", "patch_environments"),
    ("pip._internal.build_env.virtual", "isolation", "patch_environments"),
    ("pip._internal.build_env.venv", "isolation", "patch_environments"),
    ("pip._internal.resolution.resolvelib.candidates", "local_versions", "patch_candidates"),
    ("build.env", "isolation", "patch_environments"),
)
_PATCHES_FOR_WHEELS = (
    ("pip._internal.cli.req_command", "patch_commands"),
    ("pip._internal.operations.prepare", "patch_preparation"),
    ("pip._internal.resolution.resolvelib.resolver", "patch_resolver"),
)


def _offer_wheels(run: session.Session) -> None:
    if not isolation.is_for_a_build():
        for module, function in _PATCHES_FOR_WHEELS:
            _opsbuild_hook.patch_after_import(module, "opsbuild._wheels.in_pip", function)
    if sys.argv[:1] == ["-c"]:
        words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")
        for script in (word for word in words if " as backend\n" in word):
            importlib.import_module("opsbuild._wheels.in_uv").stand_in_for_backend(run, script)


def _note_other_builds(words: list[str], _options: dict[str, Any]) -> None:
    run, program = session.building(), os.path.basename(words[0])
    if run is None or run.is_running_commands:
        return
    only_asks = bool({"--version", "-E", "--help"}.intersection(words))
    if program in _SERVED_TOOLS and not only_asks and ("torch" in sys.modules or session.project_names_torch()):
        run.note_torch(f"the build with {program}")
    elif program in _OTHER_TOOLS and not only_asks:
        run.note_left(f"the build with {program}", "opsbuild does not take over that tool's compiles")
    elif any(word.endswith("/torch/include") for word in words) and Invocation("cc", words[1:]).options("compile_only"):
        run.note_left(f"the build with {program}", "the project does not use torch's BuildExtension")


def _mark_known_compiles(_words: list[str], options: dict[str, Any]) -> None:
    """`run` names every other compiler that it sees among the command's processes."""
    if _serving.was_told():
        options["env"] = {
            **(os.environ if options.get("env") is None else options["env"]),
            "OPSBUILD_KNOWN_COMPILE": "1",
        }


def start() -> None:
    run = session.building()
    for module, ours, function in _PATCHES + (_PATCHES_TO_BUILD if run else ()):
        _opsbuild_hook.patch_after_import(module, f"opsbuild._run.{ours}", function)
    if run:
        for variable in variables_that_force_a_build(Path()):  # an installer builds in the project's folder
            run.note("may_fetch", variable)
        before_each_program(isolation.keep_the_hook)
        before_each_program(_note_other_builds)
        before_each_program(_mark_known_compiles)
        if os.path.exists(os.path.join(run.folder, "wheels.json")):
            _offer_wheels(run)
        isolation.borrow_torch_if_isolated(run)
        package.follow_if_building(run)
        uv_requirements.add_if_asked(run)
