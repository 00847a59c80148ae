#include "map/outages.h"

#include <stdatomic.h>

#include "base/log.h"
#include "map/cleaning.h"

/* Under any alias. */
static const struct outage *outage_of(const struct follower *follower, const struct ledger *ledger)
{
    const struct map *map = follower->map;
    for (size_t i = 0; map && i < map->outage_count; i++) {
        const struct site *site = follower_site(follower, &map->outages[i].server);
        if (site && site->server->ledger == ledger)
            return &map->outages[i];
    }
    return NULL;
}

static bool covers_us(const struct outage *outage, size_t count)
{
    return outage_has_debtor(outage, identity.id, count) ||
           outage_has_debtor(outage, MAP_ANYBODY, count);
}

static enum presence presence_of(const struct outage *outage, const struct ledger *ledger)
{
    if (!outage)
        return ledger->old_copies ? PRESENCE_LEAVING : PRESENCE_IN;
    if (outage->is_joining)
        return PRESENCE_JOINING;
    return covers_us(outage, outage->confirmed) ? PRESENCE_OUT : PRESENCE_LEAVING;
}

static void log_presence(const struct site *site, enum presence before, enum presence now)
{
    const char *address = site->server->address.text;
    if (now == PRESENCE_OUT)
        log_warning("server %s is out: writes go on without it", address);
    else if (now == PRESENCE_IN && before != PRESENCE_IN && site->is_member)
        log_info("server %s is back in", address);
}

void outages_apply(struct follower *follower)
{
    FOR_EACH_SITE (follower) {
        struct ledger *ledger = site->server->ledger;
        /* The domain that it is leaving has the say until then. */
        if (!site->is_member)
            continue;
        const struct outage *outage = outage_of(follower, ledger);
        enum presence presence = presence_of(outage, ledger);
        if (outage)
            ledger->map.outage = outage->id;
        if (presence != ledger->map.presence)
            log_presence(site, ledger->map.presence, presence);
        ledger->map.presence = presence;
    }
}

void outages_take_steps(struct follower *follower)
{
    const struct map *map = follower->map;
    for (const struct outage *stood = map->outages; stood != map->outages + map->outage_count;
         stood++) {
        bool has_step = stood->is_repaying  ? stood->debtor_count == 0
                        : stood->is_joining ? true
                                            : stood->confirmed < stood->debtor_count;
        if (!has_step || !map_outage(follower_next(follower), &stood->server) ||
            !follower_may_step(follower))
            continue;
        struct map *draft = follower_edit(follower);
        struct outage *outage = map_outage(draft, &stood->server);
        if (stood->is_repaying)
            map_remove_outage(draft, outage);
        else if (stood->is_joining)
            outage->is_repaying = true;
        else
            outage->confirmed = stood->debtor_count;
    }
}

/* An amendment can be lost with its item, so a loss is told only once a step has followed. */
static void tell_loss(struct follower *follower, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    const struct address *address = &site->server->address;
    unsigned losses = ledger->losses.count;
    const struct outage *outage = map_outage(follower->map, address);
    if (losses == ledger->losses.told)
        return;
    bool is_covered = outage && outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count) &&
                      outage->missed_flush >= ledger->losses.has_flush;
    if (is_covered && !outage->is_repaying) {
        site->loss.outage = outage->id;
        site->loss.count = losses;
        if (outage_has_debtor(outage, MAP_ANYBODY, outage->confirmed)) {
            missed_drain(&ledger->missed);
            ledger_note_told(ledger, losses);
        }
    } else if (is_covered && outage->id == site->loss.outage) {
        site->loss.outage = 0;
        ledger_note_told(ledger, site->loss.count);
    } else {
        struct outage *posted = map_take_out(follower_edit(follower), address);
        outage_add_debtor(posted, MAP_ANYBODY);
        posted->missed_flush |= ledger->losses.has_flush;
        site->loss.outage = posted->id;
        site->loss.count = losses;
    }
}

/* What release 0.2.0 hid is a debt like any other, so the server is cleaned if this proxy dies. */
static void delete_old_copies(struct follower *follower, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    const struct outage *outage = map_outage(follower_next(follower), &site->server->address);
    if (!outage || !covers_us(outage, outage->debtor_count))
        outage_add_debtor(map_take_out(follower_edit(follower), &site->server->address),
                          identity.id);
    struct old_copies *copies = ledger->old_copies; /* more may be added, under a new pointer */
    if (cleaning_tend(&site->outage_cleaning, site, CLEAN_OLD_COPIES, (uintptr_t)copies))
        atomic_compare_exchange_strong(&ledger->old_copies, &copies, NULL);
}

static bool owes_nothing(const struct ledger *ledger)
{
    return ledger->missed.count == 0 && !ledger_has_untold_loss(ledger) && !ledger->old_copies;
}

static void amend_outage(struct follower *follower, struct site *site, const struct outage *outage)
{
    const struct address *address = &site->server->address;
    const struct outage *next = map_outage(follower_next(follower), address);
    if (!next || next->id != outage->id)
        return;
    if (outage->is_joining) {
        if (!outage->is_repaying || !outage_has_debtor(next, identity.id, next->debtor_count))
            return;
        if (owes_nothing(site->server->ledger))
            outage_remove_debtor(map_outage(follower_edit(follower), address), identity.id);
        else
            follower_hurry(follower, clock_now() + follower->map->lease / 16);
    } else if (!site_fails(site) && site->server->answering_since) {
        struct outage *joining = map_outage(follower_edit(follower), address);
        joining->is_joining = true;
        joining->confirmed = 0;
    } else if (!covers_us(next, next->debtor_count)) {
        outage_add_debtor(map_outage(follower_edit(follower), address), identity.id);
    }
}

void outages_amend(struct follower *follower)
{
    json_t *members = follower->draft ? map_addresses(follower->draft) : NULL;
    FOR_EACH_SITE (follower) {
        if (!site->is_member || (members && !json_object_get(members, site->server->address.text)))
            continue;
        tell_loss(follower, site);
        if (site->server->ledger->old_copies)
            delete_old_copies(follower, site);
        const struct outage *outage = map_outage(follower->map, &site->server->address);
        if (outage)
            amend_outage(follower, site, outage);
    }
    json_decref(members);
}

bool outages_need(const struct follower *follower, const struct site *site)
{
    const struct outage *outage = map_outage(follower->map, &site->server->address);
    if (!site->is_member || !site_fails(site) || (outage && !outage->is_joining))
        return false;
    bool has_other_holders = follower->map->stage != MAP_STABLE;
    FOR_EACH_POOL (follower, current_view->layout)
        has_other_holders |= (pool->config->replicas > 1 || pool->config->failover) &&
                             pool_has_server(pool, site->server);
    return has_other_holders;
}

bool outages_name_us(const struct follower *follower)
{
    const struct map *map = follower->map;
    for (size_t i = 0; i < map->outage_count; i++)
        if (outage_has_debtor(&map->outages[i], identity.id, map->outages[i].debtor_count))
            return true;
    return false;
}
