#include "config/builder.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/assign.h"
#include "config/validate.h"
#include "config/values.h"

enum { AUTO_DEADLINE_TIMEOUTS = 3 };
#define AUTO_DEADLINE_MIN (3 * SECOND)

static const char *const headings[] = {
    [SECTION_PROXY] = "[proxy]", [SECTION_POOL] = "[pool NAME]", [SECTION_RULE] = "[rule NAME]"};

static void apply_presets(struct draft *draft, enum section_kind kind)
{
    for (const struct setting *setting = settings; setting->name; setting++)
        if (setting->section == kind && setting->preset && !setting_repeats(setting))
            assign(draft, setting, setting->preset);
}

void builder_start(struct draft *draft, const char *path, struct config_report *report)
{
    *draft = (struct draft){
        .source = {.path = path, .report = report},
        .config = config_retain(xcalloc(1, sizeof *draft->config)),
        .proxy = {.source = &draft->source, .kind = SECTION_PROXY},
        .prefix_lines = allocated(json_object()),
        .rule_lines = allocated(json_object()),
    };
    apply_presets(draft, SECTION_PROXY);
}

static void open_pool(struct draft *draft, const char *name)
{
    struct config *config = draft->config;
    const char *problem = value_word(name);
    if (problem)
        draft_error(draft, "the pool's name %s: write [pool NAME]", problem);
    if (config->pool_count == POOLS_MAX) {
        draft_error(draft, "a file holds %d pools at most", POOLS_MAX);
        return;
    }
    for (size_t i = 0; i < config->pool_count && !problem; i++)
        if (strcmp(config->pools[i].name, name) == 0)
            draft_error(draft, "pool \"%s\" is already on line %d: merge the two or rename one",
                        name, draft->pools[i].line);

    size_t index = config->pool_count++;
    config->pools = xreallocarray(config->pools, index + 1, sizeof *config->pools);
    config->pools[index] = (struct pool_config){.name = xstrdup(name)};
    draft->pool_names[index] = config->pools[index].name;
    draft->pools = xreallocarray(draft->pools, index + 1, sizeof *draft->pools);
    draft->pools[index] =
        (struct section){.source = &draft->source, .kind = SECTION_POOL, .line = draft->line};
    draft->section = &draft->pools[index];
    apply_presets(draft, SECTION_POOL);
}

static void open_rule(struct draft *draft, const char *name)
{
    if (!draft->config->rules)
        draft->config->rules = xcalloc(1, sizeof(struct rules));
    struct rules *rules = draft->config->rules;
    const char *problem = value_word(name);
    int earlier = problem ? -1 : line_claim(draft->rule_lines, name, draft->line);
    if (problem)
        draft_error(draft, "the rule's name %s: write [rule NAME]", problem);
    if (earlier >= 0)
        draft_error(draft, "rule \"%s\" is already on line %d: rename one", name, earlier);
    if (rules->count == RULES_MAX) {
        draft_error(draft, "a file holds %d rules at most", RULES_MAX);
        return;
    }
    rules->list = xreallocarray(rules->list, rules->count + 1, sizeof *rules->list);
    rules->list[rules->count++] = (struct rule){.name = xstrdup(name), .line = draft->line};
    draft->rule =
        (struct section){.source = &draft->source, .kind = SECTION_RULE, .line = draft->line};
    draft->section = &draft->rule;
    apply_presets(draft, SECTION_RULE);
}

void builder_close_section(struct draft *draft)
{
    if (draft->section && draft->source.error_count > draft->errors_before_section)
        draft->section->flawed = true;
    draft->errors_before_section = draft->source.error_count;
    draft->section = NULL;
    draft->skipping = true;
}

void builder_open_section(struct draft *draft, const char *heading)
{
    char *copy = xstrdup(heading);
    char *rest = value_trim(copy);
    const char *word = strsep(&rest, BLANKS);
    const char *name = rest ? value_unquote(value_trim(rest)) : "";

    builder_close_section(draft);
    if (strcasecmp(word, "pool") == 0) {
        open_pool(draft, name);
    } else if (strcasecmp(word, "rule") == 0) {
        open_rule(draft, name);
    } else if (strcasecmp(word, "proxy") == 0) {
        if (*name)
            draft_error(draft, "this section takes no name: write [proxy]");
        draft->section = &draft->proxy;
        draft->proxy.line = draft->line;
    } else {
        report_unknown(&draft->source, draft->line, "section", word,
                       (const char *const[]){"proxy", *name ? "pool" : "pool NAME",
                                             *name ? "rule" : "rule NAME", NULL});
    }
    free(copy);
}

/* The section that a misplaced setting most likely belongs to, or NULL. */
static const char *heading_for(const char *name)
{
    static const enum section_kind kinds[] = {SECTION_POOL, SECTION_PROXY, SECTION_RULE};
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        if (setting_find(kinds[i], name))
            return headings[kinds[i]];
    return NULL;
}

static void report_name(struct draft *draft, enum section_kind kind, const char *name)
{
    if (kind == SECTION_PROXY && strcasecmp(name, "handover_with") == 0) {
        draft_warning(draft, "handover_with is ignored, since proxies now agree on a change by "
                             "themselves: remove it, and give them all the same file");
        return;
    }
    if (heading_for(name)) {
        draft_error(draft, "%s belongs under %s", name, heading_for(name));
        return;
    }
    const char *names[SETTINGS_MAX] = {0};
    size_t count = 0;
    for (const struct setting *setting = settings; setting->name; setting++)
        if (setting->section == kind)
            names[count++] = setting->name;
    report_unknown(&draft->source, draft->line, "setting", name, names);
}

static void set_in_section(struct draft *draft, const char *name, const char *value)
{
    struct section *section = draft->section;
    const struct setting *setting = setting_find(section->kind, name);
    if (!setting) {
        report_name(draft, section->kind, name);
        return;
    }
    ptrdiff_t index = setting - settings;
    if (!section->given[index]) {
        section->given[index] = true;
        section->lines[index] = draft->line;
    } else if (!setting_repeats(setting)) {
        draft_error(draft, "%s is already set on line %d: remove one", setting->name,
                    section->lines[index]);
        return;
    }
    assign(draft, setting, value);
}

void builder_set(struct draft *draft, const char *name, const char *value)
{
    if (draft->section)
        set_in_section(draft, name, value);
    else if (!draft->skipping)
        draft_error(draft, "%s is outside any section: put %s above it", name,
                    heading_for(name) ? heading_for(name) : headings[SECTION_PROXY]);
}

static void resolve_defaults(struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        struct pool_config *pool = &config->pools[i];
        if (!pool->deadline)
            pool->deadline = MAX(AUTO_DEADLINE_TIMEOUTS * pool->timeout, AUTO_DEADLINE_MIN);
        if (distribution_hash(pool->placement.distribution))
            pool->placement.hasher.function = distribution_hash(pool->placement.distribution);
    }
}

struct config *builder_finish(struct draft *draft)
{
    builder_close_section(draft);
    draft->line = 0;
    const struct setting *listen = setting_find(SECTION_PROXY, "listen");
    if (!section_has(&draft->proxy, listen->name) && !draft->proxy.flawed)
        assign(draft, listen, listen->preset);
    resolve_defaults(draft->config);
    validate(draft);

    free(draft->pools);
    json_decref(draft->prefix_lines);
    json_decref(draft->rule_lines);
    if (!draft->source.error_count)
        return draft->config;
    config_release(draft->config);
    return NULL;
}
