moonwire_kernels(hip COMPILER hipcc FLAGS -fPIC -ffp-contract=off -fhip-fp32-correctly-rounded-divide-sqrt
                 TARGETS "--offload-arch=gfx90a --offload-arch=gfx942")
