moonwire_builtin(device host)
