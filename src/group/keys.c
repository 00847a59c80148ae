#include "group/keys.h"

#include <stdio.h>

#include "base/json.h"

void group_waits_add(struct group_waits *waits, const char *name, const char *cause)
{
    for (size_t i = 0; i < waits->count; i++)
        if (strcmp(waits->list[i].name, name) == 0)
            return;
    if (waits->count < GROUP_WAITS_MAX) {
        snprintf(waits->list[waits->count].name, sizeof waits->list->name, "%s", name);
        waits->list[waits->count++].cause = cause;
    }
}

json_t *group_waits_write(const struct group_waits *waits)
{
    json_t *list = json_array();
    for (size_t i = 0; i < waits->count; i++)
        json_array_append_new(list, json_pack("{s:s, s:s}", "name", waits->list[i].name, "cause",
                                              waits->list[i].cause));
    return list;
}

struct leader_key leader_key_read(void)
{
    const json_t *value = session_get(LEADER_KEY).value;
    struct leader_key leader = {.name = text_in(value, "name"),
                                .member_count = integer_in(value, "members")};
    FOR_EACH_ELEMENT (wait, json_object_get(value, "waiting_for"))
        group_waits_add(&leader.waits, words_in(wait, "name"), words_in(wait, "cause"));
    return leader;
}

json_t *leader_key_write(const struct leader_key *leader)
{
    return json_pack("{s:s, s:I, s:o}", "name", leader->name, "members", leader->member_count,
                     "waiting_for", group_waits_write(&leader->waits));
}

bool member_key_next(struct member_key *member)
{
    if (!session_next(MEMBERS_FOLDER, &member->cursor))
        return false;
    member->name = member->cursor.name + strlen(MEMBERS_FOLDER);
    member->is_old = integer_in(member->cursor.value, "format") == OLD_GROUP_FORMAT;
    member->change = integer_in(member->cursor.value, "change");
    member->problem = text_in(member->cursor.value, "problem");
    return true;
}
