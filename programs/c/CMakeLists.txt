# cmake -S programs/c -B build/c [-DARCH=sm_90a] && cmake --build build/c && build/c/main
cmake_minimum_required(VERSION 3.17)
project(multiply C)

set(TILEBASIC tilebasic CACHE STRING "The command that runs TileBASIC")
set(ARCH "" CACHE STRING "A GPU, such as sm_90a. With none, the kernel runs on the CPU.")

add_executable(main main.c ${CMAKE_BINARY_DIR}/multiply.o)
target_include_directories(main PRIVATE ${CMAKE_BINARY_DIR})
find_package(Threads REQUIRED)
target_link_libraries(main PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

if(ARCH)
  set(target --arch ${ARCH})
  find_package(CUDAToolkit REQUIRED) # for main.c's own allocations
  target_link_libraries(main PRIVATE CUDA::cudart_static)
  target_compile_definitions(main PRIVATE ON_GPU)
else()
  set(target --device cpu)
endif()

add_custom_command(
  OUTPUT ${CMAKE_BINARY_DIR}/multiply.o ${CMAKE_BINARY_DIR}/multiply.h
  COMMAND ${TILEBASIC} ${CMAKE_SOURCE_DIR}/multiply.tbas ${target} --input Folder=${CMAKE_BINARY_DIR}
  DEPENDS multiply.tbas ../matmul.tbas
  VERBATIM)
