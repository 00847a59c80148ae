/* mcring top: a live view of a running proxy's servers, rules, clients and keys. */
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/remote.h"
#include "cli/table.h"

#define CLEAR_SCREEN "\033[H\033[J"
enum { INTERVAL_MS = 1000, PIPED_ROWS = 10, PROBLEMS_SHOWN = 2 };
enum section { SERVERS, RULES, CLIENTS, HOT_KEYS, HEAVY_KEYS, SLOW_REQUESTS, SECTION_COUNT };

static const struct column columns[SECTION_COUNT][TABLE_COLUMNS_MAX] = {
    [SERVERS] = {{"SERVER", "name", NULL},
                 {"POOL", "pool", NULL},
                 {"HEALTH", "health", NULL},
                 {"REQ/S", "requests", figure_of_count},
                 {"ERR/S", "failures", figure_of_count},
                 {"QUEUE", "queue_depth", figure_of_count},
                 {"MEAN", "mean", figure_of_duration},
                 {"IN/S", "bytes_in", figure_of_count},
                 {"OUT/S", "bytes_out", figure_of_count}},
    [RULES] = {{"RULE", "name", NULL},
               {"ACCESS", "access", NULL},
               {"MAX-REQ/S", "requests_per_second", figure_of_count},
               {"MAX-BYTES/S", "bytes_per_second", figure_of_count},
               {"REQ/S", "requests", figure_of_count},
               {"REFUSED/S", "refused", figure_of_count},
               {"HELD", "held_seconds", figure_of_count}}, /* the mean number that wait */
    [CLIENTS] = {{"CLIENT", "address", NULL},
                 {"USER", "user", NULL},
                 {"REQ/S", "requests_per_second", figure_of_count},
                 {"BYTES/S", "bytes_per_second", figure_of_count},
                 {"IN", "bytes_in", figure_of_count},
                 {"OUT", "bytes_out", figure_of_count},
                 {"BUFFERED", "buffered_bytes", figure_of_count},
                 {"AGE", "age_seconds", figure_of_age}},
    [HOT_KEYS] = {{"HOT-KEY", "key", NULL},
                  {"SERVER", "server", NULL},
                  {"REQ/S", "per_second", figure_of_count}},
    [HEAVY_KEYS] = {{"HEAVY-KEY", "key", NULL},
                    {"SERVER", "server", NULL},
                    {"BYTES/S", "bytes_per_second", figure_of_count},
                    {"SIZE", "size", figure_of_count},
                    {"CLIENT", "client", NULL}},
    [SLOW_REQUESTS] = {{"SLOW-KEY", "key", NULL},
                       {"SERVER", "server", NULL},
                       {"COMMAND", "command", NULL},
                       {"OUTCOME", "outcome", NULL},
                       {"TIME", "seconds", figure_of_duration},
                       {"AGO", "age_seconds", figure_of_age},
                       {"CLIENT", "client", NULL}},
};

/* Rates come from two of these. */
struct reading {
    json_t *ring;
    uint64_t at;
};

static struct termios keyboard;
static bool has_keyboard;

static double growth(const json_t *now, const json_t *before, const char *name)
{
    return before ? fmax(number_in(now, name) - number_in(before, name), 0) : 0;
}

/* Of an element of another array. The order seldom changes, so it starts at that one's `index`. */
static const json_t *find_namesake(const json_t *array, const json_t *like, size_t index)
{
    for (size_t step = 0, count = json_array_size(array); step < count; step++) {
        const json_t *element = json_array_get(array, (index + step) % count);
        if (strcmp(words_in(element, "name"), words_in(like, "name")) == 0)
            return element;
    }
    return NULL;
}

/* A copy of a server or a rule, in which each total has become its rate. */
static json_t *with_rates(json_t *now, const json_t *before, double seconds)
{
    static const char *const totals[] = {"requests", "errors",    "error_replies", "refused",
                                         "bytes_in", "bytes_out", "wait_seconds",  "held_seconds"};
    json_t *row = json_copy(now);
    for (size_t i = 0; i < ARRAY_LENGTH(totals); i++)
        put(row, totals[i], json_real(growth(now, before, totals[i]) / seconds));
    return row;
}

/* Takes over `row`. Rows are in the falling order of the first of `fields` in which they differ. */
static void insert_in_order(json_t *rows, json_t *row, const char *const *fields)
{
    size_t low = 0, high = json_array_size(rows);
    while (low < high) {
        size_t middle = (low + high) / 2;
        double lead = 0;
        for (const char *const *field = fields; *field && lead == 0; field++)
            lead = number_in(row, *field) - number_in(json_array_get(rows, middle), *field);
        if (lead > 0)
            high = middle;
        else
            low = middle + 1;
    }
    json_array_insert_new(rows, low, row);
}

