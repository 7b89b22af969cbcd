moonwire_module(metrics NEEDS libmicrohttpd>=0.9.71)
