#include "requests.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "globals.h"
#include "random.h"
#include "setup.h"
#include "trace.h"
#include "values.h"

enum need { ANY, TEXT, COUNTER_UP, COUNTER_DOWN };

/* $k is the key, $t a lifetime, $f flags, $n the length of the data, $c a token and $d a delta. */
static const struct shape {
    enum action action;
    unsigned weight;
    const char *pattern;
    enum need need;
} shapes[] = {
    {ACTION_READ, 12, "get $k", ANY},
    {ACTION_READ, 5, "gets $k", ANY},
    {ACTION_READ, 4, "mg $k v f", ANY},
    {ACTION_READ, 2, "mg $k v c t k", ANY},
    {ACTION_READ, 1, "mg $k s O7", ANY},
    {ACTION_READ, 1, "me $k", ANY},
    {ACTION_SET, 8, "set $k $f $t $n", ANY},
    {ACTION_SET, 1, "set $k $f $t $n noreply", ANY},
    {ACTION_SET, 3, "ms $k $n F$f T$t", ANY},
    {ACTION_ADD, 4, "add $k $f $t $n", ANY},
    {ACTION_ADD, 2, "ms $k $n ME F$f T$t", ANY},
    {ACTION_REPLACE, 1, "replace $k $f $t $n", ANY},
    {ACTION_REPLACE, 1, "ms $k $n MR F$f T$t c", ANY},
    {ACTION_REPLACE, 3, "cas $k $f $t $n $c", ANY},
    {ACTION_REPLACE, 2, "ms $k $n C$c F$f T$t", ANY},
    {ACTION_EDIT, 2, "append $k 0 0 $n", TEXT},
    {ACTION_EDIT, 1, "prepend $k 0 0 $n", TEXT},
    {ACTION_EDIT, 1, "ms $k $n MA", TEXT},
    {ACTION_EDIT, 1, "ms $k $n MP", TEXT},
    {ACTION_EDIT, 1, "ms $k $n MA C$c", TEXT},
    {ACTION_EDIT, 4, "incr $k $d", COUNTER_UP},
    {ACTION_EDIT, 4, "decr $k $d", COUNTER_DOWN},
    {ACTION_EDIT, 2, "ma $k D$d v", COUNTER_UP},
    {ACTION_EDIT, 2, "ma $k MD D$d", COUNTER_DOWN},
    {ACTION_TOUCH, 2, "touch $k $t", ANY},
    {ACTION_TOUCH, 1, "gat $t $k", ANY},
    {ACTION_TOUCH, 1, "gats $t $k", ANY},
    {ACTION_TOUCH, 1, "mg $k v T$t", ANY},
    {ACTION_DELETE, 3, "delete $k", ANY},
    {ACTION_DELETE, 1, "delete $k noreply", ANY},
    {ACTION_DELETE, 1, "md $k", ANY},
    {ACTION_DELETE, 1, "md $k C$c", ANY},
    {ACTION_FLUSH, 1, "flush_all", ANY},
    {ACTION_OTHER, 1, "stats", ANY},
};

static WORLD struct {
    unsigned weights[ARRAY_LENGTH(shapes)];
    unsigned total_weight;
    unsigned mortality; /* one lifetime in this many is short */
    bool has_delayed_flush;
} mix;

void requests_start(void)
{
    unsigned factors[ACTION_COUNT];
    for (size_t i = 0; i < ACTION_COUNT; i++)
        factors[i] = (unsigned)ONE_OF(0, 2, 4, 12);
    factors[ACTION_READ] = (unsigned)ONE_OF(4, 12);
    factors[ACTION_SET] = (unsigned)ONE_OF(1, 4);
    factors[ACTION_FLUSH] = (unsigned)ONE_OF(0, 0, 1, 4);
    if (!setup_has(HAZARD_FLUSHES) || setup_has(HAZARD_RACES))
        factors[ACTION_FLUSH] = 0;
    factors[ACTION_OTHER] = setup.has_stats ? 4 : 0;
    for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++)
        mix.total_weight += mix.weights[i] = shapes[i].weight * factors[shapes[i].action];
    mix.mortality = (unsigned)ONE_OF(1, 3, 1000);
}

static bool suits(const struct shape *shape, const struct key *key)
{
    enum need kind = !key->is_counter               ? TEXT
                     : value_next_edit_is_down(key) ? COUNTER_DOWN
                                                    : COUNTER_UP;
    return (shape->need == ANY || (shape->need == kind && key->edit_count < EDITS_MAX)) &&
           (key->last_token || !strstr(shape->pattern, "$c"));
}

static const struct shape *pick_shape(const struct key *key)
{
    for (;;) {
        size_t i = 0;
        for (unsigned left = random_below(mix.total_weight); left >= mix.weights[i]; i++)
            left -= mix.weights[i];
        if (suits(&shapes[i], key))
            return &shapes[i];
    }
}

/* Returns it as the command spells it. */
static int64_t pick_lifetime(struct operation *operation)
{
    int64_t seconds = (int64_t)(one_in(mix.mortality) ? random_between(1, 5) : ONE_OF(0, 0, 600));
    int64_t exptime = seconds;
    operation->lifetime = seconds ? seconds * (int64_t)SECOND : (int64_t)NEVER;
    if (seconds && one_in(10)) {
        exptime += unix_time_at(now());
        operation->lifetime += (int64_t)SECOND; /* by which a server's clock may lag */
    } else if (seconds && one_in(20)) {
        exptime = -1;
        operation->lifetime = 0;
    }
    if (setup.max_ttl && operation->lifetime > (int64_t)setup.max_ttl)
        operation->lifetime = (int64_t)setup.max_ttl + (exptime > seconds ? (int64_t)SECOND : 0);
    return exptime;
}

