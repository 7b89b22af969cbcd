/* Expert parallelism, through the public API alone.
 *
 * Usage: test_ep PROTOCOL [staged|kernels DEVICE COUNT], as in: test_ep auto kernels cuda 1 */
#include "ep/rig/ranks.h"

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc != 2 && argc != 5) {
        fprintf(stderr, "usage: %s PROTOCOL [staged|kernels DEVICE COUNT]\n", argv[0]);
        return EXIT_FAILURE;
    }
    ep_protocol = argv[1];
    ep_way = argc == 5 ? argv[2] : "cpu";
    ep_device = argc == 5 ? argv[3] : NULL;
    ep_device_count = argc == 5 ? (int)strtol(argv[4], NULL, 10) : 0;
    if (strcmp(ep_way, "kernels") == 0)
        setenv("MOONWIRE_EP_KERNELS", "on", true);
    return run_all_tests("ep");
}
