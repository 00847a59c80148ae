#include "route/mirror.h"

#include <sys/param.h>

#include "backend/link.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "job/records.h"
#include "placement/mirror.h"
#include "placement/mirror_counts.h"

enum {
    MIRROR_TASKS_MAX = 16384,
    COPIED_MAX = 8 << 10, /* a value up to this is in a connection's output as well */
    HASH_DIGITS = 10,     /* of six bits each */
};

/* One call on a mirror's behalf. */
struct mirror_task {
    struct call call;
    struct command command;
    struct item_fields fields;
    struct mirror_counts *counts;
    struct server *source; /* if it goes there */
    size_t bytes;
    struct span key; /* the client's */
    bool source_hit;
    bool compares;
    uint64_t source_latency; /* if it compares */
    char text[];             /* that key, and then its name at the mirror */
};

/* What the mirror tasks for one request have in common. */
struct order {
    const struct pool *mirror; /* of the current view */
    struct span key;
    struct command command; /* its key is filled in later */
    struct block *value;    /* or NULL */
    size_t size;            /* of that, or of the value that is expected back */
    void (*done)(struct call *call);
};

static struct mirror_lane *lane_of(struct mirror_counts *counts)
{
    return &counts->lanes[loop_index()];
}

/* NULL unless the pair is still in the current view, and may be sent work. */
static const struct pool *mirror_now(const struct mirror_counts *counts)
{
    const struct pool *pool =
        current_view ? layout_pool_in_space(current_view->layout, counts->mirror_space) : NULL;
    return pool && pool->mirroring.counts == counts && !pool->mirroring.is_in_use ? pool : NULL;
}

/* As long as the key where that can be, so that the item takes as much room. */
static size_t name_length(struct span key)
{
    return MAX(key.length, strlen(OWN_MIRROR_PREFIX) + HASH_DIGITS);
}

static void write_name(char *name, struct span key)
{
    const char *end = name + name_length(key);
    uint64_t hash = XXH3_64bits(key.start, key.length);
    for (char *digit = text_put(name, OWN_MIRROR_PREFIX); digit < end; hash /= 64)
        *digit++ = (char)('0' + hash % 64);
}

static size_t size_of_task(struct span key)
{
    return sizeof(struct mirror_task) + key.length + name_length(key);
}

static bool take_room(_Atomic size_t *used, size_t wanted, size_t most)
{
    if (atomic_fetch_add(used, wanted) + wanted <= most)
        return true;
    *used -= wanted;
    return false;
}

/* NULL if the queue is full. Reads get only half of it. */
static struct mirror_task *task_new(const struct order *order)
{
    const struct mirroring *mirroring = &order->mirror->mirroring;
    struct mirror_counts *counts = mirroring->counts;
    size_t part = order->command.traits & TRAIT_WRITES ? 1 : 2;
    size_t bytes = size_of_task(order->key) + order->size + MIN(order->size, COPIED_MAX);
    if (!take_room(&counts->queued, 1, MIRROR_TASKS_MAX / part))
        return NULL;
    if (!take_room(&counts->queued_bytes, bytes, mirroring->bytes_max / part)) {
        counts->queued--;
        return NULL;
    }
    struct mirror_task *task = freelist_take(size_of_task(order->key));
    *task = (struct mirror_task){.call = {.command = &task->command,
                                          .value = order->value ? block_retain(order->value) : NULL,
                                          .done = order->done},
                                 .command = order->command,
                                 .counts = counts,
                                 .bytes = bytes,
                                 .key = {task->text, order->key.length}};
    memcpy(task->text, order->key.start, order->key.length);
    task->command.key = task->text;
    return task;
}

static void task_free(struct mirror_task *task)
{
    task->counts->queued_bytes -= task->bytes;
    task->counts->queued--;
    block_release(&task->call.value);
    block_release(&task->call.reply);
    freelist_give(task, size_of_task(task->key));
}

static uint32_t max_ttl_of(const struct pool *mirror)
{
    uint64_t own = mirror->config->max_ttl;
    uint64_t sources = mirror->mirror_of->config->max_ttl;
    return (uint32_t)((own && sources ? MIN(own, sources) : own + sources) / SECOND);
}

/*
 * To each replica that is up, or only the first for a plain read. Returns the first's mirror task.
 */
