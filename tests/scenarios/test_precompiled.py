"""Precompiled headers. A large header of the quick libtorch stands in for torch/extension.h."""

import shutil

import pytest
from quick_workshop import QuickWorkshop

BIG = "#pragma once\n#ifndef SETTING\n#define SETTING 1\n#endif\ninline int setting() { return SETTING; }\n"
BIG += "".join(f"enum {{ {'long_name_' * 100}{number} }};\n" for number in range(2200))
OWN = "#pragma once\n#define MINE 100\n#include <torch/big.h>\n"


@pytest.fixture
def big(command, tmp_path, quick_tools):
    shop = QuickWorkshop(command, tmp_path, shutil.copytree(quick_tools, tmp_path / "libtorch"))
    shop.write(shop.tools / "include/torch/big.h", BIG)
    return shop


def three_files(shop, start='#include "own.h"\n', **keys):
    files = {f"{name}.cpp": f"{start}int {name}() {{ return setting(); }}\n" for name in ("one", "two")}
    source = f'{start}extern "C" int answer() {{ return MINE + setting(); }}\n'
    return shop.op(source, {**files, "own.h": OWN}, abi="torch", sources=["*.cpp"], **keys)


def uses(result):
    return result.succeeded().stderr.count(" -include header-")


def test_a_header_is_made_kept_and_changes_no_byte(big):
    three_files(big).build("--build-dir", "plain", env={"OPSBUILD_CACHE_GB": "1"}).succeeded()
    plain = big.library().read_bytes()
    shutil.rmtree(big.prefix)
    assert uses(big.build("-v", "-j1").said("precompiled torch/big.h")) == 3 and big.library().read_bytes() == plain

    # Another op, with a macro and a folder that the header does not use, and GCC's word that it takes the header.
    big.op(
        '// A comment.\n#include <torch/big.h>\nextern "C" int answer() { return MINE; }\n',
        abi="torch",
        defines=["MINE=5"],
        include_dirs=["."],
    )
    result = big.build("-v")
    assert uses(result) == 1 and "precompiled" not in result.stderr and big.answer() == 5

    big.write(big.tools / "include/torch/big.h", BIG.replace("SETTING 1", "SETTING 2"))
    three_files(big).build("-j1").succeeded("precompiled torch/big.h")
    assert big.answer() == 102


def test_a_file_that_sets_the_header_up_first_is_compiled_without_it(big):
    result = three_files(big, '#define SETTING 7\n#include "own.h"\n').build("-v", "-j1")
    assert uses(result) == 0 and "precompiled" not in result.stderr and big.answer() == 107


def test_a_header_with_no_guard_is_not_read_twice(big):
    big.write(big.tools / "include/torch/unguarded.h", "enum { MINE = 3 };\n")
    three_files(big, "#include <torch/unguarded.h>\n#include <torch/big.h>\n").build("-j1").succeeded()
    assert big.answer() == 4


def test_a_header_whose_macros_would_differ_is_not_shared(big):
    choice = "#if __has_include(<option.h>)\n#define MINE 10\n#else\n#define MINE 20\n#endif\n"
    big.write(big.tools / "include/torch/big.h", BIG + choice)
    three_files(big, "#include <torch/big.h>\n").build("-j1").succeeded("precompiled")
    big.write("more/option.h", "")
    three_files(big, "#include <torch/big.h>\n", include_dirs=["more"]).build("-j1").succeeded()
    assert big.answer() == 11


def test_a_damaged_header_is_made_again(big):
    three_files(big).build("-j1").succeeded()
    (header,) = big.folder.glob("cache/opsbuild/headers/*.gch")
    header.write_bytes(header.read_bytes()[:100_000])
    three_files(big, defines=["OTHER"]).build("-j1").succeeded("precompiled torch/big.h")
    assert big.answer() == 101


def test_a_launcher_gets_the_plain_command(big):
    assert uses(three_files(big).build("-v", "-j1", "--launcher", "env")) == 0


def test_the_build_folder_keeps_to_its_limit(big):
    three_files(big).build("-j1").succeeded()
    three_files(big, defines=["OTHER"]).build(env={"OPSBUILD_CACHE_GB": "0.0001"}).succeeded()
    kept = [file for name in ("headers", "objects") for file in big.folder.glob(f"cache/opsbuild/{name}/*")]
    assert 0 < sum(file.stat().st_size for file in kept) <= 100_000
    three_files(big, defines=["THIRD"]).build(env={"OPSBUILD_CACHE_GB": "lots"}).failed("`lots`", "a number", 2)
