"""Offers the wheels to pip, from inside it. It is tested with pip 23.2 and 26.3.

PIP_FIND_LINKS would not do: it hides the `find-links` of the user's pip.conf, and breaks requirements with hashes.
"""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

from opsbuild._serving import session
from opsbuild._serving.protocol import Told
from opsbuild._wheels import source_tree
from opsbuild._wheels.folder import WheelsError
from opsbuild._wheels.offer import Offer


@functools.lru_cache(maxsize=None)
def opened() -> tuple[session.Session, Offer]:
    run = session.current()
    assert run is not None
    return run, Offer(run.folder)


def _has_seam(owner: Any, name: str) -> bool:
    if not hasattr(owner, name):
        opened()[0].warn(f"this release of pip has no `{name}`, so it may pass over the wheels", "use pip 26.3")
    return hasattr(owner, name)


def _stop(error: WheelsError) -> NoReturn:
    from pip._internal.exceptions import InstallationError

    opened()[0].note("bad_wheel", problem=Told(*error.args))
    raise InstallationError(error.args[0]) from None


def patch_commands(module: Any) -> None:
    if not _has_seam(module.RequirementCommand, "get_requirements"):
        return
    original = module.RequirementCommand.get_requirements

    @functools.wraps(original)
    def get_requirements(command: Any, args: Any, options: Any, finder: Any, *more: Any, **named: Any) -> Any:
        requirements = original(command, args, options, finder, *more, **named)
        pinned = {digest for each in requirements for digest in each.hash_options.get("sha256", ())}
        has_hashes = options.require_hashes or any(each.hash_options for each in requirements)
        page = opened()[1].write_page(lambda wheel: not has_hashes or wheel["sha256"] in pinned)
        finder.search_scope.find_links.append(page)
        return requirements

    module.RequirementCommand.get_requirements = get_requirements


def _take_wheel_of_source(requirement: Any) -> None:
    """pip has noted where the source came from by now, so the installed package still names that origin."""
    from pip._internal.models.link import Link
    from pip._internal.req.constructors import install_req_from_line

    offer = opened()[1]
    project = Path(requirement.unpacked_source_directory)
    requirement.opsbuild_start_ns, requirement.opsbuild_tree = time.time_ns(), source_tree.read_tree(project)
    wheel = offer.built_from(project, requirement.opsbuild_tree, requirement.config_settings)
    if wheel:
        file = offer.as_its_source_builds(wheel, offer.scratch())
        requirement.link, requirement.local_file_path = Link(file.as_uri()), str(file)
        requirement.req = requirement.req or install_req_from_line(wheel["name"]).req  # a folder has no name yet
        requirement.opsbuild_wheel = os.path.basename(wheel["file"])


def patch_preparation(module: Any) -> None:
    if not _has_seam(module, "_get_prepared_distribution"):
        return
    original = module._get_prepared_distribution

    @functools.wraps(original)
    def prepare(requirement: Any, *args: Any, **named: Any) -> Any:
        try:
            if requirement.source_dir and not requirement.editable and not requirement.is_wheel:
                _take_wheel_of_source(requirement)
        except WheelsError as error:
            _stop(error)
        return original(requirement, *args, **named)

    module._get_prepared_distribution = prepare


def patch_resolver(module: Any) -> None:
    """Only the resolver's result tells which wheels pip has taken, and not just looked at."""
    original = module.Resolver.resolve

    @functools.wraps(original)
    def resolve(*args: Any, **named: Any) -> Any:
        result = original(*args, **named)
        run, offer = opened()
        offered = {os.path.basename(wheel["file"]) for wheel in offer.wheels}
        for requirement in result.requirements.values():
            file = getattr(requirement, "opsbuild_wheel", "") or unquote(getattr(requirement.link, "filename", ""))
            if file in offered:
                run.note("took_wheel", file)
        return result

    module.Resolver.resolve = resolve
