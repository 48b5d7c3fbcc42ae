include(dependencies.cmake)

# A folder may include only those before it in this list; tests/scenarios/test_layers.py holds it to that.
# Each is one translation unit, because most of a file's compile time goes on the libraries' headers.
add_library(opsbuild_core STATIC)
foreach(stage support invocation model diagnose machine prefix plan inputs sources experiment lean compile build packages report pipeline session repair cli)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${stage}/*.cpp)
  if(stage STREQUAL lean)
    set(lean_sources ${sources})
    continue()
  endif()
  target_sources(opsbuild_core PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${stage})
endforeach()
# A build with nothing to do spends its time in these two.
set_source_files_properties(support/hash.cpp support/json.cpp PROPERTIES COMPILE_OPTIONS -O2)
# Every compile has lean/ read some three million tokens, several times under nvcc.
add_library(opsbuild_lean OBJECT ${lean_sources})
target_include_directories(opsbuild_lean PRIVATE .)
target_compile_options(opsbuild_lean PRIVATE -Wall -Wextra -O2)
set_target_properties(opsbuild_lean PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(opsbuild_core PRIVATE opsbuild_lean)
set_target_properties(opsbuild_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(opsbuild_core PUBLIC .)
# The hook reads the same table of options, so it lies in the Python package.
set(option_table ${PROJECT_SOURCE_DIR}/tools/python/opsbuild/_serving/options.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${option_table})
file(READ ${option_table} table_text)
file(CONFIGURE OUTPUT generated/option_table.inc CONTENT "R\"table(@table_text@)table\"\n" @ONLY)
target_include_directories(opsbuild_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(opsbuild_core PUBLIC OPSBUILD_VERSION="${PROJECT_VERSION}"
                                                OPSBUILD_REQUIRES_PYTHON="${requires_python}")
target_compile_options(opsbuild_core PUBLIC -Wall -Wextra)
target_link_libraries(opsbuild_core PUBLIC opsbuild_dependencies)

add_executable(opsbuild main.cpp)
target_link_libraries(opsbuild PRIVATE opsbuild_core)
# It must run where libstdc++ is old or absent, since diagnosing such machines is its job.
target_link_options(opsbuild PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(opsbuild PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Every unit instantiates much the same templates of fmt, json and the standard library. So a build that is made only
# once, on few cores, is quicker as two units. The order is that of tests/lint.sh, which reads all files as one.
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
if((SKBUILD OR OPSBUILD_FUZZER_MAIN) AND cores LESS_EQUAL 4)
  get_target_property(sources opsbuild_core SOURCES)
  list(SORT sources)
  list(LENGTH sources count)
  math(EXPR half "${count} / 2 + 1")
  set_target_properties(opsbuild_core PROPERTIES SOURCES "${sources}" UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE ${half})
endif()
