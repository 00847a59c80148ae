#include "group/transit.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "cluster/copies.h"
#include "cluster/unshared.h"
#include "group/absence.h"
#include "group/debts.h"
#include "group/group.h"
#include "group/member.h"
#include "group/proposal.h"
#include "group/session.h"
#include "protocol/command.h"
#include "state/secrets.h"

bool transit_is_possible(void)
{
    return member_is_applied();
}

void transit_begin(void)
{
    member_hold();
    group_answer_all();
}

/* Takes over `json`. */
static void pack_json(struct encoder *out, json_t *json)
{
    char *text = allocated(json_dumps(json, JSON_COMPACT));
    encode_text(out, text);
    free(text);
    json_decref(json);
}

static void unpack_json(struct decoder *in, bool (*unpack)(json_t *packed))
{
    struct span text = decode_bytes(in);
    json_t *json = json_loadb(text.start, text.length, 0, NULL);
    decoder_expect(in, json && unpack(json));
    json_decref(json);
}

static void pack_key(const char *key, size_t length, struct missed_record record, void *out)
{
    encode_bytes(out, (struct span){key, length});
    encode_number(out, record.space);
}

/* Stale copies that have yet to be deleted. An empty key ends them. */
static void pack_condemned(struct encoder *out)
{
    for (struct copied_key *copied; (copied = copies_take_condemned()); free(copied)) {
        encode_bytes(out, (struct span){copied->key, copied->length});
        encode_number(out, copied->space);
    }
    encode_text(out, NULL);
}

static void unpack_condemned(struct decoder *in)
{
    struct copies copies = {0};
    copies_init(&copies);
    for (struct span key; (key = decode_bytes(in)).length > 0;) {
        uint32_t space = (uint32_t)decode_at_most(in, UINT32_MAX);
        if (decoder_expect(in, key.length <= KEY_MAX))
            copies_add(&copies, space, key.start, key.length, SIZE_MAX);
    }
    copies_condemn(&copies, 0);
    copies_destroy(&copies);
}

void transit_pack(struct encoder *out)
{
    pack_json(out, session_pack());
    pack_json(out, member_pack());
    pack_json(out, proposal_pack());
    pack_json(out, debts_pack());
    pack_json(out, absence_pack());
    pack_condemned(out);
    if (!unshared_drain(pack_key, out))
        pack_key("", 0, (struct missed_record){0}, out);
}

void transit_unpack_standing(struct decoder *in)
{
    size_t count;
    const struct secret_key *secrets = secrets_list(&count);
    for (size_t i = 0; i < count; i++)
        placement_remember_secret(secrets[i].bytes);
    unpack_json(in, session_unpack);
    unpack_json(in, member_unpack);
    unpack_json(in, proposal_unpack);
}

void transit_unpack_debts(struct decoder *in)
{
    unpack_json(in, debts_unpack);
    unpack_json(in, absence_unpack);
    unpack_condemned(in);
    while (in->rest.length > 0) {
        struct span key = decode_bytes(in);
        uint32_t space = (uint32_t)decode_at_most(in, UINT32_MAX);
        if (decoder_expect(in, key.length <= KEY_MAX))
            unshared_add(space, key.start, key.length);
    }
}
