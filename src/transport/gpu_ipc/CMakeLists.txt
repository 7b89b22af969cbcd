moonwire_builtin(transport gpu_ipc)