static json_t *describe_server(json_t *now, const json_t *before, double seconds)
{
    json_t *row = with_rates(now, before, seconds);
    /* A request for a server that is down fails without being sent. */
    double failures =
        number_in(row, "errors") + number_in(row, "refused") + number_in(row, "error_replies");
    double answered = growth(now, before, "requests") - growth(now, before, "errors") -
                      number_in(now, "queue_depth") + number_in(before, "queue_depth");
    double waited = growth(now, before, "wait_seconds");
    put_count(row, "down", !flag_in(now, "up"));
    put(row, "failures", json_real(failures));
    put(row, "bad", json_boolean(!flag_in(now, "up")));
    put(row, "warning", json_boolean(failures > 0 || text_in(now, "degraded")));
    if (text_in(now, "degraded"))
        put(row, "health", json_string(text_in(now, "degraded")));
    if (answered > 0 && waited > 0)
        put(row, "mean", json_real(waited / answered));
    return row;
}

static json_t *list_servers(const json_t *now, const json_t *before, double seconds)
{
    static const char *const order[] = {"down", "failures", "wait_seconds", "queue_depth", NULL};
    json_t *rows = json_array();
    FOR_EACH_ELEMENT (pool, json_object_get(now, "pools")) {
        const json_t *earlier = json_object_get(
            find_namesake(json_object_get(before, "pools"), pool, pool_index), "servers");
        FOR_EACH_ELEMENT (server, json_object_get(pool, "servers")) {
            json_t *row =
                describe_server(server, find_namesake(earlier, server, server_index), seconds);
            json_object_set(row, "pool", json_object_get(pool, "name"));
            insert_in_order(rows, row, order);
        }
    }
    return rows;
}

static json_t *list_rules(const json_t *now, const json_t *before, double seconds)
{
    static const char *const order[] = {"held_seconds", "refused", "requests", NULL};
    const json_t *earlier = json_object_get(before, "rules");
    json_t *rows = json_array();
    FOR_EACH_ELEMENT (rule, json_object_get(now, "rules")) {
        json_t *row = with_rates(rule, find_namesake(earlier, rule, rule_index), seconds);
        put(row, "warning",
            json_boolean(number_in(row, "refused") + number_in(row, "held_seconds") > 0));
        insert_in_order(rows, row, order);
    }
    return rows;
}

/* Fills the tables after RULES, as far as the proxy gives them. Returns how many there are. */
static size_t list_guarded(struct remote *remote, json_t *tables[SECTION_COUNT])
{
    json_t *clients = remote_get(remote, "/clients?sort=rate&limit=50", "clients");
    json_t *keys = clients ? remote_get(remote, "/hotkeys", "keys") : NULL;
    json_t *slow = keys ? remote_get(remote, "/slow", "requests") : NULL;
    size_t count = !clients ? CLIENTS : !keys ? HOT_KEYS : !slow ? SLOW_REQUESTS : SECTION_COUNT;
    tables[CLIENTS] = json_incref(json_object_get(clients, "clients"));
    tables[HOT_KEYS] = json_incref(json_object_get(keys, "keys"));
    tables[HEAVY_KEYS] = json_incref(json_object_get(keys, "heaviest"));
    tables[SLOW_REQUESTS] = json_incref(json_object_get(slow, "requests"));
    FOR_EACH_ELEMENT (host, json_object_get(clients, "hosts"))
        insert_in_order(tables[CLIENTS], json_incref(host),
                        (const char *const[]){"bytes_per_second", NULL});
    json_decref(clients);
    json_decref(keys);
    json_decref(slow);
    return count;
}

/* Frees `text`. */
static void print_line(enum style style, char *text)
{
    char *safe = terminal_text(text);
    terminal_set_style(style);
    terminal_print_within(safe, terminal_width());
    terminal_set_style(STYLE_PLAIN);
    putchar('\n');
    free(safe);
    free(text);
}

/* Returns how many lines it took. */
static int print_summary(const char *name, const json_t *now, const json_t *before, double seconds)
{
    const json_t *traffic = json_object_get(now, "traffic");
    const json_t *earlier = json_object_get(before, "traffic");
    double hits = growth(traffic, earlier, "hits");
    double reads = hits + growth(traffic, earlier, "misses");
    struct figure hit_rate = {"no"};
    if (reads > 0)
        snprintf(hit_rate.text, sizeof hit_rate.text, "%.0f%%", 100 * hits / reads);
    print_line(STYLE_HEADING,
               xasprintf("%s: %s requests/s, %s errors/s, %s hits, %s clients", name,
                         figure_of_count(growth(traffic, earlier, "requests") / seconds).text,
                         figure_of_count(growth(traffic, earlier, "errors") / seconds).text,
                         hit_rate.text, figure_of_count(number_in(traffic, "clients")).text));

    const json_t *problems = json_object_get(now, "problems");
    size_t count = json_array_size(problems);
    size_t shown = MIN(count, PROBLEMS_SHOWN);
    for (size_t i = 0; i < shown; i++) {
        if (i + 1 == shown && count > shown)
            print_line(STYLE_BAD, xasprintf("%zu more problems: see `mcring status`", count - i));
        else
            print_line(STYLE_BAD, terminal_text(text_in(json_array_get(problems, i), "text")));
    }
    return 1 + (int)shown;
}

