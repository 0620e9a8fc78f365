# An operator that is built as the contest's entries are: the host's part here, and the kernel with CANN's device compiler.
cmake_minimum_required(VERSION 3.16)
project(broadcast CXX)
set(CANN $ENV{ASCEND_HOME_PATH})
include_directories(${CANN}/include ${CANN}/include/hcomm ${CANN}/pkg_inc ${CANN}/pkg_inc/hccl)
add_compile_options(-std=c++17 -Wall -Werror)
add_link_options(-Wl,-z,now)
set_source_files_properties(host.c kernel.c fallbacks.c PROPERTIES LANGUAGE CXX)

if(FOR_DEVICE)
    add_compile_options(-march=armv8-a)
    link_directories(${CANN}/devlib/device)
    add_library(fallbacks SHARED fallbacks.c)
    add_library(hccl_device SHARED kernel.c)
    target_link_libraries(hccl_device ccl_kernel fallbacks)
    install(TARGETS hccl_device fallbacks DESTINATION lib64)
else()
    link_directories(${CANN}/lib64)
    add_library(hccl SHARED host.c)
    target_link_libraries(hccl hcomm acl_rt)
    install(TARGETS hccl DESTINATION lib64)

    include(ExternalProject)
    ExternalProject_Add(device SOURCE_DIR ${CMAKE_SOURCE_DIR} CMAKE_ARGS
        -DFOR_DEVICE=ON
        -DCMAKE_CXX_COMPILER=${CANN}/toolkit/toolchain/hcc/bin/aarch64-target-linux-gnu-g++
        -DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX})
endif()
