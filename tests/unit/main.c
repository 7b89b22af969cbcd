/* The parts, one at a time. */
#include "support/check.h"

int main(void)
{
    return run_all_tests("unit");
}
