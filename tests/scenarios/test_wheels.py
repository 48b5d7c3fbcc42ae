"""`opsbuild wheel` and `run --wheels`. tests/corpus/test_team_wheels.py has real packages and two torches."""

import base64
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from team_wheels import (
    OFFLINE,
    UV,
    add_wheels,
    builds,
    cmake_project,
    cuda_project,
    info,
    install,
    installer,
    quick_project,
    web_server,
    wheel_command,
)
from test_run_installers import add_wheel
from workshop import TORCH, Workshop, wait_for

INDEX = "opsbuild-wheels.json"
TWO_GPUS = ("--arch", "8.0;9.0")
RELEASE = re.search(r"__version__ = '([^'+]+)", (TORCH / "version.py").read_text())[1]


@pytest.fixture(scope="module")
def team(command, tmp_path_factory, proofs):
    """A workshop that has built `demo` for two GPUs."""
    shop = Workshop(command, tmp_path_factory.mktemp("team")).sharing_proofs(proofs)
    cuda_project(shop)
    shop.wheel = shop.folder / add_wheels(shop, "./project", *TWO_GPUS).succeeded("added demo-1.0+").stdout.strip()
    shop.wheels = shop.folder / "wheels"
    return shop


def installed_answer(shop):
    code = f"sys.path.insert(0, {str(shop.folder / 'target')!r})\nimport demo._C\ndemo._C.answer()[0]"
    return shop.python(code, {"OPSBUILD_DISABLE": "1"})


