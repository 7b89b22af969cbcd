#include "ep/arithmetic.h"

#if defined(__x86_64__)
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2")))
#include "ep/arithmetic_body.h"

const ep_arithmetic ep_arithmetic_avx2 = {"avx2", quantise, reduce};
#endif
