get_filename_component(libraries "${MUSA_LIBRARY}" DIRECTORY)
moonwire_kernels(musa COMPILER mcc FLAGS -x musa -fPIC -ffp-contract=off -L${libraries} -lmusart
                 TARGETS "--offload-arch=mp_22 --offload-arch=mp_31")
