moonwire_module(etcd NEEDS libcurl SOURCES ../web.c LINK PkgConfig::JANSSON)
