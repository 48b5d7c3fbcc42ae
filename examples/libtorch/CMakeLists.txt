# A program that links libtorch and one op of a prefix. From the repository's root:
#
#   opsbuild build transformer_inference --torch /opt/libtorch --prefix /opt/ops
#   cmake -S examples/libtorch -B build/example -DLIBTORCH=/opt/libtorch -DOPS_PREFIX=/opt/ops
#   cmake --build build/example && build/example/normalize
cmake_minimum_required(VERSION 3.20)
project(normalize CXX)

set(LIBTORCH "" CACHE PATH "The folder with libtorch's include and lib")
set(OPS_PREFIX "" CACHE PATH "The prefix that opsbuild built into")
# find_package(Torch) would serve too, but for a CUDA build of libtorch it needs a whole CUDA toolkit.
find_library(TORCH_CPU torch_cpu PATHS "${LIBTORCH}/lib" NO_DEFAULT_PATH REQUIRED)
find_library(C10 c10 PATHS "${LIBTORCH}/lib" NO_DEFAULT_PATH REQUIRED)
find_file(OP libopsbuild_transformer_inference.so.1 PATHS "${OPS_PREFIX}/lib" NO_DEFAULT_PATH REQUIRED)

add_executable(normalize normalize.cpp)
target_compile_features(normalize PRIVATE cxx_std_20)
target_include_directories(normalize SYSTEM PRIVATE "${LIBTORCH}/include")
# The program names none of the op's symbols, so a linker that drops unneeded libraries must be told to keep it.
target_link_libraries(normalize PRIVATE -Wl,--push-state,--no-as-needed "${OP}" -Wl,--pop-state "${TORCH_CPU}" "${C10}")
# The op has no search path of its own. An RPATH, unlike a RUNPATH, also finds the parts of libtorch that it needs.
target_link_options(normalize PRIVATE -Wl,--disable-new-dtags)
