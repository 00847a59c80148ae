#include "protocol/packet.h"

#include <sys/param.h>

#include "protocol/longkey.h"

/* From here on, an item may not fit in a server with the default limit. */
enum { MAY_BE_TOO_LARGE = (1 << 20) - 512 };

#define NEVER_CREATE UINT32_MAX

static uint32_t read_u32(const char *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return be32toh(number);
}

static uint64_t read_u64(const char *bytes)
{
    return (uint64_t)read_u32(bytes) << 32 | read_u32(bytes + 4);
}

/* Text has no time past 2038, and would read one as "at once". */
static int32_t read_exptime(const char *bytes)
{
    return (int32_t)MIN(read_u32(bytes), INT32_MAX);
}

/* `flags_end` is in parsed->flags. The traits stay those of the classic command. */
static void make_meta(struct parsed *parsed, enum verb verb, const char *flags_end)
{
    struct command *command = &parsed->command;
    command->verb = (uint8_t)verb;
    command->traits = (command->traits & (uint16_t)~TRAIT_RETRIEVAL) | TRAIT_META;
    command->flags = parsed->flags;
    command->flags_length = (uint16_t)(flags_end - parsed->flags);
}

static void compare(struct command *command, uint64_t cas)
{
    if (cas == 0)
        return;
    command->number = cas;
    command->traits &=
        (uint16_t) ~(TRAIT_REPEATABLE | TRAIT_OVERWRITES | TRAIT_DELETES | TRAIT_ONLY_CREATES);
    command->traits |= TRAIT_COMPARES;
}

/*
 * Any response may be the start of a CAS loop, so a get is versioned. It stays cacheable: an old
 * token fails its write, and that write drops the cached reply.
 */
static void make_retrieval(struct parsed *parsed, const char *extras)
{
    struct command *command = &parsed->command;
    bool touches = command->verb == VERB_GAT;
    command->verb = touches ? VERB_GATS : VERB_GETS;
    command->traits |= TRAIT_VERSIONED;
    command->exptime = touches ? read_exptime(extras) : 0;
    if (!command->base64)
        return;
    char *out = text_put(parsed->flags, " v f c");
    make_meta(parsed, VERB_MG,
              touches ? text_put_field(out, " T", (uint64_t)command->exptime) : out);
}

static void make_touch(struct parsed *parsed, const char *extras)
{
    make_meta(parsed, VERB_MG,
              text_put_field(parsed->flags, " f c T", (uint64_t)read_exptime(extras)));
}

static void make_store(struct parsed *parsed, const char *extras, uint64_t cas)
{
    static const char *const modes[VERB_COUNT] = {
        [VERB_ADD] = " ME", [VERB_REPLACE] = " MR", [VERB_APPEND] = " MA", [VERB_PREPEND] = " MP"};
    struct command *command = &parsed->command;
    enum verb asked = command->verb;
    bool joins = asked == VERB_APPEND || asked == VERB_PREPEND;
    if (!joins) {
        command->client_flags = read_u32(extras);
        command->exptime = read_exptime(extras + 4);
        command->verb = cas ? VERB_CAS : command->verb;
    }
    compare(command, cas);
    /* An `ms` that is too large removes the item in any mode, which only a `set` may do. */
    if (command->value_length >= MAY_BE_TOO_LARGE && asked != VERB_SET && !command->base64 &&
        !(joins && cas))
        return;

    char *out = text_put(parsed->flags, " c");
    if (modes[command->verb])
        out = text_put(out, modes[command->verb]);
    if (command->client_flags)
        out = text_put_field(out, " F", command->client_flags);
    if (command->exptime)
        out = text_put_field(out, " T", (uint64_t)command->exptime);
    make_meta(parsed, VERB_MS, out);
}

static void make_delete(struct parsed *parsed, uint64_t cas)
{
    compare(&parsed->command, cas);
    if (cas || parsed->command.base64)
        make_meta(parsed, VERB_MD, parsed->flags);
}

