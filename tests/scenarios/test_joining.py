"""DeepSpeed's sources are compiled as one file only where the compiler has shown that the code is the same."""

import pytest
from same_code import FLAGS, differences

ALIKE = """#include <cstdio>
#include <string>
static std::string word_N = "word N";
int count_N(double x) { auto twice = [](double y) { return y * 2.N; }; return x > 1 ? puts("N") : twice(x); }
"""
CASES = {
    "nothing": (ALIKE.replace("N", "1"), ALIKE.replace("N", "2"), None),
    "an overload": (
        "int scale(int) { return 1; }",
        "int scale(double) { return 2; } int f() { return scale(1); }",
        "_Z1fv",
    ),
    "a macro": ("#define N 1\n", "#ifndef N\n#define N 2\n#endif\nint f() { return N; }", "_Z1fv"),
    "a string": ('#define S "a"\n', '#ifndef S\n#define S "b"\n#endif\nconst char* f() { return S; }', "_Z1fv"),
    "a pragma": ("#pragma pack(1)\n", "struct S { char a; int b; }; int size = sizeof(S);", "size"),
    "an initialiser": ("int make(int);", "int make(double); int made = make(1);", "_Z4makei"),
    "a header's variable": (
        '#include "h.h"\nint f() { return ++n; }',
        '#include "h.h"\nint g() { return ++n; }',
        "_ZL1n",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_comparison_notices_what_one_file_changes_in_the_next(shop, case):
    first, second, symbol = CASES[case]
    shop.write("h.h", "#pragma once\nstatic int n;\n")
    files = {"a.cpp": first, "b.cpp": second, "both.cpp": '#include "a.cpp"\n#include "b.cpp"\n'}
    paths = [shop.write(name, text + "\n") for name, text in files.items()]
    *apart, joined = (shop.execute(["c++", "-fPIC", *FLAGS, path, "-o", "-"]).succeeded().stdout for path in paths)
    found = differences(apart, joined)
    assert symbol in found if symbol else found == []
