#include "map/outages.h"

#include <stdatomic.h>

#include "base/log.h"
#include "map/cleaning.h"

const struct outage *outages_find(const struct tracker *tracker, const struct ledger *ledger)
{
    const struct map *map = tracker->map;
    for (size_t i = 0; map && i < map->outage_count; i++) {
        const struct site *site = tracker_site(tracker, &map->outages[i].server);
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
    else if (now == PRESENCE_IN && before != PRESENCE_IN && site->is_in_map)
        log_info("server %s is back in", address);
}

void outages_apply(struct tracker *tracker)
{
    /* Its own goes first. An alias's id would come and go, and bring old stand-ins' items back. */
    FOR_EACH_SITE (tracker) {
        const struct outage *outage = map_outage(tracker->map, &site->server->address);
        outage = outage ? outage : outages_find(tracker, site->server->ledger);
        if (outage && site->is_in_map)
            site->server->map.outage = outage->id;
    }
    FOR_EACH_SITE (tracker) {
        struct ledger *ledger = site->server->ledger;
        /* The domain that it is leaving has the say until then. */
        if (!site->is_in_map)
            continue;
        const struct outage *outage = outages_find(tracker, ledger);
        enum presence presence = presence_of(outage, ledger);
        if (presence != ledger->map.presence)
            log_presence(site, ledger->map.presence, presence);
        ledger->map.presence = presence;
    }
}

void outages_take_steps(struct tracker *tracker)
{
    const struct map *map = tracker->map;
    for (const struct outage *stood = map->outages; stood != map->outages + map->outage_count;
         stood++) {
        bool has_step = stood->is_repaying  ? stood->debtor_count == 0
                        : stood->is_joining ? true
                                            : stood->confirmed < stood->debtor_count;
        if (!has_step || !map_outage(tracker_next(tracker), &stood->server) ||
            !tracker_may_step(tracker))
            continue;
        struct map *draft = tracker_edit(tracker);
        struct outage *outage = map_outage(draft, &stood->server);
        if (stood->is_repaying)
            map_remove_outage(draft, outage);
        else if (stood->is_joining)
            outage->is_repaying = true;
        else
            outage->confirmed = stood->debtor_count;
    }
}

static bool covers_losses(const struct outage *outage, const struct ledger *ledger)
{
    return outage && outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count) &&
           outage->missed_flush >= ledger->losses.has_flush;
}

static bool was_posted_for_loss(const struct outage *outage, const struct site *site)
{
    return outage && outage->id == site->loss.outage;
}

bool outages_lack_loss(const struct site *site)
{
    const struct ledger *ledger = site->server->ledger;
    if (!ledger_has_untold_loss(ledger))
        return false;
    const struct outage *outage = map_outage(site->tracker->map, &site->server->address);
    bool was_posted = was_posted_for_loss(outage, site) && site->loss.count == ledger->losses.count;
    return !covers_losses(outage, ledger) || (outage->is_repaying && !was_posted);
}

/* Whether a write that has no record may yet run there, and so outlast a cleaning. */
static bool may_lose_more(const struct ledger *ledger)
{
    return ledger_has_untold_loss(ledger) && ledger->abandoned.count > 0;
}

/* An amendment can be lost with its item, so a loss is told only once a step has followed. */
static void tell_loss(struct tracker *tracker, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    const struct address *address = &site->server->address;
    unsigned losses = ledger->losses.count;
    const struct outage *outage = map_outage(tracker->map, address);
    if (losses == ledger->losses.told)
        return;
    bool is_final = !may_lose_more(ledger);
    bool is_covered = covers_losses(outage, ledger);
    if (is_covered && outage->is_repaying && was_posted_for_loss(outage, site)) {
        site->loss.outage = 0;
        ledger_note_told(ledger, site->loss.count);
        return;
    }
    if (!is_covered || outage->is_repaying) {
        struct outage *posted = map_take_out(tracker_edit(tracker), address);
        outage_add_debtor(posted, MAP_ANYBODY);
        posted->missed_flush |= ledger->losses.has_flush;
        outage = posted;
    } else if (outage_has_debtor(outage, MAP_ANYBODY, outage->confirmed)) {
        missed_drain(&ledger->missed);
        if (is_final)
            ledger_note_told(ledger, losses);
    }
    site->loss.outage = is_final ? outage->id : 0;
    site->loss.count = losses;
}

