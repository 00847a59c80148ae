#include "config/rule_settings.h"

#include "base/alloc.h"
#include "config/values.h"
#include "net/network.h"
#include "protocol/longkey.h"

enum { CONDITION_LINES_MAX = 16384 };

bool rule_settings_open(struct draft *draft, const char *name)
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
        return false;
    }
    rules->list = xreallocarray(rules->list, rules->count + 1, sizeof *rules->list);
    rules->list[rules->count++] = (struct rule){.name = xstrdup(name), .line = draft->line};
    draft->rule =
        (struct section){.source = &draft->source, .kind = SECTION_RULE, .line = draft->line};
    draft->section = &draft->rule;
    return true;
}

void rule_settings_add(struct draft *draft, const struct setting *setting,
                       struct alternatives *values, const char *text)
{
    enum condition kind = (enum condition)(values - draft_rule(draft)->conditions);
    struct network network;
    const char *problem =
        kind == CONDITION_CLIENT ? network_parse(&network, text) : value_word(text);
    if (problem) {
        draft_error(draft, "%s: \"%s\" %s", setting->name, text, problem);
        return;
    }
    /* A rule would not see the rest in a folded key. */
    if (kind == CONDITION_PREFIX && strlen(text) > FOLDED_KEY_KEPT) {
        draft_error(draft, "a rule's prefix is %d bytes at most", FOLDED_KEY_KEPT);
        return;
    }
    if (kind == CONDITION_PREFIX && text[strlen(text) - 1] == '*')
        draft_warning(draft, "prefix \"%s\" is matched as it stands: * is not a wildcard", text);
    if (draft->config->rules->condition_count++ == CONDITION_LINES_MAX)
        draft_error(draft, "a file's rules hold %d conditions at most", CONDITION_LINES_MAX);
    values->texts = xreallocarray(values->texts, values->count + 1, sizeof *values->texts);
    values->texts[values->count++] = xstrdup(kind == CONDITION_CLIENT ? network.bits : text);
}
