find_program(NVCC nvcc)
get_filename_component(beside_nvcc ${NVCC} REALPATH)
# The static runtime needs only a driver where it runs, and lives beside any that a program has.
moonwire_gpu(cuda SIGN libcuda HEADER cuda_runtime_api.h LIBRARY cudart_static cudart
             ROOTS $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${beside_nvcc}/../.. /usr/local/cuda
             LINK ${CMAKE_DL_LIBS} rt)