static struct mirror_task *send_to_mirror(const struct order *order)
{
    const struct pool *mirror = order->mirror;
    const struct node *replicas[REPLICAS_MAX];
    uint32_t position = pool_position(mirror, order->key.start, order->key.length);
    size_t count = pool_replicas(mirror, position, replicas);
    struct mirror_task *first = NULL;
    for (size_t i = 0; i < count && (!first || order->command.traits & TRAIT_WRITES); i++) {
        struct mirror_task *task = replicas[i]->server->down ? NULL : task_new(order);
        if (!task)
            continue;
        write_name(task->text + order->key.length, order->key);
        task->command.key += order->key.length;
        task->command.key_length = (uint8_t)name_length(order->key);
        task->call.position = position;
        task->call.max_ttl = max_ttl_of(mirror);
        task->call.timeout = (uint32_t)mirror->config->timeout;
        task->call.deadline = clock_now() + mirror->config->deadline;
        link_send(replicas[i]->server, &task->call);
        first = first ? first : task;
    }
    return first;
}

static void on_copied(struct call *call)
{
    struct mirror_task *task = CONTAINER_OF(call, struct mirror_task, call);
    struct mirror_lane *lane = lane_of(task->counts);
    tally_add(call_succeeded(call) ? &lane->copies : &lane->errors, 1);
    task_free(task);
}

static bool read_size(const struct block *reply, uint64_t *size)
{
    struct span line = {reply->start, block_length(reply) - strlen("\r\n")};
    struct span token;
    return reply_find_flag(line, 's', &token) && text_to_u64(token, size);
}

static void store_zeros(const struct pool *mirror, const struct mirror_task *task, uint32_t size)
{
    struct order order = {.mirror = mirror,
                          .key = task->key,
                          .command = command_make(VERB_SET, "", 0, ""),
                          .value = block_new(size + strlen("\r\n")),
                          .size = size,
                          .done = on_copied};
    order.command.traits |= TRAIT_OWN;
    order.command.client_flags = task->fields.client_flags;
    order.command.exptime = MAX(task->fields.lifetime, 0);
    order.command.value_length = size;
    memset(order.value->end, 0, size);
    order.value->end = text_put(order.value->end + size, "\r\n");
    send_to_mirror(&order);
    block_release(&order.value);
}

static void on_given_back(struct call *call)
{
    task_free(CONTAINER_OF(call, struct mirror_task, call));
}

/* The right to refill a stale item was meant for a client. Marking it again gives that back. */
static void give_back_refill(struct mirror_task *task)
{
    block_release(&task->call.reply);
    task->command = command_make(VERB_MD, task->key.start, task->key.length, " I");
    task->command.traits |= TRAIT_OWN | TRAIT_COMPARES;
    task->command.number = task->fields.cas;
    task->call.done = on_given_back;
    link_send(task->source, &task->call);
}

static void on_measured(struct call *call)
{
    struct mirror_task *task = CONTAINER_OF(call, struct mirror_task, call);
    const struct pool *mirror = mirror_now(task->counts);
    uint64_t size;
    if (mirror && call_succeeded(call) && call->kind == REPLY_HD && !call->marked &&
        task->fields.lifetime != 0 && read_size(call->reply, &size) &&
        size < mirror->mirroring.bytes_max)
        store_zeros(mirror, task, (uint32_t)size);
    if (call_succeeded(call) && task->fields.won)
        give_back_refill(task);
    else
        task_free(task);
}

/* Gives the mirror an item like the source's. Returns whether that has begun. */
static bool copy(const struct pool *mirror, struct span key)
{
    const struct pool *source = mirror->mirror_of;
    const struct node *replicas[REPLICAS_MAX];
    uint32_t position = pool_position(source, key.start, key.length);
    size_t count = pool_replicas(source, position, replicas);
    size_t i = 0;
    while (i < count && !server_is_up(replicas[i]->server))
        i++;
    struct order order = {.mirror = mirror,
                          .key = key,
                          .command = command_make(VERB_MG, key.start, key.length, " s t f c u"),
                          .done = on_measured};
    order.command.traits |= TRAIT_OWN;
    struct mirror_task *task = i < count ? task_new(&order) : NULL;
    if (!task)
        return false;
    task->source = replicas[i]->server;
    task->call.fields = &task->fields;
    task->call.position = position;
    task->call.timeout = (uint32_t)source->config->timeout;
    link_send(task->source, &task->call);
    return true;
}

