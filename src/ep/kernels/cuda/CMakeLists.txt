# Later GPUs compile the intermediate code that comes with the last of these.
get_filename_component(libraries "${CUDA_LIBRARY}" DIRECTORY)
moonwire_kernels(cuda COMPILER nvcc FLAGS -Xcompiler=-fPIC --fmad=false -L${libraries}
                 TARGETS "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]")
