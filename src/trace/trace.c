#include "trace/trace.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "trace/slowlog.h"
#include "trace/tap.h"

/* Asked first, since naming a client is dear. A worker that is stopping has no view. */
static bool is_debugging(void)
{
    return current_view && current_view->layout->config->log_level == LEVEL_DEBUG;
}

struct key_text {
    char text[4 * UINT8_MAX + 1];
};

/* A key may hold any byte: a NUL would cut it short, and a terminal obeys some above 0x7f too. */
static struct key_text escape_key(const struct command *command)
{
    struct key_text safe = {""};
    char *end = safe.text;
    for (size_t i = 0; i < command->key_length; i++) {
        unsigned char byte = (unsigned char)command->key[i];
        end += sprintf(end, byte > ' ' && byte < 0x7f && byte != '\\' ? "%c" : "\\x%02x", byte);
    }
    return safe;
}

/* The line itself is left out: after a bad `set`, it is that command's value. */
static void log_refusal(const struct ended_request *ended)
{
    const struct command *command = ended->command;
    int length = (int)strcspn(ended->reply, "\r");
    if (memmem(ended->reply, (size_t)length, "ERROR", strlen("ERROR")))
        log_debug("client %s is refused %s%s%s: %.*s", peer_name(ended->client).text,
                  ended->asked < VERB_COUNT ? verbs[ended->asked].name : "an unknown command",
                  command->key_length > 0 ? " " : "", escape_key(command).text, length,
                  ended->reply);
}

void trace_note_request(const struct ended_request *ended)
{
    taps_offer(ended);
    if (ended->request)
        slowlog_offer(ended);
    else if (is_debugging())
        log_refusal(ended);
}

void trace_note_arrival(const struct peer *client, uint64_t login)
{
    if (!is_debugging())
        return;
    const char *user = users_name(current_view->layout->config->users, login);
    log_debug("client %s connects%s%s", peer_name(client).text, user ? " as " : "",
              user ? user : "");
}

void trace_note_departure(const struct peer *client, const struct meter *meter, const char *cause)
{
    if (is_debugging())
        log_debug("client %s is closed after %" PRIu64 " requests, %" PRIu64
                  " bytes in and %" PRIu64 " out: %s",
                  peer_name(client).text, meter->requests, meter->bytes_in, meter->bytes_out,
                  cause);
}
