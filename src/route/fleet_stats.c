#include "route/fleet_stats.h"

#include <assert.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"

/* A removed server is remembered, so that its counts are not added again if it comes back. */
enum { REMOVED_SERVERS_MAX = 1024 };

enum merge {
    MERGE_COUNTER, /* the sum of every increase */
    MERGE_SUM,
    MERGE_LEAST, /* so a feature is on only if every server has it */
};

enum notation { AS_NUMBER, AS_HUNDREDTHS, AS_YES_NO, AS_ON_OFF };

struct figure {
    const char *name;
    enum merge merge;
    enum notation notation;
};

/* Each list ends with a NULL name. */
static const struct figure general[FIGURES_MAX + 1] = {
    {"get_expired", MERGE_COUNTER, AS_NUMBER},
    {"get_flushed", MERGE_COUNTER, AS_NUMBER},
    {"delete_misses", MERGE_COUNTER, AS_NUMBER},
    {"delete_hits", MERGE_COUNTER, AS_NUMBER},
    {"incr_misses", MERGE_COUNTER, AS_NUMBER},
    {"incr_hits", MERGE_COUNTER, AS_NUMBER},
    {"decr_misses", MERGE_COUNTER, AS_NUMBER},
    {"decr_hits", MERGE_COUNTER, AS_NUMBER},
    {"store_too_large", MERGE_COUNTER, AS_NUMBER},
    {"store_no_memory", MERGE_COUNTER, AS_NUMBER},
    {"limit_maxbytes", MERGE_SUM, AS_NUMBER},
    {"malloc_fails", MERGE_COUNTER, AS_NUMBER},
    {"bytes", MERGE_SUM, AS_NUMBER},
    {"curr_items", MERGE_SUM, AS_NUMBER},
    {"total_items", MERGE_COUNTER, AS_NUMBER},
    {"expired_unfetched", MERGE_COUNTER, AS_NUMBER},
    {"evicted_unfetched", MERGE_COUNTER, AS_NUMBER},
    {"evicted_active", MERGE_COUNTER, AS_NUMBER},
    {"evictions", MERGE_COUNTER, AS_NUMBER},
    {"reclaimed", MERGE_COUNTER, AS_NUMBER},
    {"crawler_reclaimed", MERGE_COUNTER, AS_NUMBER},
    {"crawler_items_checked", MERGE_COUNTER, AS_NUMBER},
    {"lru_crawler_starts", MERGE_COUNTER, AS_NUMBER},
    {"moves_to_cold", MERGE_COUNTER, AS_NUMBER},
    {"moves_to_warm", MERGE_COUNTER, AS_NUMBER},
    {"moves_within_lru", MERGE_COUNTER, AS_NUMBER},
    {"direct_reclaims", MERGE_COUNTER, AS_NUMBER},
};

static const struct figure settings[FIGURES_MAX + 1] = {
    {"maxbytes", MERGE_SUM, AS_NUMBER},
    {"item_size_max", MERGE_LEAST, AS_NUMBER},
    {"evictions", MERGE_LEAST, AS_ON_OFF},
    {"cas_enabled", MERGE_LEAST, AS_YES_NO},
    {"flush_enabled", MERGE_LEAST, AS_YES_NO},
    {"growth_factor", MERGE_LEAST, AS_HUNDREDTHS},
    {"chunk_size", MERGE_LEAST, AS_NUMBER},
    {"slab_chunk_max", MERGE_LEAST, AS_NUMBER},
    /* memcached_exporter reads the rest when this one is yes. */
    {"lru_crawler", MERGE_LEAST, AS_YES_NO},
    {"lru_crawler_sleep", MERGE_LEAST, AS_NUMBER},
    {"lru_crawler_tocrawl", MERGE_LEAST, AS_NUMBER},
    {"lru_maintainer_thread", MERGE_LEAST, AS_YES_NO},
    {"hot_lru_pct", MERGE_LEAST, AS_NUMBER},
    {"warm_lru_pct", MERGE_LEAST, AS_NUMBER},
    {"hot_max_factor", MERGE_LEAST, AS_HUNDREDTHS},
    {"warm_max_factor", MERGE_LEAST, AS_HUNDREDTHS},
};

