moonwire_module(metadata_server NEEDS libmicrohttpd>=0.9.71)
