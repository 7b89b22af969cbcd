# Stand-ins for vendors' libraries, and the product's modules built against them, in sims/NAME of
# the build folder. Nothing here is installed.
add_custom_target(sims DEPENDS moonwire_command)

# Builds the sources in the product's FOLDER as MODULE, for the simulator NAME, on LIBRARY.
function(sim_module name module folder library)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.c)
  moonwire_module_library(${module}_on_${library} ${module} ${PROJECT_BINARY_DIR}/sims/${name}
                          "${sources}")
  target_link_libraries(${module}_on_${library} PRIVATE ${library})
  add_dependencies(sims ${module}_on_${library})
endfunction()

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sims)

add_subdirectory(ascend)
add_subdirectory(gpu)
add_subdirectory(ub)
sim_module(ub fabric_ub transport/ub/urma sim_urma)
target_compile_definitions(fabric_ub_on_sim_urma PRIVATE UB_HAS_BLOBS)
if(UMDK_TREE)
  sim_module(real-urma fabric_ub transport/ub/urma sim_urma_provider)
  moonwire_use_urma_headers(fabric_ub_on_sim_urma_provider ${UMDK_TREE}/src/urma/lib/urma/core/include)
endif()
