#include "dns/churn.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "dns/resolver.h"

/* About twice what one DNS message holds. */
enum { ABSENT_MAX = 8192 };

struct past_address {
    struct endpoint endpoint; /* first, for endpoint_compare() */
    uint64_t left_at;         /* 0 while the name has it */
    uint64_t returned_at;     /* 0 if it has not come back */
    bool stays;               /* only within churn_note() */
};

static struct past_address *find(const struct churn *churn, const struct endpoint *endpoint)
{
    if (!churn->count)
        return NULL;
    return bsearch(endpoint, churn->addresses, churn->count, sizeof *churn->addresses,
                   endpoint_compare);
}

static bool is_recent(uint64_t time, uint64_t now, uint64_t window)
{
    return time && now - time < window;
}

const struct endpoint *churn_note(struct churn *churn, const struct endpoint *endpoints,
                                  size_t count, uint64_t now, uint64_t window)
{
    struct past_address *next = xcalloc(count + churn->count, sizeof *next);
    const struct endpoint *flapping = NULL;
    for (size_t i = 0; i < count; i++) {
        next[i].endpoint = endpoints[i];
        struct past_address *earlier = find(churn, &endpoints[i]);
        if (!earlier)
            continue;
        earlier->stays = true;
        bool returns = is_recent(earlier->left_at, now, window);
        if (returns && is_recent(earlier->returned_at, now, window))
            flapping = &endpoints[i];
        next[i].returned_at = returns ? now : earlier->returned_at;
    }

    size_t kept = count;
    for (size_t i = 0; i < churn->count && kept - count < ABSENT_MAX; i++) {
        struct past_address absent = churn->addresses[i];
        if (!absent.left_at)
            absent.left_at = now;
        if (!absent.stays && is_recent(absent.left_at, now, window))
            next[kept++] = absent;
    }
    qsort(next, kept, sizeof *next, endpoint_compare);
    free(churn->addresses);
    churn->addresses = next;
    churn->count = kept;

    if (!flapping || now < churn->silent_until)
        return NULL;
    churn->silent_until = now + window;
    return flapping;
}

bool churn_note_swap(struct churn *churn, size_t count, uint64_t now, uint64_t window)
{
    bool is_swap = churn->has_one && count == 1;
    bool is_second = is_swap && is_recent(churn->swapped_at, now, window);
    churn->has_one = count == 1;
    churn->swapped_at = is_swap ? now : 0;
    if (!is_second || now < churn->silent_until)
        return false;
    churn->silent_until = now + window;
    return true;
}

void churn_destroy(struct churn *churn)
{
    free(churn->addresses);
}
