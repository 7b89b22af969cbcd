moonwire_builtin(transport ascend)