/* What release 0.2.0 hid is a debt like any other, so the server is cleaned if this proxy dies. */
static void delete_old_copies(struct tracker *tracker, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    const struct outage *outage = map_outage(tracker_next(tracker), &site->server->address);
    if (!outage || !covers_us(outage, outage->debtor_count)) {
        bool may_be_skipped = outage && !outage->is_repaying;
        struct outage *debt = map_take_out(tracker_edit(tracker), &site->server->address);
        outage_add_debtor(debt, identity.id);
        /* Writes wait until it is in, so it goes without a step that it does not need. */
        debt->is_joining = debt->is_repaying = !may_be_skipped;
    }
    struct old_copies *copies = ledger->old_copies; /* more may be added, under a new pointer */
    if (cleaning_advance(&site->outage_cleaning, site, CLEAN_OLD_COPIES, (uintptr_t)copies))
        atomic_compare_exchange_strong(&ledger->old_copies, &copies, NULL);
}

static bool owes_nothing(const struct ledger *ledger)
{
    return ledger->missed.count == 0 && !ledger_has_untold_loss(ledger) && !ledger->old_copies;
}

static void amend_outage(struct tracker *tracker, struct site *site, const struct outage *outage)
{
    const struct address *address = &site->server->address;
    const struct outage *next = map_outage(tracker_next(tracker), address);
    if (!next || next->id != outage->id)
        return;
    if (outage->is_joining) {
        if (!outage->is_repaying || !outage_has_debtor(next, identity.id, next->debtor_count))
            return;
        if (owes_nothing(site->server->ledger))
            outage_remove_debtor(map_outage(tracker_edit(tracker), address), identity.id);
        else
            tracker_hurry(tracker, clock_now() + tracker->map->lease / 16);
    } else if (!site_fails(site) && site->server->answering_since &&
               !may_lose_more(site->server->ledger)) {
        struct outage *joining = map_outage(tracker_edit(tracker), address);
        joining->is_joining = true;
        joining->confirmed = 0;
    } else if (!covers_us(next, next->debtor_count)) {
        outage_add_debtor(map_outage(tracker_edit(tracker), address), identity.id);
    }
}

void outages_amend(struct tracker *tracker)
{
    json_t *addresses = tracker->draft ? map_addresses(tracker->draft) : NULL;
    FOR_EACH_SITE (tracker) {
        if (!site->is_in_map ||
            (addresses && !json_object_get(addresses, site->server->address.text)))
            continue;
        tell_loss(tracker, site);
        if (site->server->ledger->old_copies)
            delete_old_copies(tracker, site);
        const struct outage *outage = map_outage(tracker->map, &site->server->address);
        if (outage)
            amend_outage(tracker, site, outage);
    }
    json_decref(addresses);
}

bool outages_need(const struct tracker *tracker, const struct site *site)
{
    const struct outage *outage = map_outage(tracker->map, &site->server->address);
    if (!site->is_in_map || !site_fails(site) || (outage && !outage->is_joining))
        return false;
    /* Its check for aliases may be waiting for another server. */
    if (server_awaits_admission(site->server))
        return false;
    bool has_other_holders = tracker->map->stage != MAP_STABLE;
    FOR_EACH_POOL (tracker, current_view->layout)
        has_other_holders |= (pool->config->replicas > 1 || pool->config->failover) &&
                             pool_has_server(pool, site->server);
    return has_other_holders;
}

bool outages_name_us(const struct tracker *tracker)
{
    const struct map *map = tracker->map;
    for (size_t i = 0; i < map->outage_count; i++)
        if (outage_has_debtor(&map->outages[i], identity.id, map->outages[i].debtor_count))
            return true;
    return false;
}
