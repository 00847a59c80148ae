#include "client/login.h"

#include <sys/param.h>

#include "client/local.h"
#include "protocol/packet.h"
#include "protocol/response.h"

enum { TOKEN_LIMIT = 1024, GUESSES_MAX = 10 };

static bool try_login(struct login *login, const struct users *users, struct span user,
                      struct span password)
{
    login->number = users_log_in(users, user.start, user.length, password.start, password.length);
    login->guesses += login->number == 0;
    login->refused = login->guesses == GUESSES_MAX;
    return login->number != 0;
}

static bool is_set_line(struct span line, uint32_t *length)
{
    if (!span_is(span_next_word(&line), "set"))
        return false;
    for (int i = 0; i < 3; i++) /* the key, the flags and the lifetime */
        span_next_word(&line);
    return text_to_u32(span_next_word(&line), length);
}

static const char *answer_token(struct login *login, const struct users *users, struct span token)
{
    struct span user;
    if (memcmp(token.start + token.length, "\r\n", 2) != 0)
        return "CLIENT_ERROR bad command line termination\r\n";
    if (!span_cut(&token, ' ', &user))
        return "CLIENT_ERROR bad authentication token format\r\n";
    return try_login(login, users, user, token) ? "STORED\r\n"
                                                : "CLIENT_ERROR authentication failure\r\n";
}

static size_t take_line(struct login *login, const struct users *users, struct span input,
                        struct outbuf *out)
{
    struct span line;
    struct span window = {input.start, MIN(input.length, LINE_LIMIT)};
    if (!span_cut(&window, '\n', &line)) {
        login->refused = input.length >= LINE_LIMIT;
        return 0;
    }
    size_t taken = line.length + 1;
    uint32_t length;
    if (!is_set_line(span_without_cr(line), &length)) {
        outbuf_append_text(out, "CLIENT_ERROR unauthenticated\r\n");
        return taken;
    }
    if (length > TOKEN_LIMIT) {
        outbuf_append_text(out, "CLIENT_ERROR auth token too long\r\n");
        login->refused = true;
        return 0;
    }
    if (input.length < taken + length + 2)
        return 0;
    outbuf_append_text(out, answer_token(login, users, (struct span){input.start + taken, length}));
    return taken + length + 2;
}

/* RFC 4616: whom to act as, the user and the password, with a NUL between each two. */
static bool try_plain(struct login *login, const struct users *users, struct span message)
{
    struct span role;
    struct span user;
    return span_cut(&message, '\0', &role) && span_cut(&message, '\0', &user) &&
           try_login(login, users, user, message);
}

/* The reply as text, whose first word is left out of the response; or NULL for a failure. */
static const char *answer_packet(struct login *login, const struct users *users,
                                 const struct packet *packet, struct span value)
{
    switch (packet->envelope.opcode) {
    case OP_VERSION:
        return LOCAL_VERSION_REPLY;
    case OP_SASL_LIST_MECHS:
        return "OK PLAIN\r\n";
    case OP_SASL_AUTH:
        return span_is(packet->key, "PLAIN") && try_plain(login, users, value)
                   ? "OK Authenticated\r\n"
                   : NULL;
    default:
        return NULL;
    }
}

static size_t take_packet(struct login *login, const struct users *users, struct span input,
                          struct outbuf *out)
{
    struct packet packet;
    enum packet_result result = packet_parse(&packet, input);
    if (result == PACKET_INCOMPLETE || result == PACKET_FOREIGN) {
        login->refused = result == PACKET_FOREIGN;
        return 0;
    }
    uint8_t opcode = packet.envelope.opcode;
    bool is_allowed = opcode == OP_VERSION || opcode == OP_SASL_LIST_MECHS ||
                      opcode == OP_SASL_AUTH || opcode == OP_SASL_STEP;
    if (result == PACKET_MALFORMED || !is_allowed || packet.value_length > TOKEN_LIMIT) {
        response_write_error(out, &packet.envelope, STATUS_AUTH_ERROR);
        login->refused = true;
        return 0;
    }
    if (input.length < packet.length + packet.value_length)
        return 0;
    struct span value = {input.start + packet.length, packet.value_length};
    const char *reply = answer_packet(login, users, &packet, value);
    packet.envelope.status = STATUS_SUCCESS;
    if (reply)
        response_write_text(out, &packet.envelope, (struct span){reply, strlen(reply)});
    else
        response_write_error(out, &packet.envelope, STATUS_AUTH_ERROR);
    return packet.length + packet.value_length;
}

size_t login_feed(struct login *login, const struct users *users, struct span input,
                  struct outbuf *out)
{
    struct span rest = input;
    while (rest.length > 0 && !login->number && !login->refused) {
        if (!login->begun)
            login->is_binary = (uint8_t)*rest.start == MAGIC_REQUEST;
        login->begun = true;
        size_t taken = (login->is_binary ? take_packet : take_line)(login, users, rest, out);
        if (taken == 0)
            break;
        rest = span_after(rest, taken);
    }
    return input.length - rest.length;
}
