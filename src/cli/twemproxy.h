/* A twemproxy YAML file, as pools of names and values. */
#pragma once

#include "base/json.h"
#include "config/report.h"

/*
 * A new array of the pools, or NULL after reporting why not. Each has a `name`, a `line` and
 * `entries`. An entry has a `name`, a `line` and a `value`, which is a string. A list, such as
 * `servers`, gives one entry for each item.
 */
json_t *twemproxy_read(struct source *source, const char *text, size_t length);

/* Of a pool or an entry. */
static inline int twemproxy_line(const json_t *object)
{
    return (int)integer_in(object, "line");
}
