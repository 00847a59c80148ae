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

static void attendees_clear(struct attendees *attendees)
{
    free(attendees->list);
    *attendees = (struct attendees){0};
}

void roll_free(struct roll *roll)
{
    attendees_clear(&roll->present);
    attendees_clear(&roll->complete);
    free(roll);
}

static size_t bit_of(const struct site *site)
{
    const char *address = site->server->address.text;
    return XXH3_64bits(address, strlen(address)) % (size_t)(64 * FAILING_WORDS);
}

bool attendee_fails(const struct attendee *attendee, const struct site *site)
{
    return attendee->failing[bit_of(site) / 64] >> bit_of(site) % 64 & 1;
}

const struct attendee *attendees_find(const struct attendees *attendees, uint32_t id)
{
    for (size_t i = 0; i < attendees->count; i++)
        if (attendees->list[i].id == id)
            return &attendees->list[i];
    return NULL;
}

bool attendees_reach(const struct attendees *attendees, const struct site *site)
{
    for (size_t i = 0; i < attendees->count; i++)
        if (!attendee_fails(&attendees->list[i], site))
            return true;
    return false;
}

static bool say_the_same(const struct attendee *a, const struct attendee *b)
{
    return a->file_id == b->file_id && a->is_forced == b->is_forced &&
           a->has_written == b->has_written && a->asks == b->asks &&
           memcmp(a->failing, b->failing, sizeof a->failing) == 0;
}

/* A later line of one proxy replaces its earlier one. Returns whether it says something else. */
static bool attendees_add(struct attendees *attendees, const struct attendee *attendee)
{
    const struct attendee *earlier = attendees_find(attendees, attendee->id);
    bool differs = earlier && !say_the_same(earlier, attendee);
    if (earlier) {
        attendees->list[earlier - attendees->list] = *attendee;
    } else if (attendees->count < LINES_MAX) {
        attendees->list = xreallocarray(attendees->list, attendees->count + 1, sizeof *attendee);
        attendees->list[attendees->count++] = *attendee;
    }
    attendees->is_cut_short = attendees->count >= LINES_WANTED;
    return differs;
}

static struct attendee describe_self(const struct follower *follower)
{
    struct attendee self = {.id = identity.id,
                            .file_id = follower->file_id,
                            .has_written = follower->domain->lease.is_written,
                            .is_forced = follower->wish.is_forced && !follower->is_wish_spent};
    memcpy(self.name, identity.name, sizeof self.name);
    FOR_EACH_SITE (follower) {
        if (site_fails(site))
            self.failing[bit_of(site) / 64] |= UINT64_C(1) << bit_of(site) % 64;
        self.asks |= outages_need(follower, site);
    }
    return self;
}

static void write_attendee(FILE *out, const struct attendee *attendee)
{
    const uint64_t *failing = attendee->failing;
    fprintf(out, LINE_FORMAT(PRI) " %s\n", attendee->id, attendee->file_id, attendee->is_forced,
            attendee->has_written, attendee->asks, failing[0], failing[1], failing[2], failing[3],
            attendee->name);
}

/* Whoever can write to a server can write these lines, and they end up in the log and in JSON. */
static void copy_printable(char *out, size_t size, const char *text, size_t length)
{
    length = MIN(length, size - 1);
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    out[length] = '\0';
}

static bool read_attendee(const char *text, struct attendee *attendee)
{
    char line[2 * sizeof *attendee];
    copy_printable(line, sizeof line, text, strcspn(text, "\n"));
    int is_forced, has_written, asks, name = 0;
    *attendee = (struct attendee){0};
    uint64_t *failing = attendee->failing;
    /* NOLINTNEXTLINE(cert-err34-c): a number that overflows only makes the advice wrong */
    sscanf(line, LINE_FORMAT(SCN) "%n", &attendee->id, &attendee->file_id, &is_forced, &has_written,
           &asks, &failing[0], &failing[1], &failing[2], &failing[3], &name);
    if (name == 0 || line[name++] != ' ')
        return false;
    attendee->is_forced = is_forced;
    attendee->has_written = has_written;
    attendee->asks = asks;
    snprintf(attendee->name, sizeof attendee->name, "%s", line + name);
    return true;
}

