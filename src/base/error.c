#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_SIZE = 768 };

static _Thread_local char last_error[MESSAGE_SIZE];

const char *mw_last_error(void)
{
    return last_error;
}

void mw_set_error(const char *format, ...)
{
    int saved_errno = errno;
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    mw_copy_text(last_error, sizeof last_error, message);
    errno = saved_errno;
}

const char *mw_errno_text(int error)
{
    static _Thread_local char text[96];
    if (error == EMFILE)
        return "too many open files (raise the limit with ulimit -n)";
    return strerror_r(error, text, sizeof text);
}

const char *mw_status_name(mw_status status)
{
    switch (status) {
#define NAME_CASE(name, value, meaning)                                                            \
    case name:                                                                                     \
        return #name;
        MW_STATUS_MAP(NAME_CASE)
    }
    return "MW_ERR_UNKNOWN";
}

const char *mw_status_text(mw_status status)
{
    switch (status) {
#define TEXT_CASE(name, value, meaning)                                                            \
    case name:                                                                                     \
        return meaning;
        MW_STATUS_MAP(TEXT_CASE)
    }
    return "an error unknown to this version";
}
