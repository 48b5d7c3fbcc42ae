# The system's copy of each library if there is one, else a pinned download. All are compiled in, as headers or
# from an archive, so that the command runs on machines that have none of them.
include(FetchContent)
find_package(Threads REQUIRED)

add_library(opsbuild_dependencies INTERFACE)
target_compile_definitions(opsbuild_dependencies INTERFACE FMT_HEADER_ONLY TOML_HEADER_ONLY=1)
target_link_libraries(opsbuild_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

macro(fetch_sources name repository tag)
  message(STATUS "${name} is not installed; fetching ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                       SOURCE_SUBDIR sources-only)
  FetchContent_MakeAvailable(${name})
endmacro()

function(use_headers name header repository tag folder)
  find_path(${name}_HEADERS ${header})
  if(${name}_HEADERS)
    target_include_directories(opsbuild_dependencies SYSTEM INTERFACE ${${name}_HEADERS})
  else()
    fetch_sources(${name} ${repository} ${tag})
    target_include_directories(opsbuild_dependencies SYSTEM INTERFACE ${${name}_SOURCE_DIR}/${folder})
  endif()
endfunction()

use_headers(cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.1.2 include)
use_headers(tomlplusplus toml++/toml.h marzer/tomlplusplus v3.3.0 include)
use_headers(fmt fmt/format.h fmtlib/fmt 9.1.0 include)
use_headers(json nlohmann/json.hpp nlohmann/json v3.11.2 include)
use_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.1 .)

find_path(zlib_HEADERS zlib.h)
find_library(zlib_ARCHIVE NAMES libz.a)
if(zlib_HEADERS AND zlib_ARCHIVE)
  target_include_directories(opsbuild_dependencies SYSTEM INTERFACE ${zlib_HEADERS})
  target_link_libraries(opsbuild_dependencies INTERFACE ${zlib_ARCHIVE})
else()
  fetch_sources(zlib madler/zlib v1.2.13)
  enable_language(C)
  add_library(opsbuild_crc32 STATIC ${zlib_SOURCE_DIR}/crc32.c)
  target_include_directories(opsbuild_crc32 SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  target_link_libraries(opsbuild_dependencies INTERFACE opsbuild_crc32)
endif()
