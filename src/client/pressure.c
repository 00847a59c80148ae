#include "client/pressure.h"

#include <sys/param.h>

#include "backend/view.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"

/* A client has stopped once it has been idle this long. */
#define STOPPED_AFTER (5 * SECOND)
/* The longest step of that clock, so that a stall of the proxy's own is not held against it. */
#define LONGEST_STEP (300 * MILLISECOND)
/* Closing waits this much longer, until every worker has noticed its own stopped clients. */
#define GRACE (2 * LONGEST_STEP)

enum {
    FREE_SHARE = 4,         /* of the free memory, for a client to work ahead with */
    MOVING_SHARE = 8,       /* of memory_limit: see fits() */
    PARKED_MAX = 512 << 10, /* only a long multiget leaves more */
};

/* What a worker shows the others. They may see it late, so pressure_rescan() looks again. */
static struct usage {
    _Alignas(64) tally used; /* with the claims that it has granted */
    tally expected;
    tally moving;  /* held and claimed by its heavy accounts that are not in line */
    tally ticket;  /* of its first account in line, or 0 */
    tally wanted;  /* by that account */
    tally stopped; /* the weight of its heaviest client that has stopped */
    struct task wake;
    _Atomic bool waking;
} usages[THREADS_MAX];

static _Atomic uint64_t last_ticket;
static _Atomic unsigned line_length;

/* The sums over all workers. */
struct survey {
    uint64_t used, expected, moving;
    struct usage *first;    /* in line, or NULL */
    uint64_t wanted;        /* by the first in line */
    struct usage *heaviest; /* with the heaviest client that has stopped, or NULL */
};

static _Thread_local struct {
    const struct account_hooks *hooks;
    LIST_HEAD(, account) heavy;
    TAILQ_HEAD(, account) line;
    size_t granted, expected, moving;
    struct account *stopped; /* the heaviest, or NULL */
    uint64_t scanned_at;

    /* As of the last survey. */
    uint64_t used_elsewhere, expected_elsewhere;
} own;

static uint64_t memory_limit(void)
{
    return current_view->layout->config->memory_limit;
}

static void on_woken(struct task *task)
{
    CONTAINER_OF(task, struct usage, wake)->waking = false;
}

/* Makes a worker run a pass, and so pressure_relieve(). */
static void wake_worker(struct usage *usage)
{
    if (atomic_exchange(&usage->waking, true))
        return;
    usage->wake.run = on_woken;
    loop_post(loop_at((unsigned)(usage - usages)), &usage->wake);
}

void pressure_start(const struct account_hooks *hooks)
{
    own.hooks = hooks;
    TAILQ_INIT(&own.line);
}

static size_t weight_of(const struct account *account)
{
    return account->held + (account->turn == TURN_GRANTED ? account->claim : 0);
}

static bool has_stopped(const struct account *account, uint64_t duration)
{
    return account->parked > PARKED_MAX ||
           (account->awaited && account->idle >= duration && weight_of(account) > PRESSURE_FLOOR);
}

static size_t moving_part(const struct account *account)
{
    size_t weight = weight_of(account);
    return account->turn == TURN_AWAITED ? 0 : weight - MIN(weight, account->parked);
}

static void find_stopped(void)
{
    struct account *account;
    own.stopped = NULL;
    LIST_FOREACH (account, &own.heavy, heavy_entry)
        if (has_stopped(account, STOPPED_AFTER) &&
            (!own.stopped || weight_of(account) > weight_of(own.stopped)))
            own.stopped = account;
}

/* An account is taken out of the worker's sums, changed, and entered again. */
static void withdraw(struct account *account)
{
    if (!account->heavy)
        return;
    LIST_REMOVE(account, heavy_entry);
    own.expected -= account->expected;
    own.granted -= weight_of(account) - account->held;
    own.moving -= moving_part(account);
}

static void enter(struct account *account)
{
    account->heavy = account->held + account->expected > PRESSURE_FLOOR || account->turn;
    if (account->heavy) {
        LIST_INSERT_HEAD(&own.heavy, account, heavy_entry);
        own.expected += account->expected;
        own.granted += weight_of(account) - account->held;
        own.moving += moving_part(account);
    }
    if (account == own.stopped && !has_stopped(account, STOPPED_AFTER))
        find_stopped();
}

void pressure_note(struct account *account, size_t held, size_t expected, bool awaited)
{
    if (!account->heavy && held + expected <= PRESSURE_FLOOR)
        return;
    withdraw(account);
    account->held = held;
    account->expected = expected;
    account->awaited = awaited;
    enter(account);
}

void pressure_note_parked(struct account *account, size_t parked)
{
    withdraw(account);
    account->parked = parked;
    enter(account);
}

static void set_turn(struct account *account, enum turn turn)
{
    if (account->turn == TURN_AWAITED) {
        TAILQ_REMOVE(&own.line, account, line_entry);
        line_length--;
    }
    withdraw(account);
    account->turn = turn;
    enter(account);
    if (turn == TURN_AWAITED) {
        account->ticket = ++last_ticket;
        TAILQ_INSERT_TAIL(&own.line, account, line_entry);
        line_length++;
    }
}

