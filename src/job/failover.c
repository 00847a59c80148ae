#include "job/failover.h"

#include <sodium.h>

#include "backend/own.h"

enum { DIGEST_SIZE = crypto_generichash_BYTES_MIN };

_Static_assert(sizeof OWN_STAND_IN_PREFIX + 2 * (size_t)DIGEST_SIZE <= JOB_RENAMED_SIZE, "it fits");

const struct member *failover_stand_in(const struct job *job, const struct member *owner)
{
    /* While proxies go by two placements, they would not agree on the stand-in. */
    if (!job->pool->config->failover || owner->server->ledger->presence != PRESENCE_OUT ||
        job->handover->is_switching)
        return NULL;
    /* Even if it is down, since it then has to get the record of a write that fails. */
    return pool_successor(job->pool, job->position, owner);
}

void failover_rename(struct job *job, const struct member *owner)
{
    char text[KEY_MAX + 2 * sizeof "4294967295"];
    char *end = text_put(text_put_unsigned(text, owner->server->ledger->outage), " ");
    end = text_put(text_put_unsigned(end, job->pool->change), " ");
    end = mempcpy(end, job->command.key, job->command.key_length);
    unsigned char digest[DIGEST_SIZE];
    crypto_generichash(digest, sizeof digest, (unsigned char *)text, (size_t)(end - text), NULL, 0);
    sodium_bin2hex(text_put(job->renamed_key, OWN_STAND_IN_PREFIX), 2 * sizeof digest + 1, digest,
                   sizeof digest);
    job->renamed = job->command;
    job->renamed.key = job->renamed_key;
    job->renamed.key_length = (uint8_t)strlen(job->renamed_key);
    job->renamed.base64 = false;
}

void failover_restore_key(const struct job *job, struct block **reply)
{
    const struct command *command = &job->command;
    if (!*reply || command->traits & TRAIT_BINARY)
        return;
    const char *start = (*reply)->start;
    const char *line_end = memchr(start, '\r', block_length(*reply));
    const char *name =
        memmem(start, (size_t)(line_end - start), job->renamed.key, job->renamed.key_length);
    if (!name)
        return;
    struct block *restored = block_new(block_length(*reply) + COMMAND_LINE_MAX);
    char *end = mempcpy(restored->end, start, (size_t)(name - start));
    end = command->base64 ? text_put_base64(end, command->key, command->key_length)
                          : mempcpy(end, command->key, command->key_length);
    const char *rest = name + job->renamed.key_length;
    if (command->base64 && command->verb != VERB_ME)
        end = text_put(end, " b");
    restored->end = mempcpy(end, rest, (size_t)((*reply)->end - rest));
    block_release(reply);
    *reply = restored;
}
