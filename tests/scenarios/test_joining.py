"""Sources that are compiled as one file mean what they would if compiled separately."""

import shutil
from itertools import product

import pytest

from opsbuild._deepspeed.joining import join

FILES = {
    "include/unguarded.h": "struct Pair { int a, b; };\n#define WIDTH 1\n",
    "include/set_up.h": "#pragma once\n#ifndef SCALE\n#define SCALE 1\n#endif\n",
    "a.cpp": '#include "unguarded.h"\n#include "set_up.h"\n#define FAST 7\n'
    "static int half(float);\nint a() { return FAST; }\n",
    "b.cpp": "#include <unguarded.h>\n#ifdef FAST\n#error a macro has leaked\n#endif\nint b() { return WIDTH; }\n",
    "c.cpp": '#define SCALE 5\n#include "set_up.h"\nint c() { return SCALE; }\n',
    "d.cpp": "#pragma pack(1)\nint d() { return 0; }\n",
    "e.cpp": '#include "unguarded.h"\n#undef WIDTH\n',
    "f.cpp": "static int half(int x) { return x / 2; }\n",
    "main.cpp": "int a(), b(), c();\nint main() { return 100 * b() + 10 * a() + c(); }\n",
}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_macros_pragmas_and_unguarded_headers(shop, compiler):
    paths = {name: str(shop.write(name, text)) for name, text in FILES.items()}
    root = shop.manifest.parent
    sources = [path for name, path in paths.items() if name.endswith(".cpp")]
    joined, text = join(sources, [str(root / "include")], str(root))
    assert joined == [paths[name] for name in ("a.cpp", "b.cpp", "main.cpp")] and str(root) not in text
    files = [shop.write("../joined.cpp", text), *sorted(set(sources) - set(joined))]
    shop.execute([shutil.which(compiler), "-iquote", root, "-I", root / "include", *files, "-o", "program"]).succeeded()
    assert shop.execute(["./program"]).status == 175


STATIC, UNNAMED, PUBLIC = "static {}", "namespace {{\n\n{}\n\n}}  // namespace", "{}"


@pytest.mark.parametrize(
    ("first", "second"), [pair for pair in product([STATIC, UNNAMED, PUBLIC], repeat=2) if pair != (PUBLIC, PUBLIC)]
)
def test_a_call_does_not_move_to_another_files_overload(shop, first, second):
    texts = {
        "a.cpp": first.format("int which(int) { return 1; }") + "\nint a() { return which(0); }\n",
        "b.cpp": second.format("int which(long) { return 2; }") + "\nint b() { return which(0); }\n",
        "main.cpp": "int a(), b();\nint main() { return 10 * a() + b(); }\n",
    }
    sources = [str(shop.write(name, text)) for name, text in texts.items()]
    root = shop.manifest.parent
    joined, text = join(sources, [], str(root))
    files = [shop.write("../joined.cpp", text), *sorted(set(sources) - set(joined))]
    shop.execute([shutil.which("g++"), "-iquote", root, *files, "-o", "program"]).succeeded()
    assert shop.execute(["./program"]).status == 12 and len(joined) == 2