static void fill_in(struct bytes *line, char field, struct operation *operation, struct bytes *data)
{
    if (field == 'k') {
        bytes_append(line, operation->key->name, strlen(operation->key->name));
    } else if (field == 't') {
        bytes_print(line, "%" PRId64, pick_lifetime(operation));
    } else if (field == 'f') {
        bytes_print(line, "%u", operation->id);
    } else if (field == 'n') {
        *data = value_for(operation);
        bytes_print(line, "%zu", data->length);
    } else if (field == 'c') {
        operation->token_source = operation->key->last_token;
        bytes_print(line, "%" PRIu64, operation->token_source->token);
    } else {
        bytes_print(line, "%" PRIu64, operation->edit);
    }
}

static void add_line(struct bytes *out, struct bytes line)
{
    bytes_append(out, line.start, line.length);
    bytes_append(out, "\r\n", 2);
}

/* The keys of a multiget share their line. */
static void send_line(struct bytes *out, const struct operation *first, struct bytes line)
{
    for (size_t id = first->id; id < history.operation_count; id++)
        history.operations[id]->line = line.start;
    trace_traffic("client %u: #%u %s", first->connection, first->id, line.start);
    add_line(out, line);
}

static void add_more_keys(struct bytes *line, const struct operation *first)
{
    for (unsigned i = 0; i < setup.key_count; i++) {
        if (&history.keys[i] != first->key && one_in(3)) {
            history_add_operation(first->connection, &history.keys[i], ACTION_READ);
            bytes_print(line, " %s", history.keys[i].name);
        }
    }
}

/* Only one in a run, because each delayed flush cancels the last. */
static void add_delay(struct bytes *line, struct operation *flush)
{
    uint64_t seconds = random_between(1, 4);
    flush->lifetime = (int64_t)(seconds * SECOND);
    mix.has_delayed_flush = true;
    bytes_print(line, " %" PRIu64, seconds);
}

static void request(struct bytes *out, unsigned connection, struct key *key,
                    const struct shape *shape)
{
    struct operation *operation =
        history_add_operation(connection, strstr(shape->pattern, "$k") ? key : NULL, shape->action);
    if (shape->action == ACTION_EDIT) {
        operation->edit = UINT64_C(1) << key->edit_count;
        key->edits[key->edit_count++] = operation;
    }
    struct bytes line = {0};
    struct bytes data = {0};
    for (const char *next = shape->pattern; *next; next++) {
        if (*next == '$')
            fill_in(&line, *++next, operation, &data);
        else
            bytes_append(&line, next, 1);
    }
    if (shape->pattern[0] == 'g' && shape->action == ACTION_READ && one_in(5))
        add_more_keys(&line, operation);
    if (shape->action == ACTION_FLUSH && !mix.has_delayed_flush && one_in(2))
        add_delay(&line, operation);
    send_line(out, operation, line);
    if (data.start)
        add_line(out, data);
}

void request_anything(struct bytes *out, unsigned connection, struct key *key)
{
    const struct shape *shape = pick_shape(key);
    request(out, connection, key, shape);
    /* The next reply is the only sign that a silent write is over. */
    if (strstr(shape->pattern, "noreply"))
        request(out, connection, key, &(struct shape){ACTION_OTHER, .pattern = "mn"});
}

void request_read(struct bytes *out, unsigned connection, struct key *key)
{
    request(out, connection, key, &shapes[0]);
}

static void request_lasting(struct bytes *out, unsigned connection, struct key *key,
                            enum action action, const char *pattern)
{
    unsigned mortality = mix.mortality;
    mix.mortality = UINT_MAX;
    request(out, connection, key, &(struct shape){action, .pattern = pattern});
    mix.mortality = mortality;
}

void request_store(struct bytes *out, unsigned connection, struct key *key)
{
    request_lasting(out, connection, key, ACTION_SET, "set $k $f $t $n");
}

void request_edit(struct bytes *out, unsigned connection, struct key *key)
{
    const struct shape *shape = shapes;
    while (shape->action != ACTION_EDIT || !suits(shape, key))
        shape++;
    request(out, connection, key, shape);
}

void request_delete(struct bytes *out, unsigned connection, struct key *key)
{
    request_lasting(out, connection, key, ACTION_DELETE, "delete $k");
}

void request_replacement(struct bytes *out, unsigned connection, struct key *key)
{
    if (one_in(3))
        request_delete(out, connection, key);
    else
        request_store(out, connection, key);
}

void request_write(struct bytes *out, unsigned connection, struct key *key)
{
    if (one_in(2))
        request_store(out, connection, key);
    else if (one_in(3))
        request_delete(out, connection, key);
    else if (one_in(2))
        request_lasting(out, connection, key, ACTION_ADD, "add $k $f $t $n");
    else
        request_anything(out, connection, key);
}

void request_flush(struct bytes *out, unsigned connection)
{
    request(out, connection, NULL, &(struct shape){ACTION_FLUSH, .pattern = "flush_all"});
}

void request_many_reads(struct bytes *out, unsigned connection, struct key *key)
{
    enum { READS = 250 };
    struct bytes line = {0};
    bytes_print(&line, "get");
    for (size_t i = 0; i < READS; i++) {
        bytes_append(&line, " ", 1);
        bytes_append(&line, key->name, strlen(key->name));
    }
    struct operation *operation = history_add_operation(connection, NULL, ACTION_OTHER);
    operation->requests = READS - 1;
    send_line(out, operation, line);
}
