/* How long names and settings may be. */
#include "limits/caps.h"

#include <sys/mman.h>

static const char *letters(size_t count)
{
    static char text[8 * KIB];
    memset(text, 'x', count);
    text[count] = '\0';
    return text;
}

static mw_status start_with(const char *name, const char *value)
{
    char setting[KIB];
    mw_engine engine = 0;
    snprintf(setting, sizeof setting, "%s=%.512s", name, value);
    mw_status status = mw_engine_create(&MW_ENGINE_OPTIONS(.settings = SETTINGS(setting)), &engine);
    return status == MW_OK ? mw_engine_destroy(engine) : status;
}

TEST(bytes_in_a_setting)
{
    assert_ok(start_with("cluster_id", letters(255)));
    assert_status(start_with("cluster_id", letters(256)), MW_ERR_INVALID);
}

TEST(bytes_in_a_secrets_file)
{
    int fd = memfd_create("secret", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    assert_int_equal(write(fd, letters(4 * KIB), 4 * KIB), 4 * KIB);
    assert_ok(start_with("secret_file", path));
    assert_int_equal(write(fd, "x", 1), 1);
    assert_status(start_with("secret_file", path), MW_ERR_INVALID);
    close(fd);
}

/* Through mw_disconnect(), which reads a name without looking it up. */
CAPPED_TEST(bytes_in_a_host_name)
{
    char name[KIB];
    pair *p = PAIR(0);
    snprintf(name, sizeof name, "%.512s:1", letters(255));
    assert_status(mw_disconnect(p->engine, name, PATIENCE_MS), MW_ERR_NOT_FOUND);
    snprintf(name, sizeof name, "%.512s:1", letters(256));
    assert_status(mw_disconnect(p->engine, name, PATIENCE_MS), MW_ERR_INVALID);
}
