"""Random flags for the host compiler, nvcc and the linker, in the many spellings that those programs accept.

Each method returns the words of one choice. Every choice changes something that `same_meaning.probe` reports, or that
shows in the library's GPU code or exported names.
"""

import os
import shlex
import subprocess

from same_meaning import HAS_AVX2

HEADER_FOLDERS = ("one", "two", "three", "with blank")
LIBRARY_FOLDERS = ("one", "two")


class RandomFlags:
    """For a program that runs in `working_folder`. The files that the flags name are in `folder`."""

    def __init__(self, shop, chance, folder, working_folder):
        self.shop, self.chance, self.folder, self.working_folder = shop, chance, folder, working_folder

    def path(self, name):
        absolute = self.folder / name
        relative = os.path.relpath(absolute, self.working_folder)
        return self.chance.choice([str(absolute), relative, relative, f"./{relative}"])

    def header_folder(self, names=HEADER_FOLDERS):
        if self.chance.random() < 0.05:  # a user's mistake, unless the compiler happens to run in the project's folder
            return f"{self.folder.name}/one"
        return self.path(self.chance.choice(names))

    def forced_header(self):
        return self.path(f"forced_{self.chance.choice(['one', 'two'])}.h")

    def macro(self):
        return self.chance.choice(["FIRST", "FIRST", "SECOND", "NDEBUG"])

    def spelled(self, spellings, *values):
        """One of the spellings, whose words are separated by blanks, with the values in place of its `{}`."""
        return [word.format(*values) for word in self.chance.choice(spellings).split()]

    def several(self, choices, most):
        """The words of up to `most` of these methods. One that is listed once is chosen at most once."""
        return [choice() for choice in self.chance.sample(choices, self.chance.randint(1, most))]

    def option_file(self, choices):
        name = f"options_{self.chance.randrange(10**9)}.txt"
        lines = [self.as_line(words) for words in self.several(choices, 3)]
        self.shop.write(self.folder / name, "\n".join([*lines, ""]))
        return self.path(name)


class HostFlags(RandomFlags):
    """Those that both GCC and Clang take."""

    def choose(self):
        return self.several([*self.simple_choices(), self.response_file, self.response_file], 7)

    def simple_choices(self):
        often = [self.define, self.include_folder, self.include_folder, self.code_option]
        return [*often, *often, self.undefine, self.forced_include, self.level, self.instructions, self.standard]

    def as_line(self, words):
        return shlex.join(words)

    def response_file(self):
        return ["@" + self.option_file([*self.simple_choices(), self.response_file])]

    def define(self):
        value = self.chance.choice(["", "=", "=1", "=2", "=a+b", '="text"', '="two words"', "=-O3", "=f(1,2)"])
        spellings = ["-D{}", "-D{}", "-D {}", "--define-macro={}", "--define-macro {}", "-Xpreprocessor -D{}"]
        return self.spelled(spellings if "," in value else [*spellings, "-Wp,-D{}"], self.macro() + value)

    def undefine(self):
        return self.spelled(["-U{}", "-U {}", "--undefine-macro={}", "--undefine-macro {}", "-Wp,-U{}"], self.macro())

    def include_folder(self):
        spellings = [
            *("-I{0}", "-I{0}", "-I {0}", "--include-directory={0}", "--include-directory {0}"),
            *("-isystem {0}", "-isystem{0}", "-iquote {0}", "-iquote{0}"),
            *("-idirafter {0}", "-idirafter{0}", "--include-directory-after={0}"),
            *("-iprefix {1}/ -iwithprefix {2}", "-iprefix {1}/ -iwithprefixbefore {2}"),
            *("-Wp,-I{0}", "-Wp,-I,{0}", "-Wp,-isystem,{0}", "-Xpreprocessor -I -Xpreprocessor {0}"),
        ]
        folder = self.header_folder()
        return self.spelled(spellings, folder, os.path.dirname(folder) or ".", os.path.basename(folder))

    def forced_include(self):
        spellings = ["-include {}", "-include{}", "--include={}", "-imacros {}", "--imacros={}", "-Wp,-include,{}"]
        return self.spelled(spellings, self.forced_header())

    def level(self):
        return self.spelled(["-O", "-O0", "-O1", "-O2", "-O3", "-Os", "-Ofast", "--optimize=2", "-O3 -O0"])

    def code_option(self):
        numbers = ["-ffast-math", "-fno-fast-math", "-ffinite-math-only", "-ffp-contract=off", "-funsigned-char"]
        return self.spelled([*numbers, "-fvisibility=hidden", "-fno-exceptions", "-fopenmp", "-pthread", "-g"])

    def instructions(self):
        words = self.spelled(["-mavx2", "-mavx2 -mfma", "-mfma -O2", "-msse4.2", "-march=x86-64-v2", "-march=native"])
        return words if HAS_AVX2 else []

    def standard(self):
        name = self.chance.choice(["c++14", "c++17", "gnu++17", "c++20", "gnu++20", "c++2b"])
        return self.spelled(["-std={}", "-std={}", "--std={}", "--std {}"], name)


