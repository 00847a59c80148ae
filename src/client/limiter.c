#include "client/limiter.h"

#include <math.h>
#include <poll.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "placement/rule_counts.h"
#include "route/listing.h"
#include "route/permission.h"

#define LONGEST_COST (24 * 3600 * 1e9) /* keeps the sums in range */
enum { HUNG_UP_MAX = 64 };

static _Thread_local unsigned hung_up_of_worker;

struct limiter *limiter_new(struct task *wake)
{
    struct limiter *limiter = xcalloc(1, sizeof *limiter);
    limiter->nap.wake = wake;
    return limiter;
}

/* Other limits make another bucket, so that no debt outlasts the limit that caused it. */
static uint64_t bucket_for(const struct rule *rule, const struct peer *peer)
{
    return XXH3_64bits_withSeed(&peer->host, sizeof peer->host, rule->limits_digest);
}

static int64_t cost_of(size_t amount, uint64_t per_second)
{
    return per_second ? (int64_t)MIN(ceil((double)amount * 1e9 / (double)per_second), LONGEST_COST)
                      : 0;
}

static struct charge batch_of(const struct limiter *limiter)
{
    return (struct charge){.bucket = limiter->charge.bucket,
                           .requests = limiter->prepaid * limiter->request_cost};
}

static void cancel_wait(struct limiter *limiter)
{
    if (limiter->until)
        buckets_refund(&limiter->charge);
    if (limiter->prepaid > 0) {
        struct charge batch = batch_of(limiter);
        buckets_refund(&batch);
    }
    limiter->until = 0;
    limiter->prepaid = 0;
}

/* A pipeline that has to wait pays for a whole step, or each of its requests would travel alone. */
static void charge_for(struct limiter *limiter, struct charge charge, bool is_pipelined)
{
    limiter->request_cost = charge.requests;
    if (limiter->prepaid > 0) {
        limiter->prepaid--;
        charge.requests = 0;
    }
    limiter->charge = charge;
    limiter->until = buckets_charge(&charge);
    if (limiter->until > clock_now() && is_pipelined && charge.requests > 0) {
        limiter->prepaid = (int64_t)NAP_STEP * 1000 / charge.requests;
        struct charge batch = batch_of(limiter);
        uint64_t until = buckets_charge(&batch);
        limiter->until = MAX(limiter->until, until);
    }
}

static bool is_within_limits(struct limiter *limiter, const struct sequence *sequence,
                             const struct rule *rule, struct arrival arrival)
{
    struct charge charge = {
        .bucket = bucket_for(rule, sequence->requester.peer),
        .requests = cost_of(1, rule->requests_per_second),
        .bytes = cost_of(arrival.length, rule->bytes_per_second),
        .is_read = rule->bytes_per_second && arrival.command->traits & TRAIT_READS,
    };
    limiter->has_byte_limit |= rule->bytes_per_second > 0;
    if (limiter->charge.bucket != charge.bucket)
        cancel_wait(limiter);
    /* It starts slowly, since nothing is known yet of the size of its replies. */
    if (charge.is_read && sequence->unfinished_reads > limiter->replies)
        return false;

    if (limiter->until) {
        rule_counts_add(rule->counts, RULE_HELD_TIME, clock_now() - limiter->counted_at);
    } else {
        charge_for(limiter, charge, sequence->head != NULL);
        rule_counts_add(rule->counts, RULE_HELD, limiter->until > clock_now() && !arrival.is_last);
    }
    limiter->counted_at = clock_now();
    if (limiter->until > clock_now() && !arrival.is_last)
        nap_start(&limiter->nap, limiter->until);
    else
        limiter->until = 0;
    return limiter->until == 0;
}

bool limiter_admit(struct limiter *limiter, struct throttle *throttle, struct arrival arrival)
{
    const struct command *command = arrival.command;
    struct span key = command_key(command);
    bool is_fence = command->verb == VERB_MN && limiter->may_fence;
    const struct rule *rule = is_fence ? NULL : permission_rule_for(&throttle->sequence, key);
    bool is_limited = rule && rule_has_limit(rule);
    if (is_limited && !is_within_limits(limiter, &throttle->sequence, rule, arrival))
        return false;
    if (limiter->until) /* the limit that it has waited for has gone */
        cancel_wait(limiter);
    if (rule && rule->counts)
        rule_counts_add(rule->counts, RULE_REQUESTS, 1);
    limiter->may_fence = command->verb != VERB_MN;
    return true;
}

void limiter_note_reply(struct limiter *limiter, struct request *request)
{
    const struct command *command = &request->command;
    if (!current_view || !current_view->rules)
        return;
    const struct rule *rule = permission_rule_for(request->sequence, command_key(command));
    if (!rule || !rule->bytes_per_second)
        return;
    size_t length = request->call.reply ? block_length(request->call.reply) : 0;
    if (listing_is_streamed(command)) {
        length += request->sequence->streamed;
        request->sequence->streamed = 0;
    }
    bool is_read = command->traits & TRAIT_READS && !request->repeated;
    limiter->replies += is_read;
    buckets_settle(&(struct charge){.bucket = bucket_for(rule, request->sequence->requester.peer),
                                    .bytes = cost_of(length, rule->bytes_per_second),
                                    .is_read = is_read});
}

bool limiter_is_abandoned(struct limiter *limiter, int socket)
{
    limiter->nap.was_long = false;
    if (!limiter->until || limiter->has_hung_up ||
        poll(&(struct pollfd){socket, POLLRDHUP, 0}, 1, 0) <= 0)
        return false;
    limiter->has_hung_up = true;
    return ++hung_up_of_worker > HUNG_UP_MAX;
}

void limiter_stop(struct limiter *limiter)
{
    if (!limiter)
        return;
    cancel_wait(limiter);
    nap_stop(&limiter->nap);
    hung_up_of_worker -= limiter->has_hung_up;
    limiter->has_hung_up = false;
}
