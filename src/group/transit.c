#include "group/transit.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "group/former.h"
#include "group/group.h"
#include "group/member.h"
#include "group/proposal.h"
#include "group/session.h"
#include "group/wish.h"

void transit_begin(void)
{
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

void transit_pack(struct encoder *out)
{
    json_t *member = member_pack();
    json_object_set_new(member, "is_edited", json_boolean(wish_is_own()));
    pack_json(out, session_pack());
    pack_json(out, member);
    pack_json(out, proposal_pack());
}

static bool unpack_member(json_t *packed)
{
    if (json_is_true(json_object_get(packed, "is_edited")))
        wish_make_own();
    return member_unpack(packed);
}

void transit_unpack_standing(struct decoder *in)
{
    unpack_json(in, session_unpack);
    unpack_json(in, unpack_member);
    unpack_json(in, proposal_unpack);
    if (in->rest.length > 0)
        unpack_json(in, former_unpack_debts);
}
