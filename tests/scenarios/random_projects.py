"""Small projects that change at random, in every way that can change what their op answers."""

import json
import os
import shutil
import subprocess

HEADERS = {"a.h": "A", "b.h": "B", "sub/c.h": "C", "nested.h": "NESTED", "named.h": "NAMED", "optional.h": "OPTIONAL"}
SEARCHED = ["one", "two", "three", "current"]  # the last is a link to v1 or v2
PLACES = ["src", "one", "two", "three", "v1", "v2", "../from_cpath", "../from_flags"]
MACROS = ["A", "B", "C", "NESTED", "NAMED", "OPTIONAL", "FLAG", "INNER", "VARIABLE"]
DEFAULTS = "".join(f"#ifndef {macro}\n#define {macro} 0\n#endif\n" for macro in MACROS)
MAIN = f"""#include "a.h"
#include <b.h>
#include <sub/c.h>
#define HEADER "named.h"
#include HEADER
#if __has_include(<optional.h>)
#include <optional.h>
#endif
{DEFAULTS}
asm(".pushsection .rodata\\nblob: .incbin \\"blob.bin\\"\\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const char blob[];
extern "C" int given(), part();
extern "C" int answer() {{
  const int values[] = {{{", ".join(MACROS)}, blob[0], given(), part(), SOURCE}};
  unsigned sum = 0;
  for (int value : values) sum = sum * 31 + value;
  return sum >> 1;
}}
"""
INCLUDE_FORMS = [["-I{}"], ["-I", "{}"], ["-isystem", "{}"], ["-isystem{}"], ["-iquote", "{}"], ["-idirafter", "{}"]]
LINK_FORMS = [
    ["-lgiven"],
    ["-l", "given"],
    ["-l:libgiven.a"],
    ["-Wl,--whole-archive,-lgiven,--no-whole-archive"],
    ["-Wl,-Bstatic", "-lgiven", "-Wl,-Bdynamic"],
    ["-Wl,--whole-archive,{}/lib_last/libgiven.a,--no-whole-archive"],
    ["@{}/link.rsp"],
    ["-Wl,@{}/link.rsp"],
    ["{}/script.ld"],
]


class Objects:
    """`given()` for each of a few values, compiled once."""

    def __init__(self, folder):
        self.files = [folder / f"given{value}.o" for value in range(4)]
        for value, file in enumerate(self.files):
            source = f'extern "C" int given() {{ return {value}; }}'.encode()
            subprocess.run(["c++", "-c", "-fPIC", "-x", "c++", "-", "-o", file], input=source, check=True)