/* In a terminal, the tables take rows in turn until the screen is full. */
static void print_tables(json_t *const *tables, size_t count, int lines)
{
    size_t limits[SECTION_COUNT] = {0};
    bool is_piped = terminal_height() == INT_MAX;
    bool has_rules = json_array_size(tables[RULES]) > 0;
    lines -= 2 * ((int)count - !has_rules);
    for (int round = 0, rounds = is_piped ? 0 : lines; round < rounds; round++) {
        for (size_t i = 0; i < count && lines > 0; i++) {
            if (limits[i] < json_array_size(tables[i])) {
                limits[i]++;
                lines--;
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (i == RULES && !has_rules)
            continue;
        putchar('\n');
        table_print(columns[i], tables[i],
                    !is_piped      ? limits[i]
                    : i == SERVERS ? SIZE_MAX
                                   : PIPED_ROWS);
    }
}

/* Returns whether nothing is missing. */
static bool print_frame(struct remote *remote, struct reading now, struct reading before,
                        const char *start)
{
    double seconds = (double)(now.at - before.at) / SECOND;
    json_t *tables[SECTION_COUNT] = {list_servers(now.ring, before.ring, seconds),
                                     list_rules(now.ring, before.ring, seconds)};
    size_t count = list_guarded(remote, tables);

    fputs(start, stdout);
    /* The last line is the cursor's. */
    int lines = terminal_height() - 1 - print_summary(remote->name, now.ring, before.ring, seconds);
    if (count < SECTION_COUNT)
        lines -= terminal_say(STYLE_WARNING, 0, "%s", remote->error);
    print_tables(tables, count, lines);
    for (size_t i = 0; i < count; i++)
        json_decref(tables[i]);
    return count == SECTION_COUNT;
}

static void release_keyboard(void)
{
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &keyboard);
}

static void on_signal(int number)
{
    release_keyboard();
    signal(number, SIG_DFL);
    raise(number);
}

/* So that `q` needs no Enter. */
static void take_keyboard(void)
{
    has_keyboard = tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &keyboard) == 0;
    if (!has_keyboard)
        return;
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++)
        signal(signals[i], on_signal);
    struct termios raw = keyboard;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VSUSP] = _POSIX_VDISABLE; /* the shell would be left without an echo */
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

/* False if the user quits meanwhile. */
static bool wait_for_next_frame(void)
{
    uint64_t end = clock_refresh() + INTERVAL_MS * MILLISECOND;
    struct pollfd input = {.fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};
    while (clock_refresh() < end) {
        char key;
        if (poll(&input, 1, (int)((end - clock_now()) / MILLISECOND) + 1) > 0 &&
            (read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
            return false;
    }
    return true;
}

static struct reading take_reading(struct remote *remote)
{
    json_t *ring = remote_get(remote, "/ring", "pools");
    return (struct reading){ring, clock_refresh()};
}

/* A proxy that has answered once may be restarting, so a later failure is shown and no more. */
static int watch(struct remote *remote)
{
    /* A frame that is written at once does not flicker. */
    static char buffer[64 << 10];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    bool once = remote->options[0] != NULL;
    struct reading before = take_reading(remote);
    if (!before.ring)
        return remote_fail(remote);
    bool redraws = !once && terminal_height() != INT_MAX;
    if (redraws)
        take_keyboard();
    const char *start = redraws ? CLEAR_SCREEN : "";
    bool is_whole = true;
    while (wait_for_next_frame()) {
        struct reading now = take_reading(remote);
        is_whole = now.ring && print_frame(remote, now, before, start);
        if (now.ring) {
            json_decref(before.ring);
            before = now;
        } else {
            fputs(start, stdout);
            terminal_say(STYLE_BAD, 2, "%s", remote->error);
        }
        if (fflush(stdout) != 0 || once)
            break;
        start = redraws ? CLEAR_SCREEN : "\n";
    }
    release_keyboard();
    json_decref(before.ring);
    return once && !is_whole ? STATUS_FAILURE : STATUS_SUCCESS;
}

int cli_top(int argc, char **argv)
{
    static const struct option options[REMOTE_OPTIONS_MAX] = {{.name = "once"}};
    return remote_run(argc, argv, options, watch);
}
