# One model of a GPU runtime, built in each vendor's dialect. A vendor's folder holds its stand-in
# headers, dialect.h, the calls that it alone has, and their tests.
file(GLOB model_sources CONFIGURE_DEPENDS model/*.c)
file(GLOB selftest_sources CONFIGURE_DEPENDS selftest/*.c)

# LIBRARY starts as the real one's name does, by which the engine sees that it is in use.
function(simulated_gpu vendor library)
  list(TRANSFORM ARGN PREPEND ${vendor}/)
  add_library(sim_${vendor} SHARED ${model_sources} ${ARGN})
  # From the product it takes only the list header.
  target_include_directories(sim_${vendor} PUBLIC . ${vendor}/include PRIVATE ${vendor} ../../../src)
  target_link_libraries(sim_${vendor} PRIVATE Threads::Threads)
  # Its threads outlive the module that loaded it.
  target_link_options(sim_${vendor} PRIVATE LINKER:-z,nodelete)
  set_target_properties(sim_${vendor} PROPERTIES OUTPUT_NAME ${library})

  sim_module(${vendor} device_${vendor} device/gpu/${vendor} sim_${vendor})
  set(back_end ${PROJECT_SOURCE_DIR}/src/device/gpu)
  target_sources(device_${vendor}_on_sim_${vendor} PRIVATE ${back_end}/gpu.c)
  target_include_directories(device_${vendor}_on_sim_${vendor} PRIVATE ${back_end}/${vendor})

  add_executable(sim_${vendor}_selftest ${selftest_sources} ${vendor}/selftest.c)
  target_include_directories(sim_${vendor}_selftest PRIVATE ${vendor})
  target_compile_options(sim_${vendor}_selftest PRIVATE -Wno-conversion -Wno-unused-parameter)
  target_link_libraries(sim_${vendor}_selftest PRIVATE sim_${vendor} PkgConfig::CMOCKA
                                                       Threads::Threads)
endfunction()

simulated_gpu(cuda cuda-sim batch.c driver.c)
simulated_gpu(hip amdhip64-sim address_range.c)
simulated_gpu(maca mcruntime-sim address_range.c)
simulated_gpu(musa musart-sim driver.c)
