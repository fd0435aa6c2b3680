# Builds cogo-replay. The Python package does not use this file and needs no compiler.
cmake_minimum_required(VERSION 3.20)
project(cogo-replay LANGUAGES CXX)

if(CMAKE_CXX_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "A bundle's tensors are little-endian, and this machine is not.")
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(ONNXRUNTIME_ROOT "$ENV{ONNXRUNTIME_ROOT}" CACHE PATH
    "The folder with ONNX Runtime's include/ and lib/")

# Not find_package: the CMake files that ship with ONNX Runtime can name folders that its package
# does not have. NO_CACHE lets a changed ONNXRUNTIME_ROOT take effect.
if(ONNXRUNTIME_ROOT)
  set(where PATHS "${ONNXRUNTIME_ROOT}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()
find_path(onnxruntime_include onnxruntime_cxx_api.h ${where} NO_CACHE
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session)
find_library(onnxruntime_library onnxruntime ${where} NO_CACHE PATH_SUFFIXES lib lib64)
if(NOT onnxruntime_include OR NOT onnxruntime_library)
  message(FATAL_ERROR
          "ONNX Runtime's C++ headers and library were not found (ONNXRUNTIME_ROOT is "
          "'${ONNXRUNTIME_ROOT}'). Unpack its release, or install conda-forge's onnxruntime-cpp, "
          "and pass -DONNXRUNTIME_ROOT=<the folder with include/ and lib/>.")
endif()
message(STATUS "ONNX Runtime: ${onnxruntime_library}")

add_executable(cogo-replay
  engine/native/bundle.cpp
  engine/native/checksum.cpp
  engine/native/main.cpp
  engine/native/model.cpp
  engine/native/options.cpp
  engine/native/predictions.cpp
  engine/native/scores.cpp
)
target_compile_features(cogo-replay PRIVATE cxx_std_17)
target_include_directories(cogo-replay SYSTEM PRIVATE "${onnxruntime_include}")
target_link_libraries(cogo-replay PRIVATE "${onnxruntime_library}")
# conda-forge's build needs the C++ library beside it, which may be newer than the compiler's.
cmake_path(GET onnxruntime_library PARENT_PATH onnxruntime_folder)
target_link_directories(cogo-replay PRIVATE "${onnxruntime_folder}")
if(NOT MSVC)
  # Fast maths would compile the check for NaN scores away.
  target_compile_options(cogo-replay PRIVATE -Wall -Wextra -Wconversion -fno-fast-math)
endif()
set_target_properties(cogo-replay PROPERTIES INSTALL_RPATH_USE_LINK_PATH TRUE)
install(TARGETS cogo-replay)
