"""Fixtures for the scenarios, which run the real command."""

import subprocess
from pathlib import Path

import pytest
from installs import Installs, make_libraries
from problem_kinds import KINDS
from quick_workshop import QuickWorkshop, make_tools
from workshop import CUDA_OP, Workshop


@pytest.fixture(autouse=True)
def _names_its_kind(request, monkeypatch):
    """In a test that is named after a kind of problem, the command must name that kind, as text or in JSON."""
    kind, printed, execute = request.node.originalname[len("test_") :].replace("_", "-"), [], Workshop.execute

    def execute_and_note(*arguments, **options):
        result = execute(*arguments, **options)
        printed.append(result.stdout + result.stderr)
        return result

    if kind in KINDS:
        monkeypatch.setattr(Workshop, "execute", execute_and_note)
    yield
    signs = (f"kind: {kind} (see /", f'"kind": "{kind}"')
    assert kind not in KINDS or any(sign in text for sign in signs for text in printed)


@pytest.fixture(scope="session")
def proofs(made_once):
    return made_once("proofs")


def _as_marked(shop, request, proofs):
    return shop if request.node.get_closest_marker("own_proofs") else shop.sharing_proofs(proofs)


@pytest.fixture
def shop(command, tmp_path, request, proofs):
    real_torch = request.node.get_closest_marker("real_torch") is not None
    return _as_marked(Workshop(command, tmp_path, real_torch), request, proofs)


@pytest.fixture(scope="session")
def quick_tools(tmp_path_factory):
    return make_tools(tmp_path_factory.mktemp("quick"))


@pytest.fixture
def quick(command, tmp_path, quick_tools, request, proofs):
    return _as_marked(QuickWorkshop(command, tmp_path, quick_tools), request, proofs)


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """The variables that preload faults.cpp."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(__file__).with_name("faults.cpp")
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_PRELOAD": library}


@pytest.fixture(scope="session")
def machine(command, tmp_path_factory):
    """The report's description of this machine, which must be able to build CUDA code."""
    found = Workshop(command, tmp_path_factory.mktemp("machine")).report(cuda=True)["machine"]
    assert found["cuda"]["nvcc"] and not found["cuda"]["reason"], found["cuda"]
    return found


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    """Returns the variables under which a process finds a driver with the given GPUs."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_libcuda.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)

    def variables(*gpus, version=13090, init="0"):
        return {
            "LD_LIBRARY_PATH": str(folder),
            "FAKE_CUDA_GPUS": " ".join(gpus),
            "FAKE_CUDA_VERSION": str(version),
            "FAKE_CUDA_INIT": init,
        }

    return variables


@pytest.fixture(scope="session")
def _plain_build(command, tmp_path_factory, proofs):
    shop = Workshop(command, tmp_path_factory.mktemp("built")).sharing_proofs(proofs)
    shop.op().build().succeeded()
    return shop


@pytest.fixture(scope="session")
def _cuda_build(command, tmp_path_factory, proofs):
    shop = Workshop(command, tmp_path_factory.mktemp("built")).sharing_proofs(proofs)
    shop.op(**CUDA_OP).build("--arch", "9.0", cuda=True).succeeded()
    return shop


@pytest.fixture
def built(shop, _plain_build):
    """A workshop whose op is built: a copy of one build, sources and prefix alike."""
    return shop.copy_of(_plain_build)


@pytest.fixture
def built_for_cuda(shop, _cuda_build):
    """The same for an op with a CUDA backend, built for 9.0."""
    return shop.copy_of(_cuda_build)


@pytest.fixture(scope="session")
def deepspeed_prefix(command, made_once):
    """DeepSpeed's own cpu_adam, with the ops that come along."""
    from deepspeed_jobs import build_once

    return build_once(command, made_once, "deepspeed", "cpu_adam")


@pytest.fixture(scope="session")
def substitute_prefix(command, made_once, deepspeed_prefix):
    """Every substitute. It waits for the other prefix, whose deepspeed_shm_comm then needs no compiling."""
    from deepspeed_jobs import build_once

    ops = ["cpu_adam", "cpu_adagrad", "cpu_lion", "fused_adam", "fused_lamb", "fused_lion", "utils"]
    return build_once(command, made_once, "substitutes", "--substitute", *ops)


@pytest.fixture(scope="session")
def _demo_libraries(tmp_path_factory):
    return make_libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def installs(shop, _demo_libraries):
    return Installs(shop, _demo_libraries)