static void read_note(const char *line, struct roll_notes *notes)
{
    size_t name_end = strcspn(line, "\t\n");
    if (line[0] == '%') {
        char *end;
        notes->servers_swept = (unsigned)strtoul(line + 1, &end, 10);
        notes->servers_to_sweep = (unsigned)strtoul(end, &end, 10);
        notes->refilled_percent = (unsigned)(strtoul(end, NULL, 10) % 100);
    } else if (line[0] == '!' && name_end > 2 && line[name_end] == '\t' &&
               notes->waits.count < WAITS_MAX) {
        struct wait *wait = &notes->waits.list[notes->waits.count++];
        const char *reason = line + name_end + 1;
        copy_printable(wait->name, sizeof wait->name, line + 2, name_end - 2);
        copy_printable(wait->reason, sizeof wait->reason, reason, strcspn(reason, "\n"));
    }
}

/* Returns whether some proxy has changed what it says. `notes` may be NULL. */
static bool read_roll(const char *text, struct attendees *attendees, struct roll_notes *notes)
{
    bool has_change = false;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        struct attendee attendee;
        if (read_attendee(line, &attendee))
            has_change |= attendees_add(attendees, &attendee);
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

#define FOR_EACH_ROLL_SITE(follower) \
    FOR_EACH_SITE (follower)         \
        if (site->roll.has_answered && site->has_answered)

static void send_text(struct site *site, enum verb verb, const char *text)
{
    const struct follower *follower = site->follower;
    char key[OWN_KEY_SIZE];
    follower_key(key, ROLL_SUFFIX);
    if (verb == VERB_DELETE) {
        own_send(site->server, verb, key, NULL, NULL);
        return;
    }
    int32_t lifetime = (int32_t)(RESIGNED_LEASES * follower->map->lease / SECOND) + 2;
    struct own_item item = {
        .flags = follower->roll->id, .lifetime = lifetime, .value = {text, strlen(text)}};
    own_store(site->server, verb, key, item, NULL, NULL);
}

/* The caller frees it. `notes` may be NULL. */
static char *write_roll(const struct attendee *self, const struct roll_notes *notes)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    write_attendee(out, self);
    if (notes)
        fprintf(out, "%% %u %u %u\n", notes->servers_swept, notes->servers_to_sweep,
                notes->refilled_percent);
    for (size_t i = 0; notes && i < MIN(notes->waits.count, WAITS_MAX); i++)
        fprintf(out, "! %s\t%s\n", notes->waits.list[i].name, notes->waits.list[i].reason);
    fclose(out);
    return allocated(text);
}

static void call(struct follower *follower, const struct attendee *self)
{
    struct roll *roll = follower->roll;
    if (!roll->leads)
        memset(&roll->notes, 0, sizeof roll->notes);
    roll->leads = roll->has_leader = true;
    roll->id = map_random_id();
    char *text = write_roll(self, &roll->notes);
    FOR_EACH_ROLL_SITE (follower) {
        send_text(site, VERB_SET, text);
        follower_hurry(follower, 0);
    }
    free(text);
}

static void stop_leading(struct follower *follower)
{
    struct roll *roll = follower->roll;
    FOR_EACH_ROLL_SITE (follower)
        if (roll->leads && site->roll.id == roll->id)
            send_text(site, VERB_DELETE, NULL);
    roll->leads = false;
    attendees_clear(&roll->complete);
}

void roll_resign(struct follower *follower)
{
    stop_leading(follower);
    follower->roll->resigned_until = clock_now() + RESIGNED_LEASES * follower->map->lease;
}