static bool has_found_item(const struct call *call)
{
    return !reply_is_miss(call->kind) && call->kind != REPLY_NOT_FOUND && call->kind != REPLY_NF;
}

static void compare(const struct mirror_task *task)
{
    struct mirror_lane *lane = lane_of(task->counts);
    tally_add(&lane->compared, 1);
    tally_add(&lane->hits[SIDE_SOURCE], task->source_hit);
    tally_add(&lane->hits[SIDE_MIRROR], has_found_item(&task->call));
    histogram_record(&lane->latency[SIDE_SOURCE], task->source_latency);
    histogram_record(&lane->latency[SIDE_MIRROR], clock_now() - task->call.queued_at);
}

/* An application would refill what the mirror lacks, so the proxy does. */
static void on_followed(struct call *call)
{
    struct mirror_task *task = CONTAINER_OF(call, struct mirror_task, call);
    bool has_answer = call_succeeded(call);
    tally_add(&lane_of(task->counts)->errors, !has_answer);
    if (has_answer && task->compares)
        compare(task);
    const struct pool *mirror =
        has_answer && task->source_hit && !has_found_item(call) ? mirror_now(task->counts) : NULL;
    if (mirror)
        copy(mirror, task->key);
    task_free(task);
}

static bool has_whole_value(const struct command *command)
{
    struct span mode;
    if (command->verb == VERB_MS && command_find_flag(command, 'M', &mode))
        return mode.length > 0 && !strchr("AaPp", mode.start[0]);
    return command->traits & TRAIT_VALUE && command->verb != VERB_APPEND &&
           command->verb != VERB_PREPEND;
}

static struct command set_like(const struct command *asked)
{
    struct command command = command_make(VERB_SET, "", 0, "");
    command.client_flags = asked->client_flags;
    command.exptime = asked->exptime;
    command.value_length = asked->value_length;
    struct span token;
    if (command_find_flag(asked, 'T', &token))
        text_to_i32(token, &command.exptime);
    return command;
}

/* Returns whether the mirror has been sent something. */
static bool pass_on(const struct pool *mirror, const struct request *request)
{
    const struct command *asked = &request->command;
    bool reads = asked->traits & TRAIT_READS;
    struct order order = {.mirror = mirror,
                          .key = command_key(asked),
                          .value = request->call.value,
                          .size = block_footprint(request->call.value) +
                                  block_footprint(request->call.reply),
                          .done = on_followed};
    int32_t exptime;
    if (records_is_touch(asked, &exptime)) {
        order.command = command_make(reads ? VERB_GAT : VERB_TOUCH, "", 0, "");
        order.command.exptime = exptime;
    } else if (reads) {
        order.command = command_make(VERB_GET, "", 0, "");
    } else if (asked->verb == VERB_DELETE || asked->verb == VERB_MD) {
        order.command = command_make(VERB_DELETE, "", 0, "");
    } else if (has_whole_value(asked)) {
        order.command = set_like(asked);
    } else {
        return copy(mirror, order.key);
    }
    struct mirror_task *task = send_to_mirror(&order);
    if (task && (reads || order.command.verb == VERB_TOUCH)) {
        task->source_hit = has_found_item(&request->call) && !request->call.marked;
        task->compares = reads;
        task->source_latency = clock_now() - request->call.queued_at;
    }
    return task != NULL;
}

/* The source alone decides whether a condition holds. */
static bool has_lost(const struct request *request)
{
    enum reply_kind kind = request->call.kind;
    return kind == REPLY_NOT_STORED || kind == REPLY_NS || kind == REPLY_EXISTS ||
           kind == REPLY_EX || (request->call.value && !has_found_item(&request->call));
}

void mirror_follow(const struct request *request)
{
    const struct command *asked = &request->command;
    const struct mirroring *mirroring = &request->pool->mirror->mirroring;
    if (!mirror_share_has(mirroring->share, asked->key, asked->key_length) || request->repeated ||
        asked->verb == VERB_ME || !call_succeeded(&request->call) || request->reply_override ||
        has_lost(request))
        return;
    const struct pool *mirror = mirror_now(mirroring->counts);
    struct mirror_lane *lane = lane_of(mirroring->counts);
    enum mirror_kind kind = asked->traits & TRAIT_WRITES ? MIRROR_WRITE : MIRROR_READ;
    tally_add(mirror && pass_on(mirror, request) ? &lane->sent[kind] : &lane->dropped[kind], 1);
}
