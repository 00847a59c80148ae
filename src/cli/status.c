/* mcring status: what is wrong with a running proxy, and then how its pools stand. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/remote.h"
#include "cli/table.h"

enum { INDENT = 2 };

static struct figure age_of(const json_t *ring, const json_t *object, const char *name)
{
    return figure_of_age(number_in(ring, "now") - number_in(object, name));
}

static void print_findings(const json_t *ring, const char *list)
{
    FOR_EACH_ELEMENT (finding, json_object_get(ring, list)) {
        const char *severity = words_in(finding, "severity");
        enum style style = strcmp(severity, "critical") == 0  ? STYLE_BAD
                           : strcmp(severity, "warning") == 0 ? STYLE_WARNING
                                                              : STYLE_PLAIN;
        if (number_in(finding, "since") > 0)
            terminal_say(style, INDENT, "%s: %s (began %s ago)", severity,
                         words_in(finding, "text"), age_of(ring, finding, "since").text);
        else
            terminal_say(style, INDENT, "%s: %s", severity, words_in(finding, "text"));
    }
}

static void print_process(const json_t *ring, const char *name)
{
    size_t count = json_array_size(json_object_get(ring, "problems"));
    char verdict[32] = "all is well";
    if (count > 0)
        snprintf(verdict, sizeof verdict, "%zu problem%s", count, count == 1 ? "" : "s");
    terminal_say(STYLE_HEADING, INDENT, "mcring %s at %s: %s", words_in(ring, "version"), name,
                 verdict);
    print_findings(ring, "problems");
    print_findings(ring, "notices");

    const json_t *traffic = json_object_get(ring, "traffic");
    putchar('\n');
    terminal_say(STYLE_PLAIN, INDENT, "Up for %s. Clients: %.0f. Requests: %s, of which %s failed.",
                 age_of(ring, ring, "started_at").text, number_in(traffic, "clients"),
                 figure_of_count(number_in(traffic, "requests")).text,
                 figure_of_count(number_in(traffic, "errors")).text);
}

static const char *outcome_of(const json_t *ring, const json_t *reload)
{
    if (!flag_in(reload, "ok"))
        return "failed";
    FOR_EACH_ELEMENT (pool, json_object_get(ring, "pools"))
        if (json_is_false(json_object_get(json_object_get(pool, "change"), "in_force")))
            return "loaded";
    return "applied";
}

static void print_reload(const json_t *ring)
{
    const json_t *reload = json_object_get(ring, "last_reload");
    if (!json_is_object(reload))
        terminal_say(STYLE_PLAIN, INDENT, "Last reload: none.");
    else
        terminal_say(STYLE_PLAIN, INDENT, "Last reload: %s %s ago.", outcome_of(ring, reload),
                     age_of(ring, reload, "at").text);
    for (const char *line = words_in(reload, "message"); *line; line += strspn(line, "\n")) {
        int length = (int)strcspn(line, "\n");
        terminal_say(STYLE_PLAIN, 2 * INDENT, "%*s%.*s", INDENT, "", length, line);
        line += length;
    }
}

static void print_group(const json_t *group)
{
    if (!json_is_object(group))
        return;
    const char *leader = text_in(group, "leader");
    terminal_say(STYLE_PLAIN, INDENT, "Group %s: %s, at change %.0f. Members: %.0f. Leader: %s.",
                 words_in(group, "group"), words_in(group, "stage"), number_in(group, "change"),
                 number_in(group, "member_count"), leader ? leader : "none");
}

static const struct column server_columns[] = {
    {"SERVER", "name", NULL},
    {"ADDRESS", "address", NULL},
    {"HEALTH", "health", NULL},
    {"SHARE", "share", figure_of_share},
    {"REQUESTS", "requests", figure_of_count},
    {"FAILED", "failed", figure_of_count},
    {0},
};

/* `role` stands in for the share of a server that owns no keys of the pool. */
static void add_servers(json_t *rows, const json_t *servers, const char *role)
{
    FOR_EACH_ELEMENT (server, servers) {
        const char *degraded = text_in(server, "degraded");
        const char *presence = words_in(server, "presence");
        json_t *row = json_copy(server);
        put(row, "bad", json_boolean(!flag_in(server, "up")));
        put(row, "warning", json_boolean(degraded));
        if (*presence && strcmp(presence, "in") != 0)
            put(row, "health", json_sprintf("%s, %s", words_in(server, "health"), presence));
        else if (degraded)
            put(row, "health", json_string(degraded));
        if (role)
            put(row, "share", json_string(role));
        put(row, "failed",
            json_real(number_in(server, "errors") + number_in(server, "refused") +
                      number_in(server, "error_replies")));
        json_array_append_new(rows, row);
    }
}

