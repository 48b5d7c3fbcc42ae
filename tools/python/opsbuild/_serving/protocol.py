"""What the hook and `opsbuild run` say to each other. The command's session/protocol.hpp describes each type."""

from __future__ import annotations

from typing import NamedTuple


class Told(NamedTuple):
    reason: str = ""
    fix: str = ""
    kind: str = ""


class Facts(NamedTuple):
    takes_over: bool
    is_dry: bool
    python: str
    torch: str
    torch_version: str
    hook_path: str
    users_variables: dict[str, str]
    cuda_home: str
    hides_cuda: bool
    arch_list: str
    arch_flags: list[str]
    pretends: bool
    pretended_gpus: list[int]
    cpu_flags: list[str]
    build_requirements: list[str]


class PackageBuild(NamedTuple):
    name: str
    folder: str
    isolated: str
    is_in_place: bool


class UsedTorch(NamedTuple):
    root: str = ""
    version: str = ""
    build_id: str = ""


class Event(NamedTuple):
    what: str
    name: str = ""
    text: str = ""
    problem: Told = Told()
    torch: UsedTorch = UsedTorch()
    package: str = ""
    process: int = 0
    time_s: float = 0


class Caller(NamedTuple):
    python: str
    torch_version: str
    folder: str
    variables: dict[str, str]


class ProjectCommand(NamedTuple):
    words: list[str]
    folder: str


class ReadCommands(NamedTuple):
    commands: list[ProjectCommand]


class Outputs(NamedTuple):
    files: list[str]


class Extension(NamedTuple):
    name: str
    commands: list[ProjectCommand]
    places: list[str]


class CompileExtensions(NamedTuple):
    project: str
    build_temp: str
    isolated: str
    is_in_place: bool
    pythons_flags: list[str]
    extensions: list[Extension]


class CompiledExtension(NamedTuple):
    problem: Told
    log: str


class ToolStep(NamedTuple):
    words: list[str]
    output: str


class ToolLibrary(NamedTuple):
    name: str
    folder: str
    compiles: list[ToolStep]
    later_steps: list[ToolStep]
    is_tools_own: bool
    place: str


class BuildLibraries(NamedTuple):
    package: str
    release: str
    fixed_names: dict[str, str]
    libraries: list[ToolLibrary]


class BuiltLibrary(NamedTuple):
    problem: Told
    needs_python: bool
    needs_torch: bool
    cpu_features: list[str]
    needed: list[str]


class BuiltLibraries(NamedTuple):
    libraries: list[BuiltLibrary]


class ExplainLink(ProjectCommand):
    pass


class ExplainCompile(NamedTuple):
    command: ProjectCommand
    package: str
    release: str


class AddTorchNote(NamedTuple):
    library: str


class TestLibraries(NamedTuple):
    libraries: dict[str, str]


class ExamineSources(NamedTuple):
    folder: str


class JudgeWheel(NamedTuple):
    folder: str
    has_cuda_sources: bool


class DescribeWheel(NamedTuple):
    name: str
    folder: str
    libraries: list[str]
    earlier_events: int
    is_for_one_python: bool
    has_cuda_sources: bool


class WheelDescription(NamedTuple):
    folder: str
    label: str
    platform: str
    needs: str
    cuda_left_out: bool
    asked_archs: list[str]
    inputs: list[str]
    edited: list[str]


class BuildCall(NamedTuple):
    notes: str
    cuda_home: str


class BuiltCall(NamedTuple):
    prefix: str
    op: str
    build: str


class Release(NamedTuple):
    package: str
    release: str
    file: str
    checksum: str


class PublishEntry(NamedTuple):
    group: str
    key: str
    folder: str
    files: list[str]
    tool: Release
    needs_python: bool
    needs_torch: bool
    cpu_features: list[str]
    gpu_archs: list[str]
    notes: dict[str, str]
    command: str
    is_incidental: bool


class MakeDriverStub(NamedTuple):
    header: str
    library: str


class ReadCpuFeatures(ProjectCommand):
    pass


class BuildDeepSpeedOp(NamedTuple):
    op: str
    accelerator: str
