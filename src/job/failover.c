#include "job/failover.h"

#include <sodium.h>

#include "backend/own.h"
#include "job/records.h"

enum { DIGEST_SIZE = crypto_generichash_BYTES_MIN };

_Static_assert(sizeof OWN_STAND_IN_PREFIX + 2 * (size_t)DIGEST_SIZE <= STAND_IN_KEY_SIZE,
               "it fits");

/* Whether this process has ever used a stand-in. */
static _Atomic bool has_failed_over;

const struct node *failover_stand_in(const struct job *job, const struct node *owner)
{
    /* While proxies go by two placements, they would not agree on the stand-in. */
    if (!job->pool->config->failover || owner->server->ledger->map.presence != PRESENCE_OUT ||
        job->handover->is_switching)
        return NULL;
    if (!has_failed_over)
        has_failed_over = true;
    /* Even if it is down, since it then has to get the record of a write that fails. */
    return pool_successor(job->pool, job->position, owner);
}

void failover_rename(struct job *job, const struct node *owner)
{
    char text[KEY_MAX + 2 * sizeof "4294967295"];
    char *end = text_put(text_put_unsigned(text, owner->server->map.outage), " ");
    end = text_put(text_put_unsigned(end, job->pool->change), " ");
    end = mempcpy(end, job->command.key, job->command.key_length);
    unsigned char digest[DIGEST_SIZE];
    crypto_generichash(digest, sizeof digest, (unsigned char *)text, (size_t)(end - text), NULL, 0);
    sodium_bin2hex(text_put(job->stand_in.key, OWN_STAND_IN_PREFIX), 2 * sizeof digest + 1, digest,
                   sizeof digest);
    job->stand_in.command = job->command;
    job->stand_in.command.key = job->stand_in.key;
    job->stand_in.command.key_length = (uint8_t)strlen(job->stand_in.key);
    job->stand_in.command.base64 = false;
}

void failover_record_skipped(struct job *job, uint32_t expires_by)
{
    /* A reload may bring `failover` back. That another proxy may have it is worth no overflow. */
    const struct pool_config *config = job->pool->config;
    bool may_fail_over =
        config->failover || (config->replicas == 1 && (has_failed_over || !missed_half_full()));
    if (!may_fail_over || job->stand_in.is_used || job->replica_count == 0)
        return;
    const struct node *owner = job->targets->node;
    const struct node *next = pool_successor(job->pool, job->position, owner);
    if (!next || owner->server->ledger->map.presence == PRESENCE_IN)
        return;
    failover_rename(job, owner);
    records_add(job->view, next->server, &job->stand_in.command, expires_by, MISSED_OWN);
}
