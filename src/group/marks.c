#include "group/marks.h"

/* etcd refuses a request of over 1.5 MiB. */
enum { AGREEMENT_BYTES_MAX = 1 << 20 };

/* Members know a watermark by this and its address. One draft makes only a few. */
static json_t *new_id(const struct agreement *draft)
{
    json_int_t id = draft->serial * AGREEMENT_MARKS_MAX * 4;
    for (size_t i = 0; i < json_array_size(draft->marks); i++)
        if (mark_id(json_array_get(draft->marks, i)) >= id)
            id = mark_id(json_array_get(draft->marks, i)) + 1;
    return json_integer(id);
}

void marks_add(struct agreement *draft, const json_t *kept, const json_t *addresses)
{
    json_t *tokens = json_object();
    const char *address;
    json_t *unused;
    json_object_foreach ((json_t *)addresses, address, unused) {
        json_object_set_new(tokens, address, json_null());
        /* The new one hides all that these did. A flap thus needs only two. */
        for (size_t i = 0; i < json_array_size(draft->marks); i++) {
            json_t *older = json_array_get(draft->marks, i);
            if (json_array_size(kept) == 0 || json_equal(mark_kept(older), kept))
                json_object_del(mark_tokens(older), address);
        }
    }
    json_array_insert_new(draft->marks, 0,
                          json_pack("{s:o, s:o, s:o}", "id", new_id(draft), "kept",
                                    json_deep_copy(kept), "tokens", tokens));
}

void marks_add_for_loss(struct agreement *draft, const json_t *addresses)
{
    json_t *none = json_array();
    marks_add(draft, none, addresses);
    const char *address;
    json_t *unused;
    json_object_foreach ((json_t *)addresses, address, unused)
        json_object_set_new(draft->losses, address, json_integer(draft->serial));
    json_decref(none);
}

void marks_add_alias(struct agreement *draft, const char *address, const char *alias)
{
    for (size_t i = 0; i < json_array_size(draft->marks); i++) {
        json_t *tokens = mark_tokens(json_array_get(draft->marks, i));
        json_t *token = json_object_get(tokens, address);
        if (token && !json_object_get(tokens, alias))
            json_object_set(tokens, alias, token);
    }
}

static void keep_only(json_t *by_address, const json_t *addresses)
{
    const char *address;
    json_t *unused;
    void *next;
    json_object_foreach_safe(by_address, next, address, unused)
    {
        if (!json_object_get(addresses, address))
            json_object_del(by_address, address);
    }
}

static void drop_departed(struct agreement *draft)
{
    json_t *addresses = agreement_addresses(draft);
    keep_only(draft->losses, addresses);
    for (size_t i = json_array_size(draft->marks); i > 0; i--) {
        json_t *tokens = mark_tokens(json_array_get(draft->marks, i - 1));
        keep_only(tokens, addresses);
        if (json_object_size(tokens) == 0)
            json_array_remove(draft->marks, i - 1);
    }
    json_decref(addresses);
}

/* The two become one that spares no key. That costs hits, and never a stale value. */
static void merge_oldest(struct agreement *draft)
{
    size_t last = json_array_size(draft->marks) - 1;
    json_t *merged = json_array_get(draft->marks, last - 1);
    json_object_update_missing(mark_tokens(merged),
                               mark_tokens(json_array_get(draft->marks, last)));
    json_object_set_new(merged, "id", new_id(draft));
    json_array_clear(mark_kept(merged));
    json_array_remove(draft->marks, last);
}

static bool is_too_large(struct agreement *draft)
{
    agreement_tidy(draft);
    json_t *json = agreement_write(draft);
    size_t size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    json_decref(json);
    return json_array_size(draft->marks) > AGREEMENT_MARKS_MAX || size > AGREEMENT_BYTES_MAX;
}

void marks_tidy(struct agreement *draft)
{
    drop_departed(draft);
    while (is_too_large(draft) && json_array_size(draft->marks) > 1)
        merge_oldest(draft);
}
