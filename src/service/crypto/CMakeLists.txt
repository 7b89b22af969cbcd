moonwire_module(crypto NEEDS libcrypto)
