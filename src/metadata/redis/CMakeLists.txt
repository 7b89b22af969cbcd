moonwire_module(redis NEEDS hiredis)
