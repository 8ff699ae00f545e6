# Built with the tests, where nvcc is. It links the CUDA runtime statically, so it starts without a
# driver. nvcc is called directly: enabling the language would slow every configuration.
add_custom_command(OUTPUT embedding.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler -fPIC
    -I${PROJECT_SOURCE_DIR}/frontend/include -MD -MF embedding.d
    -c ${CMAKE_CURRENT_SOURCE_DIR}/embedding.cu -o embedding.o
  DEPENDS embedding.cu
  DEPFILE embedding.d)
add_executable(embedding_example embedding.o)
set_target_properties(embedding_example PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(embedding_example PRIVATE braze CUDA::cudart_static)
