foreach(example write group)
  add_executable(example_${example} ${example}.c)
  target_link_libraries(example_${example} PRIVATE moonwire)
endforeach()
