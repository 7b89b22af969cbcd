#include "flags.h"

#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_SECONDS 86400

static bool is_one_of(const char *word, const char *choices)
{
    for (size_t length = strlen(word); *choices; choices += *choices == '|') {
        size_t choice_length = strcspn(choices, "|");
        if (choice_length == length && strncmp(choices, word, length) == 0)
            return true;
        choices += choice_length;
    }
    return false;
}

static bool parse_number(const char *text, int64_t *number)
{
    static const char *const units[] = {"K|k|KiB", "M|m|MiB", "G|g|GiB"};
    char *unit = NULL;
    errno = 0;
    *number = strtoll(text, &unit, 10);
    if (errno != 0 || unit == text)
        return false;
    for (int i = 0; i < 3; i++) {
        if (is_one_of(unit, units[i]))
            return !__builtin_mul_overflow(*number, INT64_C(1024) << (10 * i), number);
    }
    return *unit == '\0';
}

static bool assign(const flag *entry, const char *value)
{
    if (entry->text) {
        *entry->text = value;
        return !entry->choices || is_one_of(value, entry->choices) ||
               complain("--%s=%s: expected one of %s", entry->name, value, entry->choices);
    }
    if (entry->toggle) {
        *entry->toggle = is_one_of(value, "true|True|1|yes|on|t|y");
        return *entry->toggle || is_one_of(value, "false|False|0|no|off|f|n") ||
               complain("--%s=%s: expected true or false", entry->name, value);
    }
    if (entry->number) {
        return (parse_number(value, entry->number) && *entry->number >= entry->least &&
                *entry->number <= entry->most) ||
               complain("--%s=%s: expected a whole number from %" PRId64 " to %" PRId64,
                        entry->name, value, entry->least, entry->most);
    }
    char *end = NULL;
    *entry->seconds = strtod(value, &end);
    return (*end == '\0' && *entry->seconds > 0 && *entry->seconds <= LONGEST_SECONDS) ||
           complain("--%s=%s: expected seconds, above 0 and up to a day", entry->name, value);
}

static const flag *find(const flag *flags, const char *name, size_t length)
{
    for (; flags->name; flags++) {
        size_t i = 0;
        while (i < length && flags->name[i] == (name[i] == '-' ? '_' : name[i]))
            i++;
        if (i == length && flags->name[i] == '\0')
            return flags;
    }
    return NULL;
}

static const flag *find_negated(const flag *flags, const char *name)
{
    if (strncmp(name, "no", 2) != 0)
        return NULL;
    name += name[2] == '-' || name[2] == '_' ? 3 : 2;
    const flag *entry = find(flags, name, strlen(name));
    return entry && entry->toggle ? entry : NULL;
}

/* Returns how many arguments it used, or 0 after complaining. */
static int parse_one(const command_line *command, const char *argument, const char *next)
{
    if (argument[0] != '-') {
        if (!command->operand || *command->operand)
            return complain("unexpected argument \"%s\"; try `moonwire %s --help`", argument,
                            command->name);
        *command->operand = argument;
        return 1;
    }
    const char *name = argument + (argument[1] == '-' ? 2 : 1);
    size_t length = strcspn(name, "=");
    const flag *entry = find(command->flags, name, length);
    if (!entry) {
        entry = find_negated(command->flags, name);
        return entry ? assign(entry, "false")
                     : complain("unknown flag --%.*s; try `moonwire %s --help`", (int)length, name,
                                command->name);
    }
    if (name[length] == '=')
        return assign(entry, name + length + 1);
    if (entry->toggle)
        return assign(entry, "true");
    if (!next || strncmp(next, "--", 2) == 0)
        return complain("--%s needs a value", entry->name);
    return assign(entry, next) ? 2 : 0;
}

static void print_help(const command_line *command)
{
    printf("%s\n\nFlags (\"_\" and \"-\" are alike):\n", command->summary);
    for (const flag *entry = command->flags; entry->name; entry++) {
        printf("  --%-20s %s", entry->name, entry->help);
        if (entry->text && *entry->text)
            printf(" [%s]", *entry->text);
        else if (entry->number && *entry->number != 0)
            printf(" [%" PRId64 "]", *entry->number);
        else if (entry->seconds)
            printf(" [%g]", *entry->seconds);
        else if (entry->toggle && *entry->toggle)
            printf(" [true]");
        putchar('\n');
    }
}

bool parse_flags(const command_line *command, int argc, char **argv, int *exit_status)
{
    for (int i = 0; i < argc; i++) {
        if (is_one_of(argv[i], "--help|-help|-h")) {
            print_help(command);
            *exit_status = EXIT_SUCCESS;
            return false;
        }
    }
    *exit_status = EXIT_USAGE;
    for (int i = 0; i < argc;) {
        int used = parse_one(command, argv[i], i + 1 < argc ? argv[i + 1] : NULL);
        if (used == 0)
            return false;
        i += used;
    }
    return true;
}
