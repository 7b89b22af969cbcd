moonwire_module(http NEEDS libcurl SOURCES ../web.c ../web_reply.c)
