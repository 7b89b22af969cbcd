# Shared with the peers' drivers in bench/, so that all are measured alike.
add_library(moonwire_workload STATIC bench/histogram.c bench/pattern.c)
target_include_directories(moonwire_workload PUBLIC .)

file(GLOB sources CONFIGURE_DEPENDS *.c bench/*.c)
list(FILTER sources EXCLUDE REGEX "(histogram|pattern)\\.c$")
add_executable(moonwire_command ${sources})
target_include_directories(moonwire_command SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(moonwire_command PRIVATE moonwire moonwire_workload PkgConfig::JANSSON
                                               Threads::Threads)
set_target_properties(moonwire_command PROPERTIES OUTPUT_NAME moonwire)
