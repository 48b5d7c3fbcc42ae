"""Generates the rounds of test_run_differential.py: small extensions and calls of `load`, each from its own seed."""

import os
import random
import shlex

from random_flags import HEADER_FOLDERS, LIBRARY_FOLDERS, HostFlags, LinkFlags, NvccFlags
from same_meaning import CUDA_PROBE, HAS_TOOLKIT, call, probe, write_archive, write_headers

CUDA_EVERY = 11  # It has no factor in common with the number of kinds of round, so that each kind gets CUDA code.


def write_headers_for_flags(shop, chance, folder):
    for name in HEADER_FOLDERS:
        write_headers(shop, folder / name, chance.sample(["angled.h", "quoted.h", "sysexits.h"], chance.randint(2, 3)))
    for name in ("one", "two"):
        shop.write(folder / f"forced_{name}.h", f"#undef FORCED\n#define FORCED {name}\n")


def write_libraries(shop):
    for number, name in enumerate(LIBRARY_FOLDERS, 1):
        write_archive(shop, shop.folder / "libraries" / name / "libgiven.a", number)
        write_archive(shop, shop.folder / "libraries" / name / "libtorchlike.a", 10 + number)
        source = f'extern "C" int given() {{ return {20 + number}; }}\n'
        shop.shared_object(f"libraries/{name}/libshared_{name}.so", source)


def random_variables(shop, chance, folder, working_folder, share):
    """Sets about that share of the variables that a compiler or setuptools reads. They name files in `folder`."""
    host, nvcc = (kind(shop, chance, folder, working_folder) for kind in (HostFlags, NvccFlags))

    def host_flags():
        return shlex.join([*host.define(), *host.code_option(), *host.level()])

    def folders():
        return os.pathsep.join(host.header_folder() for _ in range(chance.randint(1, 2)))

    values = {
        **{name: folders() for name in ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")},
        **{name: host_flags() for name in ("CFLAGS", "CXXFLAGS")},
        "CPPFLAGS": shlex.join(host.define()),
        "LDFLAGS": "-Wl,--defsym=from_ldflags=1",
        "CXX": chance.choice(["clang++", "g++"]),
        "NVCC_APPEND_FLAGS": " ".join(nvcc.define()),
        "NVCC_PREPEND_FLAGS": " ".join(nvcc.include_folder()),
        "TORCH_CUDA_ARCH_LIST": nvcc.architecture_list(),
    }
    return {name: value for name, value in values.items() if chance.random() < share}


def variables_of_batch(shop, seed, working_folder):
    """Those that the user sets for the whole command, and those that the program then sets itself."""
    chance, folder = random.Random(seed), shop.folder / "of_batch"
    write_headers_for_flags(shop, chance, folder)
    outside, inside = (random_variables(shop, chance, folder, working_folder, 0.2) for _ in range(2))
    outside.setdefault("TORCH_CUDA_ARCH_LIST", "8.0")  # With no GPU, plain torch needs one.
    inside.pop("CXX", None)  # `run` leaves a build alone if its setup.py replaces the compiler.
    return outside, inside


class Round:
    """Writes one round's files into a folder of its own."""

    def __init__(self, shop, seed):
        self.shop, self.chance = shop, random.Random(seed)
        self.name = f"round_{seed}"
        self.folder = shop.folder / self.name
        self.has_cuda = HAS_TOOLKIT and seed % CUDA_EVERY == 0
        self.is_module, self.links_a_library = self.chance.random() < 0.5, self.chance.random() < 0.3
        main = probe("given()" if self.links_a_library else "0", self.is_module)
        self.sources = {self.chance.choice(["probe.cpp", "probe.cpp", "probe.cc", "probe.c"]): main}
        if self.has_cuda:
            self.sources["kernel.cu"] = CUDA_PROBE
        for name, text in self.sources.items():
            shop.write(self.folder / name, text)
        write_headers_for_flags(shop, self.chance, self.folder)
        if self.chance.random() < 0.2:
            write_headers(shop, self.folder, ["quoted.h", "angled.h"])  # Only the first is found beside the source.

    def flags(self, compile_folder, link_folder):
        """The choices for the host compiler, nvcc and the linker."""
        host, nvcc = (kind(self.shop, self.chance, self.folder, compile_folder) for kind in (HostFlags, NvccFlags))
        link = LinkFlags(self.shop, self.chance, self.shop.folder / "libraries", link_folder)
        return host.choose(), nvcc.choose() if self.has_cuda else [], link.choose() if self.links_a_library else []

    def from_project(self, name):
        """A path as a program that runs in the workshop's folder would write it."""
        return self.chance.choice([str(self.folder / name), f"{self.name}/{name}"])

    def include_paths(self):
        return [
            self.from_project(name) for name in self.chance.sample(HEADER_FOLDERS, self.chance.choice([0, 0, 1, 2]))
        ]

    def for_a_shell(self, choices):
        """torch joins a call's flags for a shell, so one item may hold several words."""
        items = []
        for words in choices:
            items += [shlex.join(words)] if self.chance.random() < 0.3 else map(shlex.quote, words)
        return items

    def as_call(self):
        own_folder = self.folder / "build" if self.chance.random() < 0.5 else None
        build_folder = own_folder or self.shop.folder / "jit" / self.name
        host, nvcc, link = map(self.for_a_shell, self.flags(build_folder, build_folder))
        is_inline = self.chance.random() < 0.25
        return call(
            self.name,
            list(self.sources.values()) if is_inline else [self.from_project(name) for name in self.sources],
            function="load_inline" if is_inline else "load",
            variables=random_variables(
                self.shop, self.chance, self.folder, build_folder, 0.4 if self.has_cuda else 0.1
            ),
            is_python_module=self.is_module,
            build_directory=own_folder and str(own_folder),
            extra_include_paths=self.include_paths(),
            extra_cflags=host,
            extra_cuda_cflags=nvcc,
            extra_ldflags=link,
        )

    def as_extension(self, compile_folder):
        chosen = self.flags(compile_folder, self.shop.folder)
        host, nvcc, link = ([word for words in choices for word in words] for choices in chosen)
        return {
            "sources": [f"{self.name}/{name}" for name in self.sources],
            "include_dirs": self.include_paths(),
            "define_macros": self.chance.choice([[], [], [("FIRST", "5")], [("SECOND", None)]]),
            "undef_macros": self.chance.choice([[], [], ["NDEBUG"]]),
            "extra_compile_args": {"cxx": host, "nvcc": nvcc} if self.has_cuda or self.chance.random() < 0.5 else host,
            "extra_link_args": link,
        }
