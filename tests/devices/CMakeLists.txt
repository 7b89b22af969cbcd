# Two programs for each runtime that there is, real or simulated: the cases and the benchmark. This
# needs only cmocka, so that a machine with a GPU can build it without the other tests.
add_compile_options(-Wno-conversion -Wno-unused-parameter)

add_library(device_rig OBJECT rig/disguise.c rig/node.c rig/scene.c ../support/check.c
                              ../support/child.c ../support/sockets.c)
target_include_directories(device_rig PUBLIC ..)
target_link_libraries(device_rig PUBLIC moonwire moonwire_workload PkgConfig::CMOCKA Threads::Threads)

if(TARGET service_crypto)
  add_dependencies(device_rig service_crypto)
endif()

file(GLOB cases CONFIGURE_DEPENDS cases/*.c)
add_library(device_test OBJECT ${cases})
add_library(device_bench OBJECT benchmark.c)
target_link_libraries(device_test PRIVATE device_rig)
target_link_libraries(device_bench PRIVATE device_rig)

# The programs get the headers and libraries of MODULE, so that both are on the same runtime.
# Further arguments are the folders of an SDK's headers.
function(device_programs name module)
  add_library(vendor_${name} OBJECT rig/vendor.c)
  target_include_directories(vendor_${name} PRIVATE .. $<TARGET_PROPERTY:${module},INCLUDE_DIRECTORIES>)
  target_include_directories(vendor_${name} SYSTEM PRIVATE ${ARGN})
  get_target_property(libraries ${module} LINK_LIBRARIES)
  foreach(kind test bench)
    add_executable(${kind}_devices_${name})
    target_link_libraries(${kind}_devices_${name} PRIVATE device_${kind} device_rig vendor_${name} ${libraries})
    target_link_directories(${kind}_devices_${name} PRIVATE $<TARGET_PROPERTY:${module},LINK_DIRECTORIES>)
    add_dependencies(${kind}_devices_${name} ${module})
  endforeach()
  add_custom_target(devices_${name} DEPENDS test_devices_${name} bench_devices_${name})
endfunction()

# It reaches a device through the library alone, so one program serves all runtimes.
file(GLOB ep_sources CONFIGURE_DEPENDS ../ep/*.c ../ep/rig/*.c)
add_executable(test_ep ${ep_sources} ../support/check.c ../support/fp8.c)
target_include_directories(test_ep PRIVATE ..)
target_link_libraries(test_ep PRIVATE moonwire moonwire_workload PkgConfig::CMOCKA Threads::Threads m)

add_custom_target(gpu_modules DEPENDS test_ep)
get_property(vendors GLOBAL PROPERTY moonwire_gpus)
foreach(vendor ${vendors})
  if(TARGET device_${vendor})
    add_dependencies(gpu_modules device_${vendor})
    string(TOUPPER ${vendor} sdk)
    device_programs(${vendor} device_${vendor} ${${sdk}_INCLUDE_DIR})
  endif()
  foreach(kernels kernels_${vendor} kernels_${vendor}_on_sim_${vendor})
    if(TARGET ${kernels})
      add_dependencies(gpu_modules ${kernels})
    endif()
  endforeach()
  if(TARGET sim_${vendor})
    device_programs(sim_${vendor} device_${vendor}_on_sim_${vendor})
  endif()
endforeach()