class NvccFlags(RandomFlags):
    def choose(self):
        """Without architectures, torch takes those of TORCH_CUDA_ARCH_LIST."""
        chosen = self.several([*self.simple_choices(), self.options_file, self.level, self.standard], 5)
        if self.chance.random() < 0.75:
            chosen.insert(self.chance.randint(0, len(chosen)), self.architectures())
        return chosen

    def simple_choices(self):
        often = [self.define, self.include_folder, self.for_host_compiler]
        return [*often, *often, self.undefine, self.forced_include]

    def header_folder(self, names=HEADER_FOLDERS[:-1]):
        """nvcc passes some flags on through a shell, so no name has a blank."""
        return super().header_folder(names)

    def as_line(self, words):
        """nvcc knows only double quotes."""
        return subprocess.list2cmdline(words)

    def options_file(self):
        spellings = ["--options-file {}", "--options-file={}", "-optf {}"]
        return self.spelled(spellings, self.option_file(self.simple_choices()))

    def define(self):
        spellings = ["-D{}", "-D {}", "--define-macro {}", "--define-macro={}", "-D{},SECOND=3"]
        return self.spelled(spellings, self.macro() + self.chance.choice(["", "=1", "=2"]))

    def undefine(self):
        name = self.chance.choice(["FIRST", "__CUDA_NO_HALF_OPERATORS__"])
        return self.spelled(["-U{}", "-U {}", "--undefine-macro {}", "--undefine-macro={}"], name)

    def include_folder(self):
        spellings = ["-I{0}", "-I {0}", "-I={0}", "-I{0},{1}", "--include-path {0}", "--include-path={0},{1}"]
        spellings += ["-isystem {0}", "-isystem={0}", "--system-include {0},{1}"]
        return self.spelled(spellings, self.header_folder(), self.header_folder())

    def forced_include(self):
        return self.spelled(["-include {}", "--pre-include {}", "--pre-include={}"], self.forced_header())

    def for_host_compiler(self):
        known = ["-O2", "-ffast-math", "-funsigned-char", "-fvisibility=hidden", "-DSECOND=4"]
        words = self.chance.sample([*known, f"-I{self.header_folder()}"], self.chance.randint(1, 2))
        spellings = ["-Xcompiler {}", "-Xcompiler={}", "--compiler-options {}", "--compiler-options={}"]
        return self.spelled(spellings, self.chance.choice(", ").join(words))

    def level(self):
        return self.spelled(["-O0", "-O2", "-O3 --use_fast_math", "--optimize 2", "--optimize=3", "-lineinfo"])

    def standard(self):
        return self.spelled(["-std={}", "--std={}", "-std {}"], self.chance.choice(["c++17", "c++20"]))

    def architectures(self):
        names = self.chance.sample(["75", "80", "86", "90", "90a", "100f", "120a"], self.chance.choice([1, 1, 2]))
        if len(names) == 1 and self.chance.random() < 0.5:
            spellings = ["-arch=sm_{0}", "-arch sm_{0}", "--gpu-architecture=sm_{0}", "-arch=compute_{0}"]
            spellings += ["-arch=compute_{0} -code=sm_{0}", "--gpu-architecture compute_{0} --gpu-code sm_{0}"]
            return self.spelled(spellings, *names)
        return [word for name in names for word in self.gencode(name)]

    def gencode(self, name):
        values = ["arch=compute_{0},code=sm_{0}", "code=sm_{0},arch=compute_{0}", "arch=compute_{0},code=compute_{0}"]
        values += ["arch=compute_{0},code=[sm_{0},compute_{0}]", "arch=compute_{0},code=sm_{1}"]
        (value,) = self.spelled(values, name, name.rstrip("f"))
        return self.spelled(["-gencode={}", "-gencode {}", "--generate-code={}", "--generate-code {}"], value)

    def architecture_list(self):
        return self.chance.choice(["8.0", "8.6+PTX", "9.0a", "7.5;9.0a", "8.0 9.0+PTX", "10.0a", "Ada"])


class LinkFlags(RandomFlags):
    """Each of LIBRARY_FOLDERS has libgiven.a, libtorchlike.a and a shared library, whose `given()` all differ."""

    def choose(self):
        first, second = self.chance.sample(LIBRARY_FOLDERS, 2)
        spellings = [
            *("-L{0} -l{2}", "-L {0} -l {2}", "-l{2} -L{0} -L{1}", "-L{0} -l:lib{2}.a", "{0}/lib{2}.a"),
            *("--library-directory={0} -l{2}", "-Wl,-L,{0} -Wl,-l{2}", "-Xlinker -L{0} -l{2}"),
            *("-L{0} -Wl,--whole-archive -l{2} -Wl,--no-whole-archive", "-L{0} -l{2} -Wl,--exclude-libs,ALL"),
            *("-L{0} -lgiven -ltorchlike", "-L{0} -ltorchlike -lgiven", "-L{0} -lshared_{3} -Wl,-rpath,{4}"),
        ]
        name = self.chance.choice(["given", "torchlike"])
        return [self.spelled(spellings, self.path(first), self.path(second), name, first, self.folder / first)]
