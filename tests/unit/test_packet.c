#include "backend/matcher.h"
#include "base/freelist.h"
#include "protocol/packet.h"
#include "protocol/response.h"
#include "wire.h"

#define BYTES(text)            \
    {                          \
        text, sizeof(text) - 1 \
    }
#define STORING BYTES("\0\0\0\7\0\0\0\x09")
/* By 2, or from 40 for 9 seconds. */
#define COUNTING BYTES("\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\x28\0\0\0\x09")

struct asked {
    enum opcode opcode;
    const char *key;
    struct span extras;
    uint64_t cas;
};

/* Good until the next call. It has no value. */
static const struct packet *packet_of(struct asked asked)
{
    static char bytes[sizeof(struct header) + UINT8_MAX + KEY_MAX];
    static struct packet packet;
    size_t key_length = strlen(asked.key);
    struct header header = {.magic = MAGIC_REQUEST,
                            .opcode = (uint8_t)asked.opcode,
                            .key_length = htobe16((uint16_t)key_length),
                            .extras_length = (uint8_t)asked.extras.length,
                            .body_length = htobe32((uint32_t)(asked.extras.length + key_length)),
                            .cas = htobe64(asked.cas)};
    char *end = mempcpy(bytes, &header, sizeof header);
    end = text_put(mempcpy(end, asked.extras.start, asked.extras.length), asked.key);
    for (size_t cut = 1; cut < (size_t)(end - bytes); cut++)
        ck_assert_int_eq(packet_parse(&packet, (struct span){bytes, cut}), PACKET_INCOMPLETE);
    ck_assert_int_eq(packet_parse(&packet, (struct span){bytes, (size_t)(end - bytes)}),
                     PACKET_COMMAND);
    return &packet;
}

static const struct {
    struct asked asked;
    const char *usual;
    const char *classic; /* or NULL */
} forms[] = {
    {{OP_GETKQ, "k", BYTES(""), 5}, "gets k\r\n", NULL},
    {{OP_GET, "a b", BYTES(""), 0}, "mg YSBi b v f c\r\n", NULL},
    {{OP_GAT, "k", BYTES("\xff\xff\xff\xff"), 0}, "gats 2147483647 k\r\n", NULL},
    {{OP_TOUCH, "k", BYTES("\0\0\0\x09"), 0}, "mg k f c T9\r\n", "touch k 9\r\n"},
    {{OP_SETQ, "k", STORING, 0}, "ms k 0 c F7 T9\r\n", "set k 7 9 0\r\n"},
    {{OP_ADD, "k", STORING, 0}, "ms k 0 c ME F7 T9\r\n", "add k 7 9 0\r\n"},
    {{OP_ADD, "k", STORING, 105}, "ms k 0 c F7 T9 C5\r\n", "cas k 7 9 0 5\r\n"},
    {{OP_PREPEND, "k", BYTES(""), 0}, "ms k 0 c MP\r\n", "prepend k 0 0 0\r\n"},
    {{OP_APPEND, "k", BYTES(""), 105}, "ms k 0 c MA C5\r\n", NULL},
    {{OP_DELETE, "k", BYTES(""), 0}, "delete k\r\n", NULL},
    {{OP_DELETE, "k", BYTES(""), 105}, "md k C5\r\n", "cas k 0 -1 0 5\r\n\r\n"},
    {{OP_DECREMENT, "k", COUNTING, 0},
     "ma k v c MD D2 J40 N9\r\n",
     "decr k 2\r\nadd k 0 9 2\r\n40\r\n"},
};

START_TEST(a_packet_becomes_a_command)
{
    const struct command *command = &packet_of(forms[_i].asked)->parsed.command;
    char line[COMMAND_LINE_MAX];
    *command_write(line, command, 100) = '\0';
    ck_assert_str_eq(line, forms[_i].usual);
    bool has_classic_form = command->traits & TRAIT_META && classic_has_form(command);
    ck_assert_int_eq(has_classic_form, forms[_i].classic != NULL);
    if (has_classic_form) {
        *classic_write(line, command, 100) = '\0';
        ck_assert_str_eq(line, forms[_i].classic);
    }
}

