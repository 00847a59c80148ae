#include "freshness.h"

#include <sys/param.h>

#include "promise.h"
#include "setup.h"

static bool is_part_of(const struct operation *write, struct version version)
{
    return write == version.origin || write->edit & version.edits;
}

/*
 * Its server may have refused it, and run the next command, before its proxy froze and failed it.
 */
static bool may_have_been_refused(const struct operation *write, const struct operation *witness)
{
    return write->token_source && write->result == RESULT_FAILED &&
           witness->sent < write->answered &&
           history_has_delay(1U << write->process, write->sent, write->answered);
}

/* A write between `part` and `witness` that has left no mark on the version, or NULL. */
static const struct operation *find_replacement(const struct timeline *timeline,
                                                struct version version,
                                                const struct operation *part,
                                                const struct operation *witness)
{
    FOR_EACH_OPERATION (write, timeline)
        if (write->action != ACTION_READ && precedes_for(part, write, witness) &&
            replaces_value(write) && !is_part_of(write, version) && is_known_to(write, witness) &&
            !may_have_been_refused(write, witness) && !promise_excuses(write, witness))
            return write;
    return NULL;
}

static bool may_set_lifetime(const struct operation *operation, const struct operation *origin,
                             const struct operation *witness)
{
    return operation == origin ||
           (operation->action == ACTION_TOUCH && operation != witness &&
            !precedes_for(operation, origin, witness) && !precedes(witness, operation));
}

/* Even a touch that fails ends the item's life in time, or the item itself. */
static bool is_overruled(const struct timeline *timeline, const struct operation *setter,
                         const struct operation *origin, const struct operation *witness)
{
    FOR_EACH_OPERATION (touch, timeline)
        if (touch->action == ACTION_TOUCH &&
            (touch->result == RESULT_DONE || touch->result == RESULT_FAILED) &&
            precedes_for(setter, touch, witness) && precedes_for(origin, touch, witness) &&
            is_known_to(touch, witness))
            return true;
    return false;
}

static uint64_t end_of_life(const struct operation *setter, const struct operation *witness)
{
    uint64_t end = (setter->life == witness->life ? setter->answered : setter->settled) +
                   (uint64_t)setter->lifetime;
    if (setter->result == RESULT_DONE)
        return end;
    if (setter->result == RESULT_UNKNOWN || (setter->life != witness->life && !setter->is_told))
        return NEVER;
    /* A failed add may run at any time. A failed touch is made good by clocks of whole seconds. */
    return setter->action == ACTION_ADD     ? NEVER
           : setter->action == ACTION_TOUCH ? end + 2 * SECOND
                                            : end;
}

/* A later flush cancels a delayed one, but then does its work for all that came before. */
static bool is_cancelled(const struct timeline *timeline, const struct operation *delayed)
{
    FOR_EACH_OPERATION (flush, timeline)
        if (flush->action == ACTION_FLUSH && flush != delayed && !precedes(flush, delayed))
            return true;
    return false;
}

/* Whether it ends the life of what `origin` stored, however often that is touched afterwards. */
static bool is_doom(const struct timeline *timeline, const struct operation *operation,
                    const struct operation *origin)
{
    return is_delayed_flush(operation) && operation->result == RESULT_DONE &&
           precedes(origin, operation) && !is_cancelled(timeline, operation);
}

/* Other proxies read the time that is left from a server's clock, which counts whole seconds. */
static uint64_t due_for(const struct operation *flush, const struct operation *witness)
{
    return flush->answered + (uint64_t)flush->lifetime +
           (flush->life == witness->life ? 0 : 2 * SECOND);
}

/* The operation by whose lifetime the item was gone before `witness` began, or NULL. */
static const struct operation *find_expiry(const struct timeline *timeline,
                                           const struct operation *origin,
                                           const struct operation *witness)
{
    uint64_t asked = witness->sent - SLACK - setup.hot_cache;
    const struct operation *last = origin;
    bool lives = false;
    FOR_EACH_OPERATION (setter, timeline) {
        if (is_doom(timeline, setter, origin) && due_for(setter, witness) < asked)
            return setter;
        if (lives || !may_set_lifetime(setter, origin, witness) ||
            is_overruled(timeline, setter, origin, witness))
            continue;
        lives = end_of_life(setter, witness) >= asked;
        last = setter;
    }
    return lives ? NULL : last;
}

static void check_part(const struct timeline *timeline, struct version version,
                       const struct operation *part, const struct operation *witness)
{
    if (!may_have_run(part) || precedes(witness, part) ||
        precedes_for(part, version.origin, witness))
        accuse("a value holds a write that was refused, or is out of order", witness, part, NULL);
    const struct operation *replacement = find_replacement(timeline, version, part, witness);
    if (replacement)
        accuse("a replaced value was served or built on", witness, part, replacement);
}

