#include "base/timer.h"

#include "base/error.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

mw_status mw_timer_open(mw_loop *loop, mw_watch *timer)
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (fd < 0)
        return mw_fail(MW_ERR_SYSTEM, "cannot make a timer: %s", mw_errno_text(errno));
    mw_status status = mw_loop_watch(loop, timer, fd, EPOLLIN);
    if (status != MW_OK)
        close(fd);
    return status;
}

void mw_timer_close(mw_loop *loop, mw_watch *timer)
{
    int fd = timer->fd;
    mw_loop_unwatch(loop, timer);
    close(fd);
}

void mw_timer_set(const mw_watch *timer, int64_t delay)
{
    struct itimerspec due = {.it_value = {delay / MW_SECOND, delay % MW_SECOND}};
    timerfd_settime(timer->fd, 0, &due, NULL);
}

bool mw_timer_expired(const mw_watch *timer)
{
    uint64_t expiries = 0;
    return read(timer->fd, &expiries, sizeof expiries) > 0;
}
