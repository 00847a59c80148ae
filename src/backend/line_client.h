/*
 * A private connection to a server, which sends text and reads the reply line by line. It is for
 * work that must not share a link. Its failures do not count against the server, and it has no
 * timeout of its own.
 */
#pragma once

#include <event2/event.h>

#include "backend/dial.h"
#include "protocol/text.h"

struct line_handler {
    /* `line` lacks its line end. Either callback may close the client. */
    void (*on_line)(void *context, struct span line);
    void (*on_lost)(void *context);
};

struct line_client;

/* NULL if it fails at once. The callbacks run from `base`. It keeps no pointer to `server`. */
struct line_client *line_client_open(struct server *server, struct event_base *base,
                                     const struct line_handler *handler, void *context);

/* The same, and errno says why it has failed. */
struct line_client *line_client_open_at(const struct dial_target *target, struct event_base *base,
                                        const struct line_handler *handler, void *context);

/* For on_lost(): a sentence that lasts until the client is closed. */
const char *line_client_cause(const struct line_client *client);

/* The text goes out as soon as the connection takes it. */
void line_client_send(struct line_client *client, const char *text);

/* Unless `*slot` is NULL, closes it and sets it to NULL. No callback runs after that. */
void line_client_close(struct line_client **slot);
