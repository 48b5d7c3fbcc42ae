find_package(Catch2 REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.cpp)
add_executable(unit_tests ${unit_tests} unit/main.cpp)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(unit/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(unit_tests PRIVATE -O0)
target_compile_definitions(unit_tests PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(unit_tests PRIVATE opsbuild_core Catch2::Catch2 rapidcheck)
add_test(NAME unit COMMAND unit_tests)

# fuzz/run.sh builds this with libFuzzer's main. Here it only reads the seeds, so that it cannot break unseen.
set(OPSBUILD_FUZZER_MAIN "" CACHE STRING "The linker's flag that supplies a fuzzer's main function")
add_executable(fuzzer fuzz/parsers.cpp)
target_link_libraries(fuzzer PRIVATE opsbuild_core ${OPSBUILD_FUZZER_MAIN})
if(NOT OPSBUILD_FUZZER_MAIN)
  target_sources(fuzzer PRIVATE fuzz/replay.cpp)
  target_compile_options(fuzzer PRIVATE -O0)
  add_test(NAME fuzz_seeds COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/run.sh)
  set_tests_properties(fuzz_seeds PROPERTIES ENVIRONMENT FUZZER=$<TARGET_FILE:fuzzer>)
endif()

# scenarios/test_fatbin.py compares what this prints with cuobjdump.
add_executable(list_fatbins fuzz/list_fatbins.cpp)
target_link_libraries(list_fatbins PRIVATE opsbuild_core)
target_compile_options(list_fatbins PRIVATE -O0)

# These run the command that is installed beside this Python, as a user has it. The longest tests come first.
set(OPSBUILD_TEST_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "The Python that runs pytest")
add_test(NAME pytest
         COMMAND ${OPSBUILD_TEST_PYTHON} -m pytest -q -n 2 --dist worksteal --durations 15 -m "not slow"
                 tests/emulator tests/ops tests/tools tests/scenarios
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(pytest PROPERTIES TIMEOUT 3600 ENVIRONMENT OPSBUILD_LIST_FATBINS=$<TARGET_FILE:list_fatbins>)
