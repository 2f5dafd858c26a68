# The two examples, as a user's project would build them from an installed evgpu.
cmake_minimum_required(VERSION 3.20)
project(examples C CXX)

find_package(evgpu 0.3 REQUIRED)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE evgpu::evgpu)

add_executable(coroutines coroutines.cpp)
target_compile_features(coroutines PRIVATE cxx_std_20)
target_link_libraries(coroutines PRIVATE evgpu::evgpu)
evgpu_target_kernels(coroutines squares.cu)
