#include "map/roll.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "map/outages.h"

enum { LINES_WANTED = 32, LINES_MAX = 256, TEXT_MAX = 64 << 10, RESIGNED_LEASES = 4 };

#define LINE_FORMAT(kind)                                                              \
    "%" kind##x32 " %" kind##x64 " %d %d %d %" kind##x64 ",%" kind##x64 ",%" kind##x64 \
        ",%" kind##x64

static void roll_entries_clear(struct roll_entries *entries)
{
    free(entries->list);
    *entries = (struct roll_entries){0};
}

void roll_free(struct roll *roll)
{
    roll_entries_clear(&roll->present);
    roll_entries_clear(&roll->complete);
    free(roll);
}

static size_t bit_of(const struct site *site)
{
    const char *address = site->server->address.text;
    return XXH3_64bits(address, strlen(address)) % (size_t)(64 * FAILING_WORDS);
}

bool roll_entry_fails(const struct roll_entry *entry, const struct site *site)
{
    return entry->failing[bit_of(site) / 64] >> bit_of(site) % 64 & 1;
}

const struct roll_entry *roll_entries_find(const struct roll_entries *entries, uint32_t id)
{
    for (size_t i = 0; i < entries->count; i++)
        if (entries->list[i].id == id)
            return &entries->list[i];
    return NULL;
}

bool roll_entries_reach(const struct roll_entries *entries, const struct site *site)
{
    for (size_t i = 0; i < entries->count; i++)
        if (!roll_entry_fails(&entries->list[i], site))
            return true;
    return false;
}

static bool say_the_same(const struct roll_entry *a, const struct roll_entry *b)
{
    return a->file_id == b->file_id && a->is_forced == b->is_forced &&
           a->has_written == b->has_written && a->asks == b->asks &&
           memcmp(a->failing, b->failing, sizeof a->failing) == 0;
}

/* A later line of one proxy replaces its earlier one. Returns whether it says something else. */
static bool roll_entries_add(struct roll_entries *entries, const struct roll_entry *entry)
{
    const struct roll_entry *earlier = roll_entries_find(entries, entry->id);
    bool differs = earlier && !say_the_same(earlier, entry);
    if (earlier) {
        entries->list[earlier - entries->list] = *entry;
    } else if (entries->count < LINES_MAX) {
        entries->list = xreallocarray(entries->list, entries->count + 1, sizeof *entry);
        entries->list[entries->count++] = *entry;
    }
    entries->is_cut_short = entries->count >= LINES_WANTED;
    return differs;
}

static struct roll_entry describe_self(const struct tracker *tracker)
{
    struct roll_entry self = {.id = identity.id,
                              .file_id = tracker->file_id,
                              .has_written = tracker->domain->lease.is_written,
                              .is_forced =
                                  tracker->wanted.is_forced && !tracker->was_wanted_reached};
    memcpy(self.name, identity.name, sizeof self.name);
    FOR_EACH_SITE (tracker) {
        if (site_fails(site))
            self.failing[bit_of(site) / 64] |= UINT64_C(1) << bit_of(site) % 64;
        self.asks |= outages_need(tracker, site);
    }
    return self;
}

static void write_entry(FILE *out, const struct roll_entry *entry)
{
    const uint64_t *failing = entry->failing;
    fprintf(out, LINE_FORMAT(PRI) " %s\n", entry->id, entry->file_id, entry->is_forced,
            entry->has_written, entry->asks, failing[0], failing[1], failing[2], failing[3],
            entry->name);
}

/* Whoever can write to a server can write these lines, and they end up in the log and in JSON. */
static void copy_printable(char *out, size_t size, const char *text, size_t length)
{
    length = MIN(length, size - 1);
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    out[length] = '\0';
}

static bool read_entry(const char *text, struct roll_entry *entry)
{
    char line[2 * sizeof *entry];
    copy_printable(line, sizeof line, text, strcspn(text, "\n"));
    int is_forced, has_written, asks, name = 0;
    *entry = (struct roll_entry){0};
    uint64_t *failing = entry->failing;
    /* NOLINTNEXTLINE(cert-err34-c): a number that overflows only makes the advice wrong */
    sscanf(line, LINE_FORMAT(SCN) "%n", &entry->id, &entry->file_id, &is_forced, &has_written,
           &asks, &failing[0], &failing[1], &failing[2], &failing[3], &name);
    if (name == 0 || line[name++] != ' ')
        return false;
    entry->is_forced = is_forced;
    entry->has_written = has_written;
    entry->asks = asks;
    snprintf(entry->name, sizeof entry->name, "%s", line + name);
    return true;
}