static const struct figure *const figures[] = {
    [TOPIC_GENERAL] = general, [TOPIC_SETTINGS] = settings};

/* One reply. */
struct reading {
    struct fleet_stats stats;
    uint64_t pid;
    uint64_t uptime;
    uint64_t time;
    uint64_t received_at;
};

/* What one memcached last said. It is one record under whatever address or pool. */
struct record {
    uint64_t machine; /* first, so that a record is its own search key */
    struct reading readings[ARRAY_LENGTH(figures)];
    uint64_t last_round; /* in which it was combined */
    TAILQ_ENTRY(record) entry;
};

/* What the clients of one key space are told. */
struct book {
    uint32_t space;
    void *record_tree;
    TAILQ_HEAD(, record) records; /* longest unused first */
    size_t record_count;
    uint64_t rounds;
    struct fleet_stats counted; /* only TOPIC_GENERAL has counters */
    SLIST_ENTRY(book) entry;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the books */
static SLIST_HEAD(, book) books;

static struct book *book_of(uint32_t space)
{
    for (struct book *book = SLIST_FIRST(&books); book; book = SLIST_NEXT(book, entry))
        if (book->space == space)
            return book;
    struct book *book = xcalloc(1, sizeof *book);
    book->space = space;
    TAILQ_INIT(&book->records);
    SLIST_INSERT_HEAD(&books, book, entry);
    return book;
}

/* For a name that is not a figure, the index of the list's end. */
static size_t figure_index(enum stats_topic topic, struct span name)
{
    size_t index = 0;
    while (figures[topic][index].name && !span_is(name, figures[topic][index].name))
        index++;
    return index;
}

/* memcached writes a factor with two decimals. */
static bool parse_hundredths(struct span text, uint64_t *value)
{
    size_t point = text.length - strlen(".00");
    uint64_t whole, hundredths;
    if (text.length <= strlen(".00") || text.start[point] != '.' ||
        !text_to_u64((struct span){text.start, point}, &whole) ||
        !text_to_u64(span_after(text, point + 1), &hundredths))
        return false;
    *value = 100 * whole + hundredths;
    return true;
}

static bool parse_value(enum notation notation, struct span text, uint64_t *value)
{
    if (notation == AS_NUMBER)
        return text_to_u64(text, value);
    if (notation == AS_HUNDREDTHS)
        return parse_hundredths(text, value);
    *value = span_is(text, "yes") || span_is(text, "on");
    return *value || span_is(text, "no") || span_is(text, "off");
}

static void parse_line(struct reading *reading, struct span line)
{
    span_next_word(&line); /* STAT */
    struct span name = span_next_word(&line);
    struct span text = span_next_word(&line);
    struct fleet_stats *stats = &reading->stats;
    size_t index = figure_index(stats->topic, name);
    const struct figure *figure = &figures[stats->topic][index];
    if (figure->name)
        stats->known[index] = parse_value(figure->notation, text, &stats->values[index]);
    else if (span_is(name, "pid"))
        text_to_u64(text, &reading->pid);
    else if (span_is(name, "uptime"))
        text_to_u64(text, &reading->uptime);
    else if (span_is(name, "time"))
        text_to_u64(text, &reading->time);
}

static struct reading parse_reply(enum stats_topic topic, struct span reply, unsigned own_items)
{
    struct reading reading = {.stats.topic = topic};
    for (struct span line; span_next_line(&reply, &line);)
        parse_line(&reading, line);
    size_t items = figure_index(topic, (struct span){"curr_items", strlen("curr_items")});
    if (figures[topic][items].name)
        reading.stats.values[items] -= MIN(own_items, reading.stats.values[items]);
    return reading;
}

static int compare_hashes(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static struct record *record_find(const struct book *book, uint64_t machine)
{
    struct record **found = tfind(&machine, &book->record_tree, compare_hashes);
    return found ? *found : NULL;
}

static struct record *record_add(struct book *book, uint64_t machine)
{
    struct record *record = xcalloc(1, sizeof *record);
    record->machine = machine;
    allocated(tsearch(record, &book->record_tree, compare_hashes));
    TAILQ_INSERT_TAIL(&book->records, record, entry);
    book->record_count++;
    return record;
}

static void records_trim(struct book *book, size_t kept)
{
    for (struct record *record = TAILQ_FIRST(&book->records), *next; book->record_count > kept;
         record = next) {
        next = TAILQ_NEXT(record, entry);
        tdelete(record, &book->record_tree, compare_hashes);
        TAILQ_REMOVE(&book->records, record, entry);
        book->record_count--;
        free(record);
    }
}

/* In a container the pid is always the same, so the time of the start must match too. */
static bool is_same_process(const struct reading *a, const struct reading *b)
{
    enum { ROUNDING = 1 };
    int64_t shift = (int64_t)((a->time - a->uptime) - (b->time - b->uptime));
    return a->pid == b->pid && shift >= -ROUNDING && shift <= ROUNDING;
}

/* Whether counter `index` has begun again from 0, by a restart or by `stats reset`. */
static bool was_reset(const struct reading *last, const struct reading *next, size_t index)
{
    return !is_same_process(last, next) || next->stats.values[index] < last->stats.values[index];
}

static void take_reading(struct book *book, struct reading *last, const struct reading *next,
                         uint64_t asked_at)
{
    enum stats_topic topic = next->stats.topic;
    struct fleet_stats totals = book->counted;
    for (size_t i = 0; figures[topic][i].name; i++) {
        if (figures[topic][i].merge != MERGE_COUNTER)
            continue;
        /*
         * The server tells worker A 5 and then worker B 6, but B gets here first. A's 5 is merely
         * older: taken for a reset, it would be counted again.
         */
        bool reset = was_reset(last, next, i);
        if (reset && asked_at < last->received_at)
            return;
        totals.values[i] += next->stats.values[i] - (reset ? 0 : last->stats.values[i]);
    }
    book->counted = totals;
    *last = *next;
    last->received_at = clock_refresh();
}

void fleet_stats_note(uint32_t space, const struct server *server, enum stats_topic topic,
                      struct span reply, unsigned own_items, uint64_t asked_at)
{
    struct reading reading = parse_reply(topic, reply, own_items);
    uint64_t machine = server->machine;
    pthread_mutex_lock(&mutex);
    struct book *book = book_of(space);
    struct record *record = record_find(book, machine);
    if (!record)
        record = record_add(book, machine);
    take_reading(book, &record->readings[topic], &reading, asked_at);
    pthread_mutex_unlock(&mutex);
}

static void lower(struct fleet_stats *stats, size_t index, uint64_t limit)
{
    if (!stats->known[index] || limit < stats->values[index])
        stats->values[index] = limit;
    stats->known[index] = true;
}

static void merge(struct fleet_stats *fleet, const struct fleet_stats *server)
{
    const struct figure *list = figures[fleet->topic];
    for (size_t i = 0; list[i].name; i++) {
        if (!server->known[i])
            continue;
        if (list[i].merge == MERGE_LEAST)
            lower(fleet, i, server->values[i]);
        else if (list[i].merge == MERGE_SUM)
            fleet->values[i] += server->values[i];
        fleet->known[i] = true;
    }
}

struct fleet_stats fleet_stats_combine(uint32_t space, struct server *const *servers, size_t count,
                                       enum stats_topic topic)
{
    pthread_mutex_lock(&mutex);
    struct book *book = book_of(space);
    struct fleet_stats fleet =
        topic == TOPIC_GENERAL ? book->counted : (struct fleet_stats){.topic = topic};
    fleet.space = space;
    book->rounds++;
    for (size_t i = 0; i < count; i++) {
        struct record *record = record_find(book, servers[i]->machine);
        if (!record || record->last_round == book->rounds) /* two names of one memcached */
            continue;
        record->last_round = book->rounds;
        TAILQ_REMOVE(&book->records, record, entry);
        TAILQ_INSERT_TAIL(&book->records, record, entry);
        merge(&fleet, &record->readings[topic].stats);
    }
    records_trim(book, count + REMOVED_SERVERS_MAX);
    pthread_mutex_unlock(&mutex);
    return fleet;
}

void fleet_stats_reset(uint32_t space)
{
    pthread_mutex_lock(&mutex);
    book_of(space)->counted = (struct fleet_stats){0};
    pthread_mutex_unlock(&mutex);
}

void fleet_stats_limit(struct fleet_stats *stats, const char *name, uint64_t limit)
{
    size_t index = figure_index(stats->topic, (struct span){name, strlen(name)});
    assert(figures[stats->topic][index].name);
    lower(stats, index, limit);
}

static void write_figure(FILE *out, const struct figure *figure, uint64_t value)
{
    fprintf(out, "STAT %s ", figure->name);
    switch (figure->notation) {
    case AS_NUMBER:
        fprintf(out, "%" PRIu64 "\r\n", value);
        break;
    case AS_HUNDREDTHS:
        fprintf(out, "%" PRIu64 ".%02" PRIu64 "\r\n", value / 100, value % 100);
        break;
    case AS_YES_NO:
        fputs(value ? "yes\r\n" : "no\r\n", out);
        break;
    case AS_ON_OFF:
        fputs(value ? "on\r\n" : "off\r\n", out);
        break;
    }
}

void fleet_stats_write(const struct fleet_stats *stats, FILE *out)
{
    const struct figure *list = figures[stats->topic];
    for (size_t i = 0; list[i].name; i++)
        if (stats->known[i] || stats->topic == TOPIC_GENERAL)
            write_figure(out, &list[i], stats->values[i]);
}

/* As a server's reply, so that a release may add and remove figures. */
static void pack_reading(struct encoder *out, const struct reading *reading)
{
    char *text;
    size_t length;
    FILE *reply = allocated(open_memstream(&text, &length));
    fprintf(reply, "STAT pid %" PRIu64 "\r\nSTAT uptime %" PRIu64 "\r\nSTAT time %" PRIu64 "\r\n",
            reading->pid, reading->uptime, reading->time);
    const struct figure *list = figures[TOPIC_GENERAL];
    for (size_t i = 0; list[i].name; i++)
        if (list[i].merge == MERGE_COUNTER && reading->stats.values[i] > 0)
            write_figure(reply, &list[i], reading->stats.values[i]);
    fclose(reply);
    encode_text(out, allocated(text));
    free(text);
}

void fleet_stats_pack(struct encoder *out)
{
    pthread_mutex_lock(&mutex);
    for (const struct book *book = SLIST_FIRST(&books); book; book = SLIST_NEXT(book, entry)) {
        encode_number(out, true);
        encode_number(out, book->space);
        pack_reading(out, &(struct reading){.stats = book->counted});
        encode_number(out, book->record_count);
        const struct record *record;
        TAILQ_FOREACH (record, &book->records, entry) {
            encode_number(out, record->machine);
            pack_reading(out, &record->readings[TOPIC_GENERAL]);
        }
    }
    encode_number(out, false);
    pthread_mutex_unlock(&mutex);
}

void fleet_stats_unpack(struct decoder *in)
{
    pthread_mutex_lock(&mutex);
    while (decode_number(in)) {
        struct book *book = book_of((uint32_t)decode_number(in));
        book->counted = parse_reply(TOPIC_GENERAL, decode_bytes(in), 0).stats;
        for (size_t left = decode_count(in); left > 0; left--) {
            struct record *record = record_add(book, decode_number(in));
            record->readings[TOPIC_GENERAL] = parse_reply(TOPIC_GENERAL, decode_bytes(in), 0);
        }
    }
    pthread_mutex_unlock(&mutex);
}
