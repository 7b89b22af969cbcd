#include "support/accelerator.h"

#include "support/check.h"

#include <dlfcn.h>
#include <link.h>

enum { MOST_LIBRARIES = 256 };

typedef struct libraries {
    size_t count;
    const char *paths[MOST_LIBRARIES];
} libraries;

static int list_library(struct dl_phdr_info *library, size_t size, void *context)
{
    libraries *loaded = context;
    loaded->paths[loaded->count++] = library->dlpi_name;
    return loaded->count == MOST_LIBRARIES;
}

/* Modules keep their libraries' symbols to themselves, so each library is asked in turn. */
static void find(const char *name, void *function)
{
    libraries loaded = {0};
    dl_iterate_phdr(list_library, &loaded);
    for (size_t i = 0; i < loaded.count; i++) {
        void *library = dlopen(loaded.paths[i], RTLD_NOW | RTLD_NOLOAD);
        void *symbol = library ? dlsym(library, name) : NULL;
        memcpy(function, &symbol, sizeof symbol);
        if (symbol)
            return;
    }
    fprintf(stderr, "no library has %s; run this under tests/tools/with-sim\n", name);
    abort();
}

const accelerator *simulated(const char *vendor)
{
    static accelerator calls;
    if (!calls.adopt) {
        mw_has_device(vendor);
        find("sim_gpu_adopt", &calls.adopt);
        find("sim_gpu_view", &calls.view);
        find("sim_gpu_free", &calls.free);
    }
    return &calls;
}