static bool goes_before(const struct attendee *a, const struct attendee *b)
{
    return a->is_forced != b->is_forced ? a->is_forced : a->id > b->id;
}

/* A leader calls again after a lease. */
static bool find_caller(const struct site *site, struct attendee *caller)
{
    uint64_t lease = site->follower->map->lease;
    return site->roll.id && clock_now() < site->roll.since + 2 * lease &&
           read_attendee(site->roll.text, caller) && caller->id != identity.id;
}

/* The site with the call of the foremost other proxy, or NULL. */
static const struct site *find_rival(const struct follower *follower, struct attendee *rival)
{
    const struct site *found = NULL;
    FOR_EACH_ROLL_SITE (follower) {
        struct attendee caller;
        if (find_caller(site, &caller) && (!found || goes_before(&caller, rival))) {
            found = site;
            *rival = caller;
        }
    }
    return found;
}

static bool has_news(const struct follower *follower, const struct attendees *attendees,
                     const struct attendee *self)
{
    const struct attendee *earlier = attendees_find(attendees, self->id);
    if (earlier || !attendees->is_cut_short || outages_name_us(follower))
        return !earlier || !say_the_same(earlier, self);
    for (size_t i = 0; i < attendees->count; i++)
        if (say_the_same(&attendees->list[i], self))
            return false;
    return true;
}

static void answer(struct follower *follower, const struct attendee *self)
{
    char *line = write_roll(self, NULL);
    FOR_EACH_ROLL_SITE (follower) {
        struct attendee caller;
        struct attendees attendees = {0};
        if (!find_caller(site, &caller))
            continue;
        read_roll(site->roll.text, &attendees, NULL);
        if (has_news(follower, &attendees, self))
            send_text(site, VERB_APPEND, line);
        attendees_clear(&attendees);
    }
    free(line);
}

static void go_on_leading(struct follower *follower, const struct attendee *self)
{
    struct roll *roll = follower->roll;
    uint64_t since = 0;
    bool has_change = false;
    FOR_EACH_ROLL_SITE (follower) {
        if (site->roll.id == roll->id) {
            since = MAX(since, site->roll.since);
            has_change |= read_roll(site->roll.text, &roll->present, NULL);
        }
    }
    attendees_add(&roll->present, self);
    roll->age = since ? follower->round_began - MIN(since, follower->round_began) : 0;
    /* A line that has changed may have stood for proxies that left themselves out. */
    bool is_spoilt = since == 0 || (has_change && roll->present.is_cut_short);
    if (!is_spoilt && roll->age < follower->map->lease) {
        follower_hurry(follower, since + follower->map->lease);
        return;
    }
    if (!is_spoilt) {
        attendees_clear(&roll->complete);
        for (size_t i = 0; i < roll->present.count; i++)
            attendees_add(&roll->complete, &roll->present.list[i]);
    }
    call(follower, self);
}

void roll_tend(struct follower *follower, bool has_work)
{
    struct roll *roll = follower->roll;
    struct attendee self = describe_self(follower);
    struct attendee rival = {0};
    const struct site *rival_site = find_rival(follower, &rival);
    attendees_clear(&roll->present);
    roll->age = 0;
    if (roll->leads && (!has_work || (rival_site && goes_before(&rival, &self))))
        stop_leading(follower);
    bool takes_over = roll->leads || (self.is_forced && !rival.is_forced);
    roll->has_leader = roll->leads || rival_site;

    if (roll->leads && !rival_site) {
        go_on_leading(follower, &self);
    } else if (has_work && clock_now() >= roll->resigned_until && (!rival_site || takes_over)) {
        call(follower, &self);
    } else if (rival_site) {
        memset(&roll->notes, 0, sizeof roll->notes);
        read_roll(rival_site->roll.text, &roll->present, &roll->notes);
        roll->age = clock_now() - rival_site->roll.since;
        answer(follower, &self);
    }
    attendees_add(&roll->present, &self);
}