/* The findings name only the first few of many servers. */
static void print_remarks(const json_t *servers)
{
    FOR_EACH_ELEMENT (server, servers) {
        const char *name = words_in(server, "name");
        const json_t *is_safe = json_object_get(server, "safe_to_switch_off");
        if (text_in(server, "cause"))
            terminal_say(STYLE_PLAIN, INDENT, "%s: %s.", name, text_in(server, "cause"));
        if (text_in(server, "symptom"))
            terminal_say(STYLE_PLAIN, INDENT, "%s: %s.", name, text_in(server, "symptom"));
        /* Its name may have passed to another address. */
        const char *address = words_in(server, "address");
        if (json_is_boolean(is_safe))
            terminal_say(STYLE_PLAIN, INDENT, "%s%s%s: %s.", strcmp(name, address) ? name : "",
                         strcmp(name, address) ? " at " : "", address,
                         json_is_true(is_safe) ? "safe to switch off" : "still needed");
    }
}

/* What it waits for is among the problems. */
static void print_change(const json_t *pool)
{
    const json_t *change = json_object_get(pool, "change");
    const char *leader = text_in(change, "leader");
    if (json_is_object(change))
        terminal_say(STYLE_PLAIN, INDENT, "Change: %s. Leader: %s.%s", words_in(change, "step"),
                     leader ? leader : "none",
                     flag_in(pool, "file_differs") ? " This proxy's file is not in force." : "");
}

static void print_handover(const json_t *ring, const json_t *pool)
{
    const json_t *handover = json_object_get(pool, "handover");
    const json_t *last = json_object_get(pool, "last_handover");
    const json_t *shown = json_is_object(handover) ? handover : last;
    if (!json_is_object(shown))
        return;
    char stand[128];
    if (shown == last)
        snprintf(stand, sizeof stand, "ended %s ago", age_of(ring, last, "ended_at").text);
    else if (json_is_number(json_object_get(handover, "seconds_left")))
        snprintf(stand, sizeof stand, "%s, for %s more", words_in(handover, "phase"),
                 figure_of_age(number_in(handover, "seconds_left")).text);
    else
        snprintf(stand, sizeof stand, "%s", words_in(handover, "phase"));
    terminal_say(STYLE_PLAIN, INDENT, "Hand-over: %s. Keys moved: %.0f. Sweep: %s.", stand,
                 number_in(shown, "keys_moved"),
                 words_in(json_object_get(shown, "sweep"), "state"));
}

static void print_mirror(const json_t *mirror)
{
    if (!json_is_object(mirror))
        return;
    terminal_say(STYLE_PLAIN, INDENT, "Mirror: pool %s gets %g%% of the keys.",
                 words_in(mirror, "pool"), 100 * number_in(mirror, "share"));
    const json_t *recent = json_object_get(mirror, "recent");
    double compared = number_in(recent, "compared");
    const json_t *hits = json_object_get(recent, "hits");
    if (compared > 0)
        terminal_say(STYLE_PLAIN, INDENT,
                     "Of %.0f reads in the last minute, %.1f%% hit here and %.1f%% there.",
                     compared, 100 * number_in(hits, "source") / compared,
                     100 * number_in(hits, "mirror") / compared);
}

static void print_pool(const json_t *ring, const json_t *pool)
{
    const json_t *servers = json_object_get(pool, "servers");
    const json_t *handover = json_object_get(pool, "handover");
    size_t up = 0;
    FOR_EACH_ELEMENT (server, servers)
        up += flag_in(server, "up");
    putchar('\n');
    terminal_say(STYLE_HEADING, INDENT, "Pool %s: %zu of %zu up, fingerprint %s",
                 words_in(pool, "name"), up, json_array_size(servers),
                 words_in(pool, "fingerprint"));

    json_t *rows = json_array();
    add_servers(rows, servers, NULL);
    add_servers(rows, json_object_get(handover, "removed"), "removed");
    add_servers(rows, json_object_get(handover, "joining"), "joining");
    add_servers(rows, json_object_get(pool, "proposed"), "proposed");
    table_print(server_columns, rows, SIZE_MAX);
    print_remarks(rows);
    json_decref(rows);
    print_remarks(json_object_get(json_object_get(pool, "last_handover"), "removed"));
    print_change(pool);
    print_handover(ring, pool);
    print_mirror(json_object_get(pool, "mirror"));
}

static int show_status(struct remote *remote)
{
    json_t *ring = remote_get(remote, "/ring", "problems");
    if (!ring)
        return remote_fail(remote);
    if (remote->options[0]) {
        json_dumpf(ring, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    } else {
        print_process(ring, remote->name);
        print_reload(ring);
        print_group(json_object_get(ring, "group"));
        FOR_EACH_ELEMENT (pool, json_object_get(ring, "pools"))
            print_pool(ring, pool);
    }
    bool is_well = json_array_size(json_object_get(ring, "problems")) == 0;
    json_decref(ring);
    return is_well ? STATUS_SUCCESS : STATUS_FAILURE;
}

int cli_status(int argc, char **argv)
{
    static const struct option options[REMOTE_OPTIONS_MAX] = {{.name = "json"}};
    return remote_run(argc, argv, options, show_status);
}
