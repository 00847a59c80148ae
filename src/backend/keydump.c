#include "backend/keydump.h"

#include <event2/http.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/socket.h"
#include "protocol/text.h"

enum { READ_SIZE = 32 << 10, DUMP_LINE_LIMIT = 4096 };
#define SILENCE_LIMIT (10 * SECOND)

struct keydump {
    int socket;
    struct outbuf out;
    struct block *input;
    bool dumping; /* the reply to `stats` has ended */
    uint64_t expected;
    uint64_t heard_at;
};

struct keydump *keydump_open(struct server *server)
{
    struct keydump *dump = xcalloc(1, sizeof *dump);
    struct endpoint endpoint;
    dump->socket = server_get_endpoint(server, &endpoint) ? socket_connect(&endpoint) : -1;
    dump->input = block_new(READ_SIZE);
    dump->heard_at = clock_now();
    outbuf_append_text(&dump->out, "stats\r\n");
    return dump;
}

void keydump_close(struct keydump *dump)
{
    if (dump->socket >= 0)
        close(dump->socket);
    outbuf_clear(&dump->out);
    block_release(&dump->input);
    free(dump);
}

uint64_t keydump_expected(const struct keydump *dump)
{
    return dump->expected;
}

/* Returns KEYDUMP_KEY for a line, which is then NUL-terminated and without its LF. */
static enum keydump_status next_line(struct keydump *dump, char **line)
{
    char *newline;
    while (!(newline = memchr(dump->input->start, '\n', block_length(dump->input)))) {
        if (dump->socket < 0 || block_length(dump->input) > DUMP_LINE_LIMIT ||
            !socket_flush(dump->socket, &dump->out))
            return KEYDUMP_FAILED;
        block_reserve(&dump->input, READ_SIZE);
        ssize_t result = socket_read(dump->socket, dump->input->end, READ_SIZE);
        if (result == SOCKET_WOULD_BLOCK && clock_now() < dump->heard_at + SILENCE_LIMIT)
            return KEYDUMP_WAITING;
        if (result <= 0)
            return KEYDUMP_FAILED;
        dump->input->end += result;
    }
    dump->heard_at = clock_now();
    *line = dump->input->start;
    *newline = '\0';
    dump->input->start = newline + 1;
    return KEYDUMP_KEY;
}

static void take_statistic(struct keydump *dump, struct span line)
{
    static const char item_count[] = "STAT curr_items ";
    if (span_starts_with(line, item_count))
        text_to_u64(span_after(line, strlen(item_count)), &dump->expected);
    if (span_is(line, "END\r")) {
        /* Unlike `all`, `hash` also finds items that change lists meanwhile. */
        outbuf_append_text(&dump->out, "lru_crawler metadump hash\r\n");
        dump->dumping = true;
    }
}

static enum keydump_status decode_key(char *encoded, char key[KEY_MAX], size_t *length)
{
    encoded[strcspn(encoded, " ")] = '\0';
    char *decoded = allocated(evhttp_uridecode(encoded, 0, length));
    bool valid = *length > 0 && *length <= KEY_MAX;
    if (valid)
        memcpy(key, decoded, *length);
    free(decoded);
    return valid ? KEYDUMP_KEY : KEYDUMP_FAILED;
}

enum keydump_status keydump_next(struct keydump *dump, char key[KEY_MAX], size_t *length)
{
    for (;;) {
        char *text;
        enum keydump_status status = next_line(dump, &text);
        if (status != KEYDUMP_KEY)
            return status;
        struct span line = {text, strlen(text)};
        if (!dump->dumping)
            take_statistic(dump, line);
        else if (span_starts_with(line, "key="))
            return decode_key(text + strlen("key="), key, length);
        else if (span_is(line, "END\r") || span_starts_with(line, "NOTSTARTED"))
            return KEYDUMP_END;
        else if (span_starts_with(line, "BUSY") || span_starts_with(line, "ERROR locked"))
            return KEYDUMP_BUSY;
        else
            return KEYDUMP_REFUSED;
    }
}
