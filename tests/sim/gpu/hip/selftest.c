#include "selftest/selftest.h"

TEST(an_inner_pointer_gives_its_allocation)
{
    char *memory = sim_gpu_malloc(1, 100);
    hipDeviceptr_t base;
    size_t bytes;
    assert_ok(hipMemGetAddressRange(&base, &bytes, memory + 99));
    assert_true(base == memory && bytes == 100);
    assert_fails(hipMemGetAddressRange(&base, &bytes, memory + 100), ErrorInvalidValue);
    sim_gpu_free(memory);
}