class Project:
    """Each method whose name begins with `change_` is one kind of change. The `last` folders always have a fallback."""

    def __init__(self, folder, chance, objects):
        self.folder, self.chance, self.objects = folder, chance, objects
        self.includes, self.listed, self.libraries = [], [], ["lib_one", "lib_two"]
        self.link_form, self.flags, self.options = LINK_FORMS[0], [], []
        for name in [*PLACES, *self.libraries]:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in HEADERS.keys() - {"optional.h"}:
            self.write_header("last", name)
        self.write("last/blob.bin", "0")
        self.write("link.rsp", "-lgiven")
        self.write("script.ld", "INPUT(-lgiven)")
        self.write_library("lib_last", "rc")
        for start in ("source", "part", "link_target", "include_order", "option_files"):
            getattr(self, f"change_{start}")()

    def value(self):
        return self.chance.randrange(4)  # few, so that earlier states come back

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = path.stat().st_mtime_ns if path.exists() else 10**18
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if self.chance.random() < 0.5:  # as `cp -p`, tar and CI caches do
            os.utime(path, ns=(earlier, earlier))

    def write_header(self, place, name):
        macro = HEADERS[name]
        lines = [f"#undef {macro}", f"#define {macro} {self.value()}"]
        if name == "a.h":
            lines.append(self.chance.choice(['#include "nested.h"', "#include <nested.h>"]))
        if name == "sub/c.h" and (self.folder / place / "nested.h").exists() and self.chance.random() < 0.3:
            lines.append('#if __has_include("../nested.h")\n#include "../nested.h"\n#endif')
        self.write(f"{place}/{name}", "\n".join([*lines, ""]))

    def write_library(self, place, options):
        member, archive = self.folder / place / "member.o", self.folder / place / "libgiven.a"
        self.write(member, self.objects.files[self.value()].read_bytes())
        archive.unlink(missing_ok=True)
        subprocess.run(["ar", options, archive.name, member.name], cwd=archive.parent, check=True)

    def existing_headers(self):
        return [path for place in PLACES for name in HEADERS if (path := self.folder / place / name).exists()]

    def change_nothing(self):
        pass

    def change_source(self):
        self.write("src/main.cpp", f"#define SOURCE {self.value()}\n{MAIN}")

    def change_part(self):
        """The pattern then matches a file of the same name in another folder."""
        shutil.rmtree(self.folder / "parts", ignore_errors=True)
        self.write(f"parts/{self.chance.choice('xy')}/part.cpp", f'extern "C" int part() {{ return {self.value()}; }}')

    def change_header(self):
        self.write_header(self.chance.choice(PLACES), self.chance.choice(list(HEADERS)))

    change_another_header = change_a_third_header = change_header

    def change_fallback_header(self):
        self.write_header("last", self.chance.choice(["a.h", "b.h", "sub/c.h", "nested.h", "named.h"]))

    def change_by_deleting_a_header(self):
        for path in self.chance.sample(self.existing_headers(), min(2, len(self.existing_headers()))):
            path.unlink()

    def change_by_deleting_a_folder(self):
        shutil.rmtree(self.folder / self.chance.choice(["two", "three", "one/sub", "lib_two"]), ignore_errors=True)

    def change_blob(self):
        self.write(f"{self.chance.choice(['one', 'v1', 'last'])}/blob.bin", str(self.value()))

    def change_include_order(self):
        folders = self.chance.sample(SEARCHED, self.chance.randint(1, 4))
        self.listed = [name for name in folders if name in ("one", "current") and self.chance.random() < 0.3]
        self.includes = []
        for name in folders:
            path = self.chance.choice([f"{self.folder.name}/{name}", self.folder / name])
            self.includes += [word.format(path) for word in self.chance.choice(INCLUDE_FORMS)]

    def change_link_target(self):
        (self.folder / "current").unlink(missing_ok=True)
        (self.folder / "current").symlink_to(self.chance.choice(["v1", "v2"]))

    def change_flags(self):
        self.flags = [flag for flag in (f"-DFLAG={self.value()}", "-MMD") if self.chance.random() < 0.5]

    def change_option_files(self):
        self.options = self.chance.choice([[], [f"@{self.folder}/outer.rsp"], [f"@{self.folder}/outer.rsp"]])
        self.write("outer.rsp", f"@{self.folder}/inner.rsp")
        self.change_inner_option_file()

    def change_inner_option_file(self):
        more = self.chance.choice(["", "", "-MMD", f"-I{self.folder}/three"])
        self.write("inner.rsp", f"-DINNER={self.value()} {more}")

    def change_archive(self):
        self.write_library(self.chance.choice(["lib_one", "lib_two", "lib_last"]), self.chance.choice(["rc", "rcT"]))

    def change_member_of_archive(self):
        """Only a thin archive has the new code."""
        place = self.chance.choice(["lib_one", "lib_two", "lib_last"])
        self.write(f"{place}/member.o", self.objects.files[self.value()].read_bytes())

    def change_shared_library(self):
        value, place = self.value(), self.folder / self.chance.choice(["lib_one", "lib_two"])
        library = self.folder / "lib_last" / f"libgiven_{self.folder.name}.so.{value}"
        if not library.exists():
            link = ["c++", "-shared", self.objects.files[value], "-o", library, f"-Wl,-soname,{library.name}"]
            subprocess.run(link, check=True)
        place.mkdir(exist_ok=True)
        (place / "libgiven.so").unlink(missing_ok=True)
        (place / "libgiven.so").symlink_to(library)

    def change_by_deleting_a_library(self):
        name = f"{self.chance.choice(['lib_one', 'lib_two'])}/libgiven.{self.chance.choice(['a', 'so'])}"
        (self.folder / name).unlink(missing_ok=True)

    def change_link_flags(self):
        self.link_form = self.chance.choice(LINK_FORMS)
        self.chance.shuffle(self.libraries)

    def change_linker_script(self):
        self.write("script.ld", self.chance.choice(["INPUT(-lgiven)", f"INPUT({self.folder}/lib_last/libgiven.a)"]))

    def change(self):
        name = self.chance.choice([name for name in dir(self) if name.startswith("change_")])
        getattr(self, name)()
        return name

    def entry(self):
        name = self.folder.name
        # The assembler searches only the -I folders, and the fallback must come last for the compiler.
        last = ["-idirafter", f"{name}/last", f"-Wa,-I{self.folder}/last"]
        keys = {
            "version": "1.0.0",
            "abi": "stable",
            "sources": [f"{name}/src/main.cpp", f"{name}/parts/**/*.cpp"],
            "include_dirs": [f"{name}/{folder}" for folder in self.listed],
            "cxx_flags": [*self.includes, *self.options, *self.flags, *last],
            "link_flags": [
                *(f"-L{name}/{folder}" for folder in [*self.libraries, "lib_last"]),
                *(word.format(self.folder) for word in self.link_form),
                f"-Wl,-rpath,{self.folder}/lib_last",
            ],
        }
        return "\n".join([f"[op.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())])


def random_variables(folder, chance):
    """`folder` holds the projects."""
    choices = {
        "CPATH": [None, None, f"{folder}/from_cpath", f"{folder}/absent:{folder}/from_cpath"],
        "CPLUS_INCLUDE_PATH": [None, None, None, f"{folder}/from_flags"],
        "CXXFLAGS": [None, "-O1", f"-DVARIABLE={chance.randrange(4)}", f"-I{folder}/from_flags"],
        "LDFLAGS": [None, None, "-Wl,-O1"],
    }
    return {name: chance.choice(values) for name, values in choices.items()}
