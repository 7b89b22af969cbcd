add_executable(example_write write.c)
target_link_libraries(example_write PRIVATE moonwire)
