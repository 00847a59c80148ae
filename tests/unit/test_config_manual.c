/* The manual and the sample file say what the table of settings says. */
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/file.h"
#include "config/settings.h"
#include "unit.h"

static char *read_source(const char *name)
{
    const char *root = getenv("srcdir");
    char *path = xasprintf("%s/%s", root ? root : ".", name);
    size_t length = 0;
    char *bytes = file_read(path, &length);
    ck_assert_msg(bytes, "cannot read %s", path);
    char *text = allocated(strndup(bytes, length));
    free(bytes);
    free(path);
    return text;
}

/* The names that `pattern` captures are the settings, each in its own part of `text`. */
static void assert_lists_settings(const char *text, const char *pattern, const char *pool_heading,
                                  const char *rule_heading)
{
    bool listed[SETTINGS_MAX] = {0};
    const char *pools = strstr(text, pool_heading);
    const char *rules = strstr(text, rule_heading);
    regex_t regex;
    regmatch_t match[2];
    ck_assert(pools && rules && regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE) == 0);
    for (; regexec(&regex, text, 2, match, REG_NOTBOL) == 0; text += match[0].rm_eo) {
        const char *start = text + match[1].rm_so;
        char *name = xasprintf("%.*s", (int)(match[1].rm_eo - match[1].rm_so), start);
        const struct setting *setting = setting_find(start < pools   ? SECTION_PROXY
                                                     : start < rules ? SECTION_POOL
                                                                     : SECTION_RULE,
                                                     name);
        ck_assert_msg(setting, "%s is not a setting of that section", name);
        listed[setting - settings] = true;
        free(name);
    }
    regfree(&regex);
    for (size_t i = 0; settings[i].name; i++)
        ck_assert_msg(listed[i], "%s is missing", settings[i].name);
}

static void assert_holds(const char *text, char *wanted)
{
    ck_assert_msg(strstr(text, wanted), "missing: %s", wanted);
    free(wanted);
}

START_TEST(the_sample_has_every_setting)
{
    char *sample = read_source("conf/mcring.ini");
    assert_lists_settings(sample, "^#?([a-z_]+) = ", "\n[pool ", "\n#[rule ");
    for (const struct setting *setting = settings; setting->name; setting++)
        if (setting->preset)
            assert_holds(sample, xasprintf("%s = %s\n", setting->name, setting->preset));
    free(sample);
}

START_TEST(the_manual_has_every_setting)
{
    char *manual = read_source("docs/configuration.md");
    assert_lists_settings(manual, "^[|] `([a-z_]+)` [|]", "\n## Pool sections", "\n## Rules");
    for (const struct setting *setting = settings; setting->name; setting++) {
        const char *preset = setting->preset ? setting->preset : setting->zero;
        if (setting->min)
            assert_holds(manual, xasprintf("| `%s` | `%s` | `%s` to `%s` |", setting->name, preset,
                                           setting->min, setting->max));
        else if (preset)
            assert_holds(manual, xasprintf("| `%s` | `%s` | |", setting->name, preset));
        for (const char *const *choice = setting->choices; choice && *choice; choice++)
            assert_holds(manual, xasprintf("`%s`", *choice));
    }
    for (size_t i = 0; hash_function_at(i); i++)
        assert_holds(manual, xasprintf("`%s`", hash_function_name(hash_function_at(i))));
    free(manual);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_sample_has_every_setting);
    tcase_add_test(tests, the_manual_has_every_setting);
}