def test_a_wheel_says_what_it_is_for(team):
    label, python = team.wheel.parent.name, f"cp{sys.version_info[0]}{sys.version_info[1]}"
    assert re.fullmatch(r"torch2\.[0-9.]+\.cu13[0-9]", label)
    start = re.escape(f"demo-1.0+{label}.sm80.sm90-{python}-{python}-")
    tag = re.fullmatch(start + r"(manylinux_2_([0-9]+)_x86_64)\.whl", team.wheel.name)
    assert f"Tag: {python}-{python}-{tag[1]}\n" in info(team.wheel, "WHEEL")
    assert f"Requires-Dist: torch=={RELEASE}\n" in info(team.wheel, "METADATA")
    record = json.loads(info(team.wheel, "opsbuild.json"))
    assert record["needs"]["gpu_archs"] == ["8.0", "9.0+PTX"] and "avx2" in record["needs"]["cpu_features"]
    assert "bmi2" not in record["needs"]["cpu_features"]
    assert (record["source"], record["inputs"]) == ({"kind": "folder"}, ["../value.h"]) and "repaired" not in record

    with zipfile.ZipFile(team.wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    library = next(content for name, content in files.items() if name.endswith(".so"))
    assert int(tag[2]) == max(17, *map(int, re.findall(rb"GLIBC_2\.([0-9]+)", library)))
    for path, digest, _ in (row.split(",") for row in info(team.wheel, "RECORD").splitlines()[:-1]):
        assert digest[7:] == base64.urlsafe_b64encode(hashlib.sha256(files[path]).digest()).decode().rstrip("=")
    shared = b"".join([*files.values(), *(f.read_bytes() for f in team.wheels.rglob("*") if f.is_file())])
    for private in (team.folder, sys.prefix, sys.base_prefix + "/lib" * (sys.base_prefix == "/usr") + "/python"):
        assert os.fsencode(private) not in shared


def test_a_second_run_builds_nothing(team):
    again = add_wheels(team, "./project", "--arch", "9.0").succeeded(f"found {team.wheel.name}")
    assert "Building wheel" not in again.stderr and team.folder / again.stdout.strip() == team.wheel


def test_an_edit_above_the_project_is_a_miss(team, shop):
    cuda_project(shop)
    shop.write(shop.folder / "value.h", "#define ANSWER 7\n")
    result = install(shop, team.wheels, "./project", options=["--arch", "9.0"]).said("no C++ compiler was found")
    assert result.status == 1 and not (shop.folder / "target/demo").exists()


@pytest.mark.slow
def test_a_later_build_of_a_release_replaces_the_earlier_one(team, shop):
    shutil.copytree(team.wheels, shop.folder / "wheels")
    cuda_project(shop)
    shop.write(shop.folder / "value.h", "#define ANSWER 7\n")
    add_wheels(shop, "./project", *TWO_GPUS).succeeded(".sm80.sm90-2-cp")
    install(shop, "wheels", "demo").succeeded()
    assert installed_answer(shop) == 7


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_hit_from_a_server_needs_no_compiler(team, shop, tool):
    with web_server(team.wheels, "Basic " + base64.b64encode(b"me:s3cr@t").decode()) as url:
        secret = url.replace("://", "://me:s3cr%40t@")
        result = install(shop, secret, "demo==1.0", tool=tool, options=["--strict", "--arch", "8.6"]).succeeded()
        assert "warning:" not in result.stderr and "s3cr" not in result.stderr + result.stdout
        assert installed_answer(shop) == 42
        shutil.rmtree(shop.folder / "target")
        install(shop, secret, cuda_project(shop).folder, tool=tool).succeeded(f"found {team.wheel.name}")
        assert installed_answer(shop) == 42
        assert "/project" in (shop.folder / "target/demo-1.0.dist-info/direct_url.json").read_text()
        install(shop, url, "demo", tool=tool).failed("answers 401", "~/.netrc")
    assert "s3cr" not in install(shop, secret, "demo", tool=tool).failed([url, "cannot be reached"], "is up").stderr


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_plain_installer_can_use_the_index(team, shop, tool):
    with web_server(team.wheels) as url:
        words = [word for word in installer(tool, "demo==1.0") if word != "--no-index"]
        shop.execute([*words, "--index-url", f"{url}/{team.wheel.parent.name}"]).succeeded()
    assert installed_answer(shop) == 42


def test_a_wheel_that_does_not_fit_is_never_offered(team, shop, fake_driver):
    (entry,) = json.loads((team.wheels / INDEX).read_text())["wheels"]
    faults = {
        "torch": ("2.3.0", "built for torch 2.3.0"),
        "torch_build": ("0123", "another build of torch"),
        "cuda": ("12.8", "built with CUDA 12.8"),
        "python": ("3.7", "built for Python 3.7"),
        "glibc": ("2.999", "needs glibc 2.999"),
        "cpu_features": (["avx1024"], "uses avx1024"),
        "family": ("aarch64", "built for aarch64"),
        "gpu_archs": (["9.0"], "no code for GPU 0 (compute capability 8.0)"),
        "versions": (7, "index is damaged"),
    }
    wheels = []
    for number, (key, (value, _)) in enumerate(faults.items()):
        file = entry["file"].replace("demo", f"demo{number}")
        wheels.append({**entry, "name": f"demo{number}", "file": file, "needs": {**entry["needs"], key: value}})
        shop.write(shop.folder / "wheels" / file, team.wheel.read_bytes())
    shop.write(shop.folder / "wheels" / INDEX, json.dumps({"schema": 1, "wheels": [*wheels, None, {"name": 1}]}))
    result = install(shop, "wheels", *(wheel["name"] for wheel in wheels), options=(), env=fake_driver("8.0"))
    assert result.status == 1 and "(from versions: none)" in result.stderr
    result.said(*(reason for _, reason in faults.values()))
    assert install(shop, team.wheels, "demo", options=["--arch", "7.5"]).said("no code for GPU 0").status == 1


def test_a_changed_wheel_is_refused_and_then_replaced(shop):
    project = quick_project(shop, "plain")
    wheel = shop.folder / add_wheels(shop, "--no-cuda", project).succeeded().stdout.strip()
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("plain/more.py", "")
    for tool, requirement in (("pip", "plain"), ("uv", "plain"), ("pip", project), ("uv", project)):
        result = install(shop, "wheels", requirement, tool=tool).said(
            "does not have the SHA-256", "run `opsbuild wheel`"
        )
        assert result.status != 0 and not (shop.folder / "target/plain").exists()
    add_wheels(shop, "--no-cuda", project).succeeded("has changed since it was built", "added plain-1.0-2-py3")


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_download_that_fails_is_not_blamed_on_the_tools(shop, tool):
    """The command does not name the package, which is only another's requirement."""
    wheel = shop.folder / add_wheels(shop, "--no-cuda", quick_project(shop, "plain")).succeeded().stdout.strip()
    wheel.unlink()
    add_wheel(shop, "app", "1", {"app.py": ""}, ["plain"])
    words = [word for word in installer(tool, "-f", "index", "app") if word != "--no-deps"]
    with web_server(shop.folder / "wheels") as url:
        result = shop.run("run", "--wheels", url, "--", *words, env={**OFFLINE, "PATH": "/nonexistent"})
    assert result.said("404", "its own message above has the cause").status != 0
    assert "compiler" not in result.stderr and "--no-build-isolation" not in result.stderr


def test_the_record_names_the_files_that_were_repaired(shop):
    project = quick_project(shop, "old")
    shop.write(project / "Makefile", "all:\n\tc++ -fPIC -c src/a.cpp && c++ -shared a.o -o old/liba.so\n")
    shop.write(project / "src/a.cpp", "uint32_t value;\n")
    result = add_wheels(shop, "--no-cuda", "--repair", project, env={"BEFORE": "make"}).succeeded()
    assert json.loads(info(shop.folder / result.stdout.strip(), "opsbuild.json"))["repaired"] == ["src/a.cpp"]


def test_a_requirements_file_as_users_write_it(shop):
    for name in ("local", "cloned", "packed"):
        quick_project(shop, name)
    git = "git -C cloned -c user.name=A -c user.email=a@example.com"
    script = (
        f"{git} init -qb work; {git} add .; {git} commit -qm one; mkdir sdists; tar czf sdists/packed-1.0.tar.gz packed"
    )
    shop.execute(["sh", "-ec", script]).succeeded()
    lines = ["# ours", "-r more/base.txt", "-c more/pins.txt", "-f sdists", "-e ./local  # edited", "torch==1.13"]
    shop.write(shop.folder / "all.txt", "\r\n".join([*lines, "absent; python_version < '3'", ""]))
    shop.write(shop.folder / "more/base.txt", f"packed\ngit+file://{shop.folder}/cloned@work\n")
    shop.write(shop.folder / "more/pins.txt", "packed==1.0\n")
    add = ["--no-cuda", "-r", "all.txt"]
    assert len(add_wheels(shop, *add).succeeded("ask for `torch==1.13`").stdout.splitlines()) == builds(shop) == 3
    index = (shop.folder / "wheels" / INDEX).read_text()
    sources = {wheel["name"]: wheel["source"] for wheel in json.loads(index)["wheels"]}
    assert sources["cloned"]["revision"] == "work" and str(shop.folder) not in index

    shop.execute(["sh", "-ec", f"echo x=1 > cloned/cloned/__init__.py; {git} commit -qam two"]).succeeded()
    add_wheels(shop, *add).succeeded("added cloned-1.0-2-", "found local-1.0-py3", "found packed-1.0-py3")

    shop.write(shop.folder / "locked.txt", f"packed==1.0 \\\n    --hash=sha256:{sources['packed']['sha256']}\n")
    add_wheels(shop, "--no-cuda", "-r", "locked.txt", env={"PIP_FIND_LINKS": "sdists"}).succeeded("found packed")
    for tool in ("pip", "uv"):
        words = ["-f", "sdists", "-r", "locked.txt"]
        install(shop, "wheels", *words, tool=tool).succeeded("found packed")
        shutil.rmtree(shop.folder / "target")
    assert builds(shop) == 4

    shop.write(shop.folder / "local/local/__init__.py", "edited = True")
    install(shop, "wheels", "./local").succeeded()
    assert builds(shop) == 5 and (shop.folder / "target/local/__init__.py").read_text() == "edited = True"


def test_a_tag_makes_another_release_where_the_version_comes_from_git(shop):
    project = quick_project(shop, "tagged")
    shop.write(project / "setup.cfg", "[setuptools_scm]")
    git = "git -C tagged -c user.name=A -c user.email=a@example.com"
    shop.execute(["sh", "-ec", f"{git} init -q; {git} add .; {git} commit -qm one"]).succeeded()
    add_wheels(shop, "--no-cuda", project).succeeded()
    shop.execute(["sh", "-ec", f"{git} tag v2.0"]).succeeded()
    add_wheels(shop, "--no-cuda", f"git+{project.as_uri()}@v2.0").succeeded("added tagged")
    with_git = {"PATH": os.environ["PATH"]}
    install(shop, "wheels", f"git+{project.as_uri()}@v2.0", tool="uv", env=with_git).succeeded("found tagged-1.0-2-")


def test_a_package_that_has_left_out_its_only_extension_is_not_offered_to_a_gpu(shop, fake_driver):
    shop.write(quick_project(shop, "shy") / "csrc/kernel.cu", "")
    add_wheels(shop, "--no-cuda", "./shy").succeeded()
    assert install(shop, "wheels", "shy", options=(), env=fake_driver("9.0")).said("does not fit").status == 1
    install(shop, "wheels", "shy").succeeded()


def test_libraries_that_were_not_compiled_here(shop):
    project = quick_project(shop, "fetcher", "from importlib.metadata import version\nparts = version(__name__)")
    shop.write(project / "setup.py", '"urlretrieve", "FETCHER_FORCE_BUILD"')
    shop.shared_object("libstranger.so", "", "-Wl,-soname,libstranger.so")
    needed = ["-Wl,--no-as-needed", f"-L{TORCH}/lib", "-lc10", "-L.", "-lstranger"]
    shop.shared_object("fetcher/fetcher/_C.so", "", *needed)
    env = {"BEFORE": 'test "$FETCHER_FORCE_BUILD" = TRUE'}
    result = add_wheels(shop, "--no-cuda", project, env=env).said("FETCHER_FORCE_BUILD=TRUE was set")
    result.failed("`fetcher` gets no wheel: it has libraries that use torch, but nothing was compiled", "--no-check")
    assert not list(shop.folder.glob("wheels/*/*.whl"))
    # Its version has no label, since the package reads that. It needs a library that no manylinux system has.
    file = add_wheels(shop, "--no-cuda", "--no-check", project).succeeded().stdout
    assert re.search(r"/fetcher-1\.0-1\.torch[0-9.]+cu[0-9]+-py3-none-linux_x86_64\.whl\n", file)
    install(shop, "wheels", "fetcher==1.0", tool="uv").succeeded()


def cpu_features(shop, result):
    return json.loads(info(shop.folder / result.stdout.strip(), "opsbuild.json"))["needs"]["cpu_features"]


def test_a_cmake_project_is_built_once_and_never_from_earlier_objects(shop):
    project = cmake_project(shop, '#include "../value.h"')
    shop.write(shop.folder / "value.h", "int value = 1;")
    features = cpu_features(shop, add_wheels(shop, "--no-cuda", project).succeeded("added demo-1.0+torch"))
    assert "avx2" in features and "bmi2" not in features
    assert "Building wheel" not in add_wheels(shop, "--no-cuda", project).succeeded("found demo-1.0+torch").stderr
    shop.write(shop.folder / "value.h", "int value = 2;")
    add_wheels(shop, "--no-cuda", project).failed(f"an earlier build in {project}/tree", "delete that folder")


def test_one_library_whose_flags_were_not_seen_needs_the_builders_cpu(shop):
    project = quick_project(shop, "mixed")
    shop.write(project / "Makefile", "all:\n\tcc -shared empty.c -o mixed/libseen.so\n")
    shop.write(project / "empty.c", "")
    env = {"BEFORE": "make && cc -march=native -shared empty.c -o mixed/libunseen.so"}
    assert "avx2" in cpu_features(shop, add_wheels(shop, "--no-cuda", project, env=env).succeeded("built `mixed`"))


def test_uv_sync_takes_a_wheel_and_keeps_its_lock(shop):
    project = quick_project(shop, "plain")
    shop.shared_object("plain/plain/_C.so", "", "-Wl,--no-as-needed", f"-L{TORCH}/lib", "-lc10")
    add_wheels(shop, "--no-cuda", "--no-check", project).succeeded("added plain-1.0+torch")
    app = f'[project]\nname = "app"\nversion = "1"\ndependencies = ["plain @ {project.as_uri()}"]\n'
    shop.write(shop.folder / "app/pyproject.toml", app)
    env = {"UV_PROJECT_ENVIRONMENT": shop.torch_only_environment(), "UV_OFFLINE": "1", "VIRTUAL_ENV": None}
    shop.execute([UV[0], "lock", "--project", "app"], env).succeeded()
    sync = [UV[0], "sync", "--inexact", "--locked", "--project", "app"]
    shop.run("run", "--no-cuda", "--wheels", "wheels", "--", *sync, env=env).succeeded("found plain-1.0+torch")
    assert builds(shop) == 1


def test_a_dry_run_names_a_package_that_compiles_nothing(shop):
    result = add_wheels(shop, "--no-cuda", "--dry-run", quick_project(shop, "plain"))
    assert "ready wheel already" not in result.succeeded("would add a wheel of `plain`").stderr
    assert not (shop.folder / "wheels").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
def test_a_server_with_a_private_certificate(shop):
    add_wheels(shop, "--no-cuda", quick_project(shop, "plain")).succeeded()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    shop.execute([*request.split(), "-subj", "/CN=team", "-addext", "subjectAltName=IP:127.0.0.1"]).succeeded()
    only_pips = {"PIP_CERT": "cert", "REQUESTS_CA_BUNDLE": None, "CURL_CA_BUNDLE": None}
    with web_server(shop.folder / "wheels", certificate=(shop.folder / "cert", shop.folder / "key")) as url:
        install(shop, url, "plain").failed(["certificate", "is refused"], ["SSL_CERT_FILE", "PIP_CERT"])
        install(shop, url, "plain", env={"PIP_CERT": "absent"}).failed("PIP_CERT names absent", "PEM file")
        install(shop, url, "plain", env=only_pips).succeeded("found plain")


def test_a_run_path_into_the_project_is_taken_out(shop):
    project = quick_project(shop, "linked")
    shop.write(project / "Makefile", "all:\n\tcc -shared a.c -Wl,-rpath,$(CURDIR)/lib:/opt/kept -o linked/liba.so\n")
    shop.write(project / "a.c", "")
    (shop.folder / "tmp").mkdir()  # any run path into the temporary folder goes in any case
    result = add_wheels(shop, "--no-cuda", project, env={"BEFORE": "make", "TMPDIR": shop.folder / "tmp"}).succeeded()
    with zipfile.ZipFile(shop.folder / result.stdout.strip()) as archive:
        library = archive.read("linked/liba.so")
    assert b"/opt/kept" in library and os.fsencode(shop.folder) not in library


def test_two_builders_at_once_and_a_killed_one(shop):
    projects = [quick_project(shop, name) for name in ("first", "second")]

    def start(before):
        argv = [shop.command, *wheel_command("--no-cuda", *projects)]
        env = shop.variables({**OFFLINE, "BEFORE": before})
        return subprocess.Popen(argv, env=env, cwd=shop.folder, start_new_session=True)

    def indexed():
        return sorted(wheel["name"] for wheel in json.loads((shop.folder / "wheels" / INDEX).read_text())["wheels"])

    killed = start("[ -d first ] || sleep 600")
    wait_for(lambda: (shop.folder / "builds").exists() and builds(shop) == 2, "the second build")
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    assert indexed() == ["first"]

    racers = [start('until [ $(wc -l < "$BUILDS") = 4 ]; do sleep 0.02; done') for _ in range(2)]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert indexed() == ["first", "second"] and len(list(shop.folder.glob("wheels/*/*.whl"))) == 2
    assert not list(shop.folder.glob("wheels/opsbuild-*-*"))


def test_mistakes(shop):
    shop.run("wheel", "-o", "wheels").failed("no requirement", "-r requirements.txt", status=2)
    shop.run("wheel", "-o", "wheels", "-r", "absent.txt").failed("does not exist", "check its name", status=2)
    add_wheels(shop, "--no-cuda", "absent").failed("pip could not get every wheel", "its own message")
    install(shop, "elsewhere", "demo").failed("elsewhere, does not exist", "opsbuild wheel -o")
    unclear = install(shop, "http://me:s3cret@127.0.0.1:9/wheels@127.0.0.1:9", "demo").failed(
        "not a folder's URL", "%40"
    )
    assert "s3cret" not in unclear.stderr
    shop.run("run", "--no-cuda", "--", "true", env={"OPSBUILD_WHEELS": "elsewhere"}).succeeded("warning: the folder")