static void check_version(const struct timeline *timeline, struct version version,
                          const struct operation *witness)
{
    if (!is_store(version.origin))
        accuse("a value was never stored", witness, version.origin, NULL);
    check_part(timeline, version, version.origin, witness);
    for (uint64_t edits = version.edits; edits; edits &= edits - 1)
        check_part(timeline, version, timeline->key->edits[__builtin_ctzll(edits)], witness);
    const struct operation *expiry = find_expiry(timeline, version.origin, witness);
    if (expiry)
        accuse("an expired value was served or built on", witness, version.origin,
               expiry == version.origin ? NULL : expiry);
}

/* Without the value, any store will do that can still have been there, with whatever edits. */
static void check_presence(const struct timeline *timeline, const struct operation *witness)
{
    const struct operation *last = NULL;
    for (size_t i = timeline->count; i-- > 0;) {
        const struct operation *store = timeline->operations[i];
        if (store == witness || !is_store(store) || !may_have_run(store) ||
            precedes(witness, store))
            continue;
        if (!find_replacement(timeline, (struct version){store, UINT64_MAX}, store, witness) &&
            !find_expiry(timeline, store, witness))
            return;
        last = last ? last : store;
    }
    accuse("an item was found that had been removed or had expired", witness, last, NULL);
}

/* A server that restarts gives out the same tokens again, as does another under the same name. */
static bool tokens_may_repeat(const struct operation *compare)
{
    FOR_EACH_FAULT (fault)
        if (fault->harm == HARM_TOKENS && fault->until >= compare->token_source->sent &&
            fault->from <= compare->answered)
            return true;
    return false;
}

static void check_token(const struct timeline *timeline, const struct operation *compare)
{
    const struct operation *source = compare->token_source;
    check_version(timeline, source->seen, compare);
    FOR_EACH_OPERATION (rival, timeline)
        if (rival != compare && rival->result == RESULT_DONE && rival->token_source == source &&
            !tokens_may_repeat(rival) &&
            !history_has_fault(servers_that_matter(compare->key, source->sent), source->sent,
                               MAX(compare->answered, rival->answered)))
            accuse("one CAS token matched twice", compare, source, rival);
}

static bool found_item(const struct operation *witness)
{
    /* A delete may well be what clears a copy that no longer counts. */
    if (witness->action == ACTION_SET ||
        (witness->action == ACTION_DELETE && !witness->token_source))
        return false;
    return witness->result == RESULT_PRESENT ||
           (witness->result == RESULT_DONE && witness->action != ACTION_ADD);
}

static bool is_over_for(const struct operation *write, const struct operation *read)
{
    return write->result != RESULT_UNKNOWN && write->is_told && precedes(write, read) &&
           write->settled + setup.hot_cache < read->sent;
}

/*
 * Whether every write that went into the version was over, and none can have been left half done.
 */
static bool is_final(const struct key *key, struct version version, const struct operation *read)
{
    bool is_over = is_over_for(version.origin, read);
    for (uint64_t edits = version.edits; edits; edits &= edits - 1) {
        const struct operation *edit = key->edits[__builtin_ctzll(edits)];
        is_over &= is_over_for(edit, read);
    }
    return is_over;
}

/* Either of two racing writes may win, but the same one must win on every replica. */
static void check_agreement(const struct timeline *timeline, const struct operation *witness)
{
    const struct operation *last = NULL;
    FOR_EACH_OPERATION (read, timeline)
        if (read->seen.origin && read->answered < witness->sent)
            last = read;
    if (last &&
        (last->seen.origin != witness->seen.origin || last->seen.edits != witness->seen.edits) &&
        is_final(timeline->key, last->seen, last) && is_final(timeline->key, witness->seen, last) &&
        !promise_excuses(last->seen.origin, witness))
        accuse("a value has changed with no write, so its replicas differ", witness, last, NULL);
}

void freshness_check(const struct timeline *timeline, const struct operation *witness)
{
    if (witness->seen.origin)
        check_version(timeline, witness->seen, witness);
    else if (witness->token_source && witness->result == RESULT_DONE && !tokens_may_repeat(witness))
        check_token(timeline, witness);
    else if (found_item(witness))
        check_presence(timeline, witness);
    /* Old servers have no copy lock. */
    if (witness->seen.origin && setup_is_group() && !(setup.without_meta & witness->key->holders))
        check_agreement(timeline, witness);
}