/* What an old server says to `incr` and the `add` behind it, with other clients in between. */
static const struct {
    const char *replies;
    enum reply_kind kind;
    const char *digits; /* or NULL */
} counters[] = {
    {"7\r\nNOT_STORED\r\n", REPLY_NUMBER, "7"},
    {"7\r\nSTORED\r\n", REPLY_NUMBER, "40"},
    {"7\r\nSERVER_ERROR out of memory storing object\r\n", REPLY_NUMBER, "7"},
    {"NOT_FOUND\r\nSTORED\r\n", REPLY_NUMBER, "40"},
    {"NOT_FOUND\r\nNOT_STORED\r\n", REPLY_NOT_STORED, ""},
    {"NOT_FOUND\r\nSERVER_ERROR out of memory storing object\r\n", REPLY_SERVER_ERROR, NULL},
    {"CLIENT_ERROR cannot increment\r\nNOT_STORED\r\n", REPLY_CLIENT_ERROR, NULL},
};

static struct call *await_counter(struct matcher *matcher)
{
    static struct call call;
    const struct packet *packet = packet_of((struct asked){OP_INCREMENT, "k", COUNTING, 0});
    call = (struct call){.command = &packet->parsed.command};
    ck_assert(call_make_classic(&call));
    call_queue_push(&matcher->awaited, &call);
    return &call;
}

START_TEST(a_classic_counter_takes_both_replies)
{
    struct matcher matcher = {0};
    struct call *call = await_counter(&matcher);
    for (const char *byte = counters[_i].replies; *byte; byte++) {
        ck_assert_ptr_null(matcher.answered.head);
        ck_assert(matcher_feed(&matcher, 0, (struct span){byte, 1}));
    }
    ck_assert_ptr_eq(matcher.answered.head, call);
    ck_assert_int_eq(call->kind, counters[_i].kind);
    if (counters[_i].digits) {
        struct span reply = {call->reply->start, block_length(call->reply)};
        ck_assert(span_is(reply_unpack(reply).value, counters[_i].digits));
    }
    block_release(&call->reply);
}

static const char *const out_of_step[] = {"STORED\r\n", "VA 1\r\n", "7\r\n8\r\n", "7\r\nEND\r\n"};

START_TEST(a_classic_counter_refuses_other_replies)
{
    struct matcher matcher = {0};
    await_counter(&matcher);
    ck_assert(!matcher_feed(&matcher, 0, span_of(out_of_step[_i])));
    matcher_reset(&matcher);
}

static const struct {
    const char *line;
    enum status status;
    const char *body;
} failures[] = {
    {"SERVER_ERROR out of memory storing object\r\n", STATUS_OUT_OF_MEMORY,
     "out of memory storing object"},
    {"SERVER_ERROR no pool takes this key\r\n", STATUS_INTERNAL_ERROR, "no pool takes this key"},
    {"SERVER_ERROR bad reply from server\r\n", STATUS_TEMPORARY_FAILURE, "bad reply from server"},
    {"SERVER_ERROR another proxy is creating this item\r\n", STATUS_EXISTS, "Data exists for key."},
    {"NOT_STORED\r\n", STATUS_EXISTS, "Data exists for key."},
};

START_TEST(a_quiet_request_hears_of_its_failure)
{
    struct outbuf out = {0};
    struct header header;
    response_write_text(&out, &(struct envelope){.opcode = OP_ADDQ}, span_of(failures[_i].line));
    memcpy(&header, out.head->start, sizeof header);
    ck_assert_int_eq(be16toh(header.status), failures[_i].status);
    struct span body = span_after((struct span){out.head->start, out.length}, sizeof header);
    ck_assert(span_is(body, failures[_i].body));
    outbuf_clear(&out);
}

static void clean_up(void)
{
    ck_assert_uint_eq(freelist_in_use(), 0);
    freelist_empty();
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, clean_up);
    ADD_TABLE_TEST(tests, a_packet_becomes_a_command, forms);
    ADD_TABLE_TEST(tests, a_classic_counter_takes_both_replies, counters);
    ADD_TABLE_TEST(tests, a_classic_counter_refuses_other_replies, out_of_step);
    ADD_TABLE_TEST(tests, a_quiet_request_hears_of_its_failure, failures);
}
