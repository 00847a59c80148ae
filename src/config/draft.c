#include "config/draft.h"

#include <assert.h>

#include "base/alloc.h"

struct pool_config *draft_pool(const struct draft *draft)
{
    return &draft->config->pools[draft->config->pool_count - 1];
}

struct rule *draft_rule(const struct draft *draft)
{
    return &draft->config->rules->list[draft->config->rules->count - 1];
}

static ptrdiff_t index_of(const struct section *section, const char *name)
{
    const struct setting *setting = setting_find(section->kind, name);
    assert(setting);
    return setting - settings;
}

bool section_has(const struct section *section, const char *name)
{
    return section->given[index_of(section, name)];
}

int section_line(const struct section *section, const char *name)
{
    return section_has(section, name) ? section->lines[index_of(section, name)] : section->line;
}

int line_claim(json_t *lines, const char *key, int line)
{
    json_t *earlier = json_object_get(lines, key);
    if (earlier)
        return (int)json_integer_value(earlier);
    json_object_set_new(lines, key, allocated(json_integer(line)));
    return -1;
}
