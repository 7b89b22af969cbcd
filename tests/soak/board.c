#include "soak/board.h"

#include <errno.h>
#include <sys/mman.h>

enum { LONGEST_STEP_MS = 100 };

board *shared;

int board_create(void)
{
    int fd = memfd_create("board", 0);
    if (fd < 0 || ftruncate(fd, sizeof(board)) != 0)
        give_up("cannot make the board: %s", strerror(errno));
    board_join(fd);
    return fd;
}

void board_join(int fd)
{
    shared = mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        give_up("cannot map the board: %s", strerror(errno));
}

void name_of_node(unsigned node, char name[MW_NAME_SIZE])
{
    snprintf(name, MW_NAME_SIZE, "127.0.0.1:%u", FIRST_PORT + node);
}

void give_up(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "[  FAILED  ] %s\n", message);
    _exit(EXIT_FAILURE);
}

void require_status_ok(mw_status status, const char *call)
{
    if (status != MW_OK)
        give_up("%s gave %s: %s", call, mw_status_name(status), mw_last_error());
}

bool has_run_out(patience *waiter, int64_t allowed_ms)
{
    int64_t now = now_ms();
    int64_t step = waiter->asked_at_ms ? now - waiter->asked_at_ms : 0;
    waiter->used_ms += step < LONGEST_STEP_MS ? step : LONGEST_STEP_MS;
    waiter->asked_at_ms = now;
    return waiter->used_ms > allowed_ms;
}
