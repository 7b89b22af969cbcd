moonwire_builtin(transport mooncake)
