moonwire_builtin(transport ub)
set(kind fabric)
add_subdirectory(urma)
