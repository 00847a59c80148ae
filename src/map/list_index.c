#include "map/list_index.h"

#include <stdlib.h>

#include "base/json.h"

static void on_read(void *context, const struct own_reply *reply)
{
    struct site *holder = context;
    if (!site_release(holder))
        return;
    struct site_index *index = &holder->index;
    index->state = reply->result == OWN_YES || reply->result == OWN_NO ? INDEX_READ : INDEX_UNREAD;
    if (index->state == INDEX_UNREAD)
        return;
    index->has_item = reply->has_value;
    index->token = reply->token;
    json_decref(index->lists);
    index->lists =
        reply->has_value ? json_loadb(reply->value.start, reply->value.length, 0, NULL) : NULL;
}

static void read_index(struct site *holder)
{
    char key[OWN_KEY_SIZE];
    tracker_key(key, LIST_INDEX_SUFFIX);
    holder->index.asked_at = clock_now();
    own_read(holder->server, key, true, on_read, site_retain(holder));
}

/* Nearly all are empty, and those are left out of every other round. */
void list_index_poll(struct site *holder)
{
    const struct site_index *index = &holder->index;
    if (index->state == INDEX_UNREAD || json_object_size(index->lists) > 0 ||
        clock_now() >= index->asked_at + tracker_lease(holder->tracker) * 3 / 8)
        read_index(holder);
}

uint32_t list_index_find(const struct site *holder, const char *server)
{
    return (uint32_t)integer_in(holder->index.lists, server);
}

static json_t *draft_of(struct site_index *index)
{
    if (!index->draft)
        index->draft =
            allocated(json_is_object(index->lists) ? json_copy(index->lists) : json_object());
    return index->draft;
}

void list_index_add(struct site *holder, const char *server)
{
    if (holder->index.state == INDEX_READ)
        put_count(draft_of(&holder->index), server, map_random_id());
}

void list_index_remove(struct site *holder, const char *server)
{
    if (holder->index.state == INDEX_READ)
        json_object_del(draft_of(&holder->index), server);
}

static void on_stored(void *context, const struct own_reply *reply)
{
    struct site *holder = context;
    if (!site_release(holder))
        return;
    holder->index.is_refused = reply->result == OWN_REFUSED;
    if (reply->result == OWN_YES || reply->result == OWN_NO)
        read_index(holder);
    else
        holder->index.state = INDEX_UNREAD;
}

void list_index_store(struct site *holder)
{
    struct site_index *index = &holder->index;
    if (!index->draft)
        return;
    char key[OWN_KEY_SIZE];
    tracker_key(key, LIST_INDEX_SUFFIX);
    char *text = json_to_text(index->draft);
    index->draft = NULL;
    index->state = INDEX_WRITTEN;
    own_store(holder->server, index->has_item ? VERB_CAS : VERB_ADD, key,
              (struct own_item){.token = index->token, .value = {text, strlen(text)}}, on_stored,
              site_retain(holder));
    free(text);
}

void list_index_delete(struct site *holder)
{
    char key[OWN_KEY_SIZE];
    tracker_key(key, LIST_INDEX_SUFFIX);
    if (holder->index.has_item)
        own_send(holder->server, VERB_DELETE, key, NULL, NULL);
}