static void read_note(const char *line, struct roll_notes *notes)
{
    size_t name_end = strcspn(line, "\t\n");
    if (line[0] == '%') {
        char *end;
        notes->servers_swept = (unsigned)strtoul(line + 1, &end, 10);
        notes->servers_to_sweep = (unsigned)strtoul(end, &end, 10);
        notes->refilled_percent = (unsigned)(strtoul(end, &end, 10) % 100);
        notes->keys_moved = *end == ' ' ? strtoull(end, NULL, 10) : 0;
    } else if (line[0] == '!' && name_end > 2 && line[name_end] == '\t' &&
               notes->waits.count < WAITS_MAX) {
        struct wait *wait = &notes->waits.list[notes->waits.count++];
        const char *reason = line + name_end + 1;
        copy_printable(wait->name, sizeof wait->name, line + 2, name_end - 2);
        copy_printable(wait->reason, sizeof wait->reason, reason, strcspn(reason, "\n"));
    }
}

/* Returns whether some proxy has changed what it says. `notes` may be NULL. */
static bool read_roll(const char *text, struct roll_entries *entries, struct roll_notes *notes)
{
    bool has_change = false;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        struct roll_entry entry;
        if (read_entry(line, &entry))
            has_change |= roll_entries_add(entries, &entry);
        else if (notes)
            read_note(line, notes);
    }
    return has_change;
}

void roll_note(struct site *site, const struct own_reply *reply)
{
    uint32_t id = reply->has_value ? reply->flags : 0;
    site->roll.has_answered = reply->result == OWN_YES || reply->result == OWN_NO;
    if (!site->roll.has_answered)
        return;
    if (id != site->roll.id)
        site->roll.since = clock_now();
    site->roll.id = id;
    free(site->roll.text);
    site->roll.text =
        id ? allocated(strndup(reply->value.start, MIN(reply->value.length, TEXT_MAX))) : NULL;
}

#define FOR_EACH_ROLL_SITE(tracker) \
    FOR_EACH_SITE (tracker)         \
        if (site->roll.has_answered && site->has_answered)

static void send_text(struct site *site, enum verb verb, const char *text)
{
    const struct tracker *tracker = site->tracker;
    char key[OWN_KEY_SIZE];
    tracker_key(key, ROLL_SUFFIX);
    if (verb == VERB_DELETE) {
        own_send(site->server, verb, key, NULL, NULL);
        return;
    }
    int32_t lifetime = (int32_t)(RESIGNED_LEASES * tracker->map->lease / SECOND) + 2;
    struct own_item item = {
        .flags = tracker->roll->id, .lifetime = lifetime, .value = {text, strlen(text)}};
    own_store(site->server, verb, key, item, NULL, NULL);
}

/* The caller frees it. `notes` may be NULL. */
static char *write_roll(const struct roll_entry *self, const struct roll_notes *notes)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    write_entry(out, self);
    if (notes)
        fprintf(out, "%% %u %u %u %" PRIu64 "\n", notes->servers_swept, notes->servers_to_sweep,
                notes->refilled_percent, notes->keys_moved);
    for (size_t i = 0; notes && i < MIN(notes->waits.count, WAITS_MAX); i++)
        fprintf(out, "! %s\t%s\n", notes->waits.list[i].name, notes->waits.list[i].reason);
    fclose(out);
    return allocated(text);
}

static void call(struct tracker *tracker, const struct roll_entry *self)
{
    struct roll *roll = tracker->roll;
    if (!roll->leads)
        memset(&roll->notes, 0, sizeof roll->notes);
    roll->leads = roll->has_leader = true;
    roll->id = map_random_id();
    char *text = write_roll(self, &roll->notes);
    FOR_EACH_ROLL_SITE (tracker) {
        send_text(site, VERB_SET, text);
        tracker_hurry(tracker, 0);
    }
    free(text);
}

static void stop_leading(struct tracker *tracker)
{
    struct roll *roll = tracker->roll;
    FOR_EACH_ROLL_SITE (tracker)
        if (roll->leads && site->roll.id == roll->id)
            send_text(site, VERB_DELETE, NULL);
    roll->leads = false;
    roll_entries_clear(&roll->complete);
}

