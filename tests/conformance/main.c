/* The promises of docs/guarantees.md, checked on one transport across real processes.
 * Usage: test_conformance TRANSPORT */
#include "support/pair.h"

int main(int argc, char **argv)
{
    become_target_if_asked(argc, argv);
    if (argc != 2) {
        fprintf(stderr, "usage: %s TRANSPORT\n", argv[0]);
        return EXIT_FAILURE;
    }
    protocol = argv[1];
    return run_all_tests("conformance");
}