static void make_arithmetic(struct parsed *parsed, const char *extras, uint64_t cas)
{
    char *out = text_put(parsed->flags, parsed->command.verb == VERB_INCR ? " v c" : " v c MD");
    out = text_put_field(out, " D", read_u64(extras));
    if (read_u32(extras + 16) != NEVER_CREATE) {
        out = text_put_field(out, " J", read_u64(extras + 8));
        out = text_put_field(out, " N", (uint64_t)read_exptime(extras + 16));
    }
    compare(&parsed->command, cas);
    make_meta(parsed, VERB_MA, out);
}

static void make_keyed(struct packet *packet, const char *extras, uint64_t cas)
{
    struct parsed *parsed = &packet->parsed;
    struct command *command = &parsed->command;
    struct span key = packet->key;
    command->base64 = text_needs_base64(key.start, key.length);
    packet->folded = command->base64 && longkey_needs_folding(key.start, key.length);
    if (packet->folded) {
        longkey_fold(parsed->key, key.start, key.length);
        key = (struct span){parsed->key, FOLDED_KEY_LENGTH};
    }
    command->key = key.start;
    command->key_length = (uint8_t)key.length;
    command->traits |= TRAIT_BINARY;

    if (command->traits & TRAIT_RETRIEVAL)
        make_retrieval(parsed, extras);
    else if (command->traits & TRAIT_VALUE)
        make_store(parsed, extras, cas);
    else if (command->verb == VERB_DELETE)
        make_delete(parsed, cas);
    else if (command->verb == VERB_TOUCH)
        make_touch(parsed, extras);
    else
        make_arithmetic(parsed, extras, cas);
}

/* In host order. */
struct lengths {
    size_t extras, key, body;
};

static bool fits(const struct opcode_info *info, struct lengths lengths)
{
    return (lengths.extras == info->extras_length ||
            (lengths.extras == 0 && info->verb == VERB_FLUSH_ALL)) &&
           info->key != (lengths.key > 0 ? KEY_NEVER : KEY_ALWAYS) &&
           (info->has_value || lengths.body == lengths.extras + lengths.key);
}

static enum packet_result refuse(struct packet *packet, enum status status,
                                 enum packet_result result)
{
    packet->envelope.status = (uint8_t)status;
    return result;
}

enum packet_result packet_parse(struct packet *packet, struct span input)
{
    struct header header;
    if ((uint8_t)*input.start != MAGIC_REQUEST)
        return PACKET_FOREIGN;
    if (input.length < sizeof header)
        return PACKET_INCOMPLETE;
    memcpy(&header, input.start, sizeof header);
    const struct opcode_info *info = &opcodes[header.opcode];
    struct lengths lengths = {header.extras_length, be16toh(header.key_length),
                              be32toh(header.body_length)};
    packet->envelope = (struct envelope){.opaque = header.opaque, .opcode = header.opcode};
    packet->folded = false;

    /* The statuses are memcached's, odd as the first is. */
    if (lengths.extras + lengths.key > lengths.body)
        return refuse(packet, STATUS_UNKNOWN_COMMAND, PACKET_MALFORMED);
    if (lengths.body > PACKET_BODY_LIMIT || lengths.key > KEY_MAX ||
        (info->known && !fits(info, lengths)))
        return refuse(packet, STATUS_INVALID, PACKET_MALFORMED);
    packet->length = sizeof header + lengths.extras + lengths.key;
    if (input.length < packet->length)
        return PACKET_INCOMPLETE;

    const char *extras = input.start + sizeof header;
    packet->key = (struct span){extras + lengths.extras, lengths.key};
    packet->value_length = (uint32_t)(lengths.body - lengths.extras - lengths.key);
    if (!info->known || info->verb == VERB_COUNT)
        return refuse(packet, STATUS_UNKNOWN_COMMAND, PACKET_UNKNOWN);

    struct parsed *parsed = &packet->parsed;
    parsed->command = (struct command){.key = "",
                                       .flags = "",
                                       .value_length = packet->value_length,
                                       .traits = verbs[info->verb].traits,
                                       .verb = info->verb};
    parsed->arguments = packet->key;
    if (info->key == KEY_ALWAYS)
        make_keyed(packet, extras, be64toh(header.cas));
    else if (lengths.extras > 0)
        parsed->command.exptime = read_exptime(extras);
    return PACKET_COMMAND;
}
