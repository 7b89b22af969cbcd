moonwire_module(etcd NEEDS libcurl SOURCES ../web.c ../web_reply.c LINK PkgConfig::JANSSON)