static void publish(void)
{
    struct usage *usage = &usages[loop_index()];
    const struct account *first = TAILQ_FIRST(&own.line);
    gauge_set(GAUGE_BUFFERED_BYTES, freelist_in_use());
    tally_set(&usage->used, freelist_in_use() + own.granted);
    tally_set(&usage->expected, own.expected);
    tally_set(&usage->moving, own.moving);
    tally_set(&usage->wanted, first ? first->claim : 0);
    tally_set(&usage->ticket, first ? first->ticket : 0);
    tally_set(&usage->stopped, own.stopped ? weight_of(own.stopped) : 0);
}

static struct survey take_survey(void)
{
    publish();
    struct survey all = {.used = missed_bytes()};
    uint64_t first_ticket = UINT64_MAX;
    uint64_t heaviest = 0;
    for (struct usage *usage = usages; usage < usages + loops_worker_count(); usage++) {
        all.used += tally_get(&usage->used);
        all.expected += tally_get(&usage->expected);
        all.moving += tally_get(&usage->moving);
        uint64_t ticket = tally_get(&usage->ticket);
        if (ticket > 0 && ticket < first_ticket) {
            first_ticket = ticket;
            all.first = usage;
            all.wanted = tally_get(&usage->wanted);
        }
        uint64_t stopped = tally_get(&usage->stopped);
        if (stopped > heaviest) {
            heaviest = stopped;
            all.heaviest = usage;
        }
    }
    own.used_elsewhere = all.used - freelist_in_use() - own.granted;
    own.expected_elsewhere = all.expected - own.expected;
    return all;
}

/*
 * Waiting helps only while others hold memory that they will give back. Without the second clause,
 * a value over the limit would wait for ever, as would clients that hold it all while in line.
 */
static bool fits(const struct survey *all, uint64_t size)
{
    return all->used + size <= memory_limit() || all->moving <= memory_limit() / MOVING_SHARE;
}

static size_t share_after(uint64_t expected)
{
    uint64_t taken = own.used_elsewhere + freelist_in_use() + own.granted + expected;
    if (taken >= memory_limit() || atomic_load_explicit(&line_length, memory_order_relaxed) > 0)
        return PRESSURE_FLOOR;
    return MAX((memory_limit() - taken) / FREE_SHARE, PRESSURE_FLOOR);
}

size_t pressure_share(void)
{
    return share_after(own.expected_elsewhere + own.expected);
}

bool pressure_may_keep(size_t size, size_t held, bool needed)
{
    if (size <= PRESSURE_FLOOR)
        return needed || held <= share_after(0);
    struct survey all = take_survey();
    return needed ? !all.first && fits(&all, 0) : held <= share_after(0);
}

bool pressure_take_turn(struct account *account, size_t size)
{
    if (account->turn == TURN_NONE) {
        struct survey all = take_survey();
        account->claim = size;
        set_turn(account, !all.first && fits(&all, size) ? TURN_GRANTED : TURN_AWAITED);
        publish();
    }
    return account->turn == TURN_GRANTED;
}

void pressure_end_turn(struct account *account)
{
    if (account->turn != TURN_NONE)
        set_turn(account, TURN_NONE);
}

void pressure_rescan(void)
{
    uint64_t step = MIN(clock_now() - own.scanned_at, LONGEST_STEP);
    own.scanned_at = clock_now();
    struct account *account;
    LIST_FOREACH (account, &own.heavy, heavy_entry) {
        /* Time in line counts, or each client that never reads would hold up the line anew. */
        bool watched = account->awaited || account->turn;
        account->idle = watched && own.hooks->is_idle(account) ? account->idle + step : 0;
    }
    find_stopped();
    take_survey();
}

static void evict_stopped(void)
{
    if (own.stopped->parked <= PARKED_MAX && !own.hooks->is_idle(own.stopped)) {
        own.stopped->idle = 0;
        find_stopped();
        return;
    }
    count_one(COUNTER_DROPPED_MEMORY_LIMIT);
    own.hooks->evict(own.stopped, weight_of(own.stopped));
}

void pressure_relieve(void)
{
    /* Reading the other workers' figures is dear, so one without heavy clients seldom does. */
    if (LIST_EMPTY(&own.heavy) && atomic_load_explicit(&line_length, memory_order_relaxed) == 0) {
        publish();
        return;
    }
    struct usage *usage = &usages[loop_index()];
    struct survey all = take_survey();
    while (all.first == usage && fits(&all, all.wanted)) {
        struct account *first = TAILQ_FIRST(&own.line);
        set_turn(first, TURN_GRANTED);
        own.hooks->wake(first);
        all = take_survey();
    }
    if (all.first && fits(&all, all.wanted))
        wake_worker(all.first);
    else if (all.used + all.wanted > memory_limit() && all.heaviest == usage &&
             has_stopped(own.stopped, STOPPED_AFTER + GRACE))
        evict_stopped();
}
