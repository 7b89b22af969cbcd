# A toolchain file for Debian's cross-compiler and qemu-user. MOONWIRE_DEPS gives the libraries.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
set(MOONWIRE_EMULATED_ROOT /usr/aarch64-linux-gnu)

# Or the modules would find this machine's libraries.
set(ENV{PKG_CONFIG_LIBDIR} ${MOONWIRE_EMULATED_ROOT}/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
