"""Exit 0 never hides missing work, and neither a long command nor a flood of output hides the result."""

from workshop import CUDA_OP, KERNEL, plain_source


def test_a_build_that_can_build_nothing_fails(quick):
    quick.op().build(env={"CXX": "absent"}).failed("skipped `demo`", "unset CXX")
    quick.op(libraries=["absent"]).build().failed("libabsent.so", "development package")
    quick.ops(a=plain_source(), b=plain_source())
    quick.write(quick.manifest, quick.manifest.read_text() + 'libraries = ["absent"]\n')
    quick.build().succeeded("warning: skipped `b`", "1 built")


def test_cuda_code_that_is_lost_for_any_reason_fails(shop):
    other = '\n[op.other]\nversion = "1"\nabi = "stable"\nsources = "demo.cpp"'
    plan = ["--dry-run", "--arch", "8.0"]
    shop.op(files=CUDA_OP["files"], tables=f'{CUDA_OP["tables"]}\nlibraries = ["absent"]{other}')
    shop.build(*plan, cuda=True).failed("the CUDA code of `demo`", "development package")
    shop.build(*plan).succeeded()
    shop.op(files=CUDA_OP["files"], tables=CUDA_OP["tables"] + other, libraries=["absent"])
    shop.build(*plan, cuda=True).failed("skipped `demo`", "development package")
    shop.op(files=CUDA_OP["files"], tables=f'{CUDA_OP["tables"]}\nmin_arch = "9.0"')
    shop.build(*plan, cuda=True).succeeded("needs GPU architecture 9.0")
    shop.op(files={"kernel.cu": KERNEL}, sources=["kernel.cu"])
    shop.build("--dry-run", cuda=True, env=shop.fake_torch("2.16.0+cpu")).failed("requires CUDA", "CUDA build of torch")


def test_an_op_with_more_objects_than_a_command_holds(quick):
    quick.write("empty.cpp", "")
    quick.shell("c++ -c empty.cpp")
    copy = f'cp {quick.manifest.parent}/empty.o "$2"; echo "o:" > "$5"; exit'
    fake = quick.script("fake/c++", f'case "$*" in *many/*) shift $(($# - 5)); {copy};; esac\nexec c++ "$@"')
    files = {f"many/{number:063}.cpp": "" for number in range(1600)}
    quick.op(files=files, sources=["demo.cpp", "many/*.cpp"]).build(env={"CXX": fake}).succeeded()
    assert quick.answer() == 42


def test_one_enormous_line_from_a_compiler_that_succeeds(quick):
    quick.ops(demo=plain_source(), other=plain_source())
    quick.build("-j1", env=quick.compiler("head -c 20000000 /dev/zero | tr '\\0' x >&2")).succeeded("2 built")


def test_the_error_after_a_flood_of_warnings(quick):
    flood = quick.compiler(f"yes 'demo.cpp:1:1: warning: {'x' * 200}' | head -c 80000000 >&2; echo >&2")
    quick.op("int x = missing;").build("--no-diagnose", env=flood).failed(["missing", "not declared"], "mend")


def test_ninja_and_the_compilers_are_told_to_use_no_colour(quick):
    quick.op().build(env={**quick.compiler('[ "$FORCE_COLOR" = 0 ] || exit 3'), "FORCE_COLOR": "1"}).succeeded()
