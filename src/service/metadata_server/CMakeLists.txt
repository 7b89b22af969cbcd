moonwire_module(metadata_server NEEDS libmicrohttpd>=0.9.71
                SOURCES ${PROJECT_SOURCE_DIR}/src/metadata/records.c)