void roll_resign(struct tracker *tracker)
{
    stop_leading(tracker);
    tracker->roll->resigned_until = clock_now() + RESIGNED_LEASES * tracker->map->lease;
}

static bool goes_before(const struct roll_entry *a, const struct roll_entry *b)
{
    return a->is_forced != b->is_forced ? a->is_forced : a->id > b->id;
}

/* A leader calls again after a lease. */
static bool find_caller(const struct site *site, struct roll_entry *caller)
{
    uint64_t lease = site->tracker->map->lease;
    return site->roll.id && clock_now() < site->roll.since + 2 * lease &&
           read_entry(site->roll.text, caller) && caller->id != identity.id;
}

/* The site with the call of the foremost other proxy, or NULL. */
static const struct site *find_rival(const struct tracker *tracker, struct roll_entry *rival)
{
    const struct site *found = NULL;
    FOR_EACH_ROLL_SITE (tracker) {
        struct roll_entry caller;
        if (find_caller(site, &caller) && (!found || goes_before(&caller, rival))) {
            found = site;
            *rival = caller;
        }
    }
    return found;
}

static bool has_news(const struct tracker *tracker, const struct roll_entries *entries,
                     const struct roll_entry *self)
{
    const struct roll_entry *earlier = roll_entries_find(entries, self->id);
    if (earlier || !entries->is_cut_short || outages_name_us(tracker))
        return !earlier || !say_the_same(earlier, self);
    for (size_t i = 0; i < entries->count; i++)
        if (say_the_same(&entries->list[i], self))
            return false;
    return true;
}

static void answer(struct tracker *tracker, const struct roll_entry *self)
{
    char *line = write_roll(self, NULL);
    FOR_EACH_ROLL_SITE (tracker) {
        struct roll_entry caller;
        struct roll_entries entries = {0};
        if (!find_caller(site, &caller))
            continue;
        read_roll(site->roll.text, &entries, NULL);
        if (has_news(tracker, &entries, self))
            send_text(site, VERB_APPEND, line);
        roll_entries_clear(&entries);
    }
    free(line);
}

static void go_on_leading(struct tracker *tracker, const struct roll_entry *self)
{
    struct roll *roll = tracker->roll;
    uint64_t since = 0;
    bool has_change = false;
    FOR_EACH_ROLL_SITE (tracker) {
        if (site->roll.id == roll->id) {
            since = MAX(since, site->roll.since);
            has_change |= read_roll(site->roll.text, &roll->present, NULL);
        }
    }
    roll_entries_add(&roll->present, self);
    roll->since = since;
    roll->age = since ? tracker->round_began - MIN(since, tracker->round_began) : 0;
    /* A line that has changed may have stood for proxies that left themselves out. */
    bool is_spoilt = since == 0 || (has_change && roll->present.is_cut_short);
    if (!is_spoilt && roll->age < tracker->map->lease) {
        tracker_hurry(tracker, since + tracker->map->lease);
        return;
    }
    if (!is_spoilt) {
        roll_entries_clear(&roll->complete);
        for (size_t i = 0; i < roll->present.count; i++)
            roll_entries_add(&roll->complete, &roll->present.list[i]);
    }
    call(tracker, self);
}

void roll_advance(struct tracker *tracker, bool has_work)
{
    struct roll *roll = tracker->roll;
    struct roll_entry self = describe_self(tracker);
    struct roll_entry rival = {0};
    const struct site *rival_site = find_rival(tracker, &rival);
    roll_entries_clear(&roll->present);
    roll->since = roll->age = 0;
    if (roll->leads && (!has_work || (rival_site && goes_before(&rival, &self))))
        stop_leading(tracker);
    bool takes_over = roll->leads || (self.is_forced && !rival.is_forced);
    roll->has_leader = roll->leads || rival_site;

    if (roll->leads && !rival_site) {
        go_on_leading(tracker, &self);
    } else if (has_work && clock_now() >= roll->resigned_until && (!rival_site || takes_over)) {
        call(tracker, &self);
    } else if (rival_site) {
        memset(&roll->notes, 0, sizeof roll->notes);
        read_roll(rival_site->roll.text, &roll->present, &roll->notes);
        roll->since = rival_site->roll.since;
        roll->age = clock_now() - roll->since;
        answer(tracker, &self);
    }
    roll_entries_add(&roll->present, &self);
}
