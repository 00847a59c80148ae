/*
 * Reads, fills and empties one of the lists of relay.h.
 *
 * A line is the writer's id and the key in base64. While a claim keeps a loss out of the map, that
 * is passed on too, with `*` for the key, or `*flush`.
 */
#pragma once

#include "map/tracker.h"

struct list_reader {
    struct tracker *tracker; /* NULL once the index has dropped it */
    uint32_t id;
    struct address server; /* that has missed the writes */
    struct address holder;
    unsigned calls;
    uint64_t read_at;
    bool is_read;

    bool has_item;
    bool is_refused;    /* the holder would not store any more */
    bool may_be_undone; /* an abandoned write may run after the deletions for this generation */
    uint32_t generation;
    uint64_t token;
    size_t size;
    uint32_t imported_stamp; /* of the last record that came from it */
    uint32_t sent_stamp;     /* of the last one that this proxy has appended */
    uint32_t listed_stamp;   /* of the last one that it has seen there */
    unsigned listed_losses;  /* the ledger's count when the list last covered all, or 0 */
    uint64_t used_at;
    uint64_t filled_at; /* when it was last seen to be empty no more */
    LIST_ENTRY(list_reader) entry;
};

/* Declares `reader`. */
#define FOR_EACH_READER(tracker)                                               \
    for (struct list_reader *reader = LIST_FIRST(&(tracker)->readers); reader; \
         reader = LIST_NEXT(reader, entry))

/* Adds a reader to the tracker, for the list of `site` that `holder` has. */
void list_reader_start(uint32_t id, const struct site *site, const struct site *holder);
void list_reader_drop(struct list_reader *reader);

/* Call often. Sends the list's next read or write, if one is due. */
void list_reader_advance(struct list_reader *reader);

/* Whether this proxy appends that server's records to it. */
bool list_reader_takes_records(const struct list_reader *reader, const struct site *site);
bool list_reader_is_full(const struct list_reader *reader);

/* Takes NULL too. */
bool site_can_hold_lists(const struct site *holder);

/* Whether the server may have records after that stamp which have to go on a list. */
bool site_has_unsent(const struct site *site, uint32_t after);

/* Whether a claim keeps the server's loss out of the map. */
bool site_has_held_loss(const struct site *site);

/* The stamp of the server's last record that has been seen on a list. */
uint32_t site_listed_stamp(const struct site *site);
