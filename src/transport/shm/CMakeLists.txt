moonwire_builtin(transport shm)
