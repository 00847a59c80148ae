/* A configuration being put together, which remembers the line that gave each part. */
#pragma once

#include <jansson.h>

#include "config/config.h"
#include "config/report.h"
#include "config/settings.h"

enum { LISTEN_MAX = 256, POOLS_MAX = 1024 };

struct section {
    struct source *source;
    enum section_kind kind;
    int line;
    bool flawed; /* a line was bad, so do not also report its setting as missing */
    bool given[SETTINGS_MAX];
    int lines[SETTINGS_MAX];
};

struct draft {
    struct source source;
    struct config *config;
    int line; /* the one being read */
    struct section proxy;
    struct section *pools;   /* in step with config->pools */
    struct section rule;     /* the latest */
    struct section *section; /* the open one, or NULL */
    size_t errors_before_section;
    bool skipping;                         /* after a bad heading, whose settings are ignored */
    const char *pool_names[POOLS_MAX + 1]; /* ends with NULL */
    json_t *prefix_lines;
    json_t *rule_lines;
};

/* These report on the line being read. */
#define draft_error(draft, ...) report_error(&(draft)->source, (draft)->line, __VA_ARGS__)
#define draft_warning(draft, ...) report_warning(&(draft)->source, (draft)->line, __VA_ARGS__)

/* These report on the line that section_line() gives. */
#define section_error(section, name, ...) \
    report_error((section)->source, section_line(section, name), __VA_ARGS__)
#define section_warning(section, name, ...) \
    report_warning((section)->source, section_line(section, name), __VA_ARGS__)

/* The pool or the rule whose section is open. */
struct pool_config *draft_pool(const struct draft *draft);
struct rule *draft_rule(const struct draft *draft);

/* Whether the section has a line for this setting. */
bool section_has(const struct section *section, const char *name);

/* Where a setting was given, or else the section's heading. */
int section_line(const struct section *section, const char *name);

/* Returns the line that `lines`, a JSON object, has for `key`. If none, stores `line` and returns
 * -1. */
int line_claim(json_t *lines, const char *key, int line);
