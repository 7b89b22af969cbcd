moonwire_builtin(transport tcp)
