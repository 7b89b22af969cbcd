/* Stands in for libFuzzer: gives a target each file of a folder, once. */
#include "fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The buffer has no spare byte, so that a sanitizer sees a read past the input's end. */
static void replay(int folder, const char *name)
{
    printf("[ RUN      ] %s\n", name);
    fflush(stdout);
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    struct stat about;
    expect(file >= 0 && fstat(file, &about) == 0);
    size_t size = (size_t)about.st_size;
    uint8_t *bytes = malloc(size);
    expect(bytes && read(file, bytes, size) == about.st_size);
    close(file);
    LLVMFuzzerTestOneInput(bytes, size);
    free(bytes);
    printf("[       OK ] %s\n", name);
}

int main(int argc, char **argv)
{
    DIR *folder = argc == 2 ? opendir(argv[1]) : NULL;
    if (!folder) {
        fprintf(stderr, "Usage: %s FOLDER\n", argv[0]);
        return EXIT_FAILURE;
    }
    size_t count = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        if (entry->d_name[0] == '.')
            continue;
        replay(dirfd(folder), entry->d_name);
        count++;
    }
    closedir(folder);
    if (count == 0) {
        fprintf(stderr, "%s holds no inputs\n", argv[1]);
        return EXIT_FAILURE;
    }
    printf("[  PASSED  ] %zu test(s).\n", count);
    return EXIT_SUCCESS;
}
