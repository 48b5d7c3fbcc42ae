cmake_minimum_required(VERSION 3.20)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
file(STRINGS pyproject.toml python_line REGEX "^requires-python = ")
string(REGEX MATCH ">=[0-9.]+" requires_python "${python_line}")
project(opsbuild VERSION ${version} LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "opsbuild supports only Linux, and this is ${CMAKE_SYSTEM_NAME}. On Windows, use WSL.")
endif()

option(OPSBUILD_TESTS "Build the tests" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The command spends its time waiting for compilers, so -O3 would only make installing it slower.
string(REPLACE "-O3" "-O1" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_subdirectory(tools/opsbuild)

add_library(opsbuild_front MODULE tools/front/front.cpp)
target_compile_options(opsbuild_front PRIVATE -Wall -Wextra -O1 -fno-exceptions -fno-sanitize=all)
target_link_options(opsbuild_front PRIVATE -nodefaultlibs -fno-sanitize=all)
target_link_libraries(opsbuild_front PRIVATE c)
set_target_properties(opsbuild_front PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/share/opsbuild)
add_dependencies(opsbuild opsbuild_front)

# The command finds its files at ../share/opsbuild. In the build folder those are links into the checkout.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/opsbuild)
foreach(folder configs ops kernels templates tools/headers tools/python)
  cmake_path(GET folder FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/opsbuild/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS opsbuild DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(DIRECTORY tools/python/opsbuild DESTINATION . USE_SOURCE_PERMISSIONS REGEX "/(__pycache__|docs)$" EXCLUDE)
  install(DIRECTORY docs DESTINATION opsbuild)
  install(FILES tools/python/_opsbuild_hook.py tools/python/opsbuild.pth tools/python/opsbuild.start DESTINATION .)
  set(share ${SKBUILD_DATA_DIR}/share/opsbuild)
else()
  install(TARGETS opsbuild DESTINATION bin)
  set(share share/opsbuild)
endif()
install(TARGETS opsbuild_front DESTINATION ${share})
install(DIRECTORY configs ops kernels templates tools/headers tools/python DESTINATION ${share} USE_SOURCE_PERMISSIONS
        REGEX "/(__pycache__|docs)$" EXCLUDE)
# Hints name the manual in the Python package. In the checkout that is a link.
install(DIRECTORY docs DESTINATION ${share}/python/opsbuild)

if(OPSBUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
