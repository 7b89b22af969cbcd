# CANN is opened at run time, so the module needs no SDK and is always built.
set(USE_ASCEND ON CACHE BOOL "Accepted for Mooncake's build scripts; it changes nothing")
moonwire_module(ascend NEEDS CANN SIGN libacl_rt FOUND TRUE LINK ${CMAKE_DL_LIBS})
