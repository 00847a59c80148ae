#include "job/unplaced.h"

#include <string.h>

#include "job/records.h"

struct missed unplaced_keys = {.mutex = PTHREAD_MUTEX_INITIALIZER, .is_unbounded = true};

struct name {
    char text[sizeof(uint32_t) + KEY_MAX];
    size_t length;
};

static struct name name_of(uint32_t space, const char *key, size_t length)
{
    struct name name = {.length = sizeof space + length};
    memcpy(mempcpy(name.text, &space, sizeof space), key, length);
    return name;
}

void unplaced_add(uint32_t space, const char *key, size_t length, uint32_t expires_by)
{
    struct name name = name_of(space, key, length);
    if (expires_by != RECORDS_NEVER)
        missed_add(&unplaced_keys, name.text, name.length,
                   (struct missed_record){.space = space, .expires_by = expires_by});
}

/*
 * The janitor begins a term before it looks at the records, so one of the two sees the other.
 * Before the first map, a reload may drop a server with its records, and writes may fail for ever.
 */
void unplaced_add_if_rerouted(const struct pool *pool, const struct command *command,
                              uint32_t expires_by)
{
    struct lease *lease = pool->lease;
    if (lease == &lease_for_ever || lease->is_refused)
        return;
    bool is_full = lease->term == 0 && missed_half_full();
    if (is_full)
        lease->has_unplaced_loss = true;
    if (pool->term != lease->term || (pool->term == 0 && !is_full))
        unplaced_add(command->space, command->key, command->key_length, expires_by);
}

bool unplaced_find(const struct command *command, struct missed_record *record)
{
    if (unplaced_keys.count == 0)
        return false;
    struct name name = name_of(command->space, command->key, command->key_length);
    return missed_find(&unplaced_keys, name.text, name.length, record);
}

void unplaced_remove(const struct command *command, uint32_t stamp)
{
    struct name name = name_of(command->space, command->key, command->key_length);
    missed_remove(&unplaced_keys, name.text, name.length, stamp);
}
