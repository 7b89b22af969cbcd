moonwire_builtin(transport rdma)
set(kind fabric)
add_subdirectory(verbs)
