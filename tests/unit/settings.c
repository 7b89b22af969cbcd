#include "base/settings.h"
#include "base/clock.h"
#include "support/check.h"

static int clear_variables(void **state)
{
    for (size_t i = 0; i < mw_setting_count; i++) {
        unsetenv(mw_setting_table[i].variable);
        if (mw_setting_table[i].alias)
            unsetenv(mw_setting_table[i].alias);
    }
    unsetenv("MOONWIRE_STAL_TIMEOUT");
    unsetenv("MOONWIRE_SECRET");
    mw_set_log_sink(NULL, NULL);
    return 0;
}

#define SETTINGS_TEST(name) TEST_WITH(name, clear_variables, clear_variables)

SETTINGS_TEST(values_take_units)
{
    mw_settings settings;
    assert_ok(mw_settings_load(&settings,
                               SETTINGS("stall_timeout=1.5", "connect_timeout=250ms", "spin=7 us",
                                        "tcp_frame_size=64k", "log_level=INFO", "force_tcp=yes")));
    assert_int_equal(settings.stall_timeout, 1500 * MW_MILLISECOND);
    assert_int_equal(settings.connect_timeout, 250 * MW_MILLISECOND);
    assert_int_equal(mw_settings_number(&settings, "spin"), 7 * MW_MICROSECOND);
    assert_int_equal(settings.tcp_frame_size, 65536);
    assert_int_equal(settings.log_level, MW_LOG_INFO);
    assert_true(settings.force_tcp);
}

SETTINGS_TEST(bad_values_are_errors)
{
    static const char *const bad[] = {
        "stall_timeout=0", "stall_timeout=-1", "stall_timeout=1,5",         "stall_timeout=1e3",
        "stall_timeout=",  "stall_timeout=3h", "tcp_threads=1.5",           "tcp_threads=65",
        "force_tcp=maybe", "log_level=loud",   "no_such_setting",           "spin",
        "spin=1.2.3us",    "spin=.",           "spin=99999999999999999999",
    };
    mw_settings settings;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_status(mw_settings_load(&settings, SETTINGS(bad[i])), MW_ERR_INVALID);
        assert_error_mentions(bad[i]);
    }
    setenv("MC_TRANSFER_TIMEOUT", "soon", 1);
    assert_ok(mw_settings_load(&settings, NULL)); /* as Mooncake would start */
    assert_int_equal(settings.stall_timeout, 30 * MW_SECOND);
    setenv("MOONWIRE_STALL_TIMEOUT", "soon", 1);
    assert_status(mw_settings_load(&settings, NULL), MW_ERR_INVALID);
    assert_error_mentions("MOONWIRE_STALL_TIMEOUT=soon");
}

SETTINGS_TEST(options_beat_our_variables_which_beat_mooncakes)
{
    mw_settings settings;
    setenv("MC_TRANSFER_TIMEOUT", "300", 1);
    setenv("MOONWIRE_STALL_TIMEOUT", "", 1);
    setenv("MC_FORCE_TCP", "0", 1);
    assert_ok(mw_settings_load(&settings, NULL));
    assert_int_equal(settings.stall_timeout, 300 * MW_SECOND);
    assert_true(settings.force_tcp);
    setenv("MOONWIRE_STALL_TIMEOUT", "2", 1);
    assert_ok(mw_settings_load(&settings, NULL));
    assert_int_equal(settings.stall_timeout, 2 * MW_SECOND);
    assert_ok(mw_settings_load(&settings, SETTINGS("stall_timeout=1")));
    assert_int_equal(settings.stall_timeout, MW_SECOND);
}

static void keep_line(void *context, mw_log_level level, const char *message)
{
    snprintf(context, 200, "%s", message);
}

SETTINGS_TEST(a_misspelt_variable_draws_a_warning_with_the_likely_name)
{
    char line[200] = "";
    mw_settings settings;
    mw_set_log_sink(keep_line, line);
    setenv("MOONWIRE_SPIN", "1us", 1);
    assert_ok(mw_settings_load(&settings, NULL));
    mw_settings_warn_of_typos(&settings);
    assert_string_equal(line, "");
    setenv("MOONWIRE_STAL_TIMEOUT", "1", 1);
    mw_settings_warn_of_typos(&settings);
    assert_non_null(strstr(line, "did you mean MOONWIRE_STALL_TIMEOUT?"));
}

SETTINGS_TEST(a_secret_is_never_shown)
{
    mw_settings settings;
    assert_status(mw_settings_load(&settings, SETTINGS("secrett=hunter2")), MW_ERR_INVALID);
    assert_null(strstr(mw_last_error(), "hunter2"));
    char *description = NULL;
    setenv("MOONWIRE_SECRET", "hunter2", 1);
    assert_ok(mw_describe(&description));
    assert_null(strstr(description, "hunter2"));
    assert_null(mw_setting_in_environment("secret"));
    mw_free(description);
}
