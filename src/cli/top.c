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

/* Rates come from two of these. */
struct reading {
    json_t *ring;
    uint64_t at;
};

struct server_row {
    const json_t *pool;
    const json_t *now;
    const json_t *before;
};

static struct termios keyboard;
static bool has_keyboard;

static double growth(const json_t *now, const json_t *before, const char *name)
{
    return before ? fmax(number_in(now, name) - number_in(before, name), 0) : 0;
}

/* A request for a server that is down fails without being sent. */
static double failures(const struct server_row *row)
{
    return growth(row->now, row->before, "errors") + growth(row->now, row->before, "refused") +
           growth(row->now, row->before, "error_replies");
}

static const json_t *find_named(const json_t *array, const json_t *like)
{
    FOR_EACH_ELEMENT (element, array)
        if (strcmp(words_in(element, "name"), words_in(like, "name")) == 0)
            return element;
    return NULL;
}

/* Servers that are down, then those that fail requests, then those that are waited for most. */
static int by_trouble(const void *one, const void *other)
{
    const struct server_row *a = one, *b = other;
    const double differences[] = {
        flag_in(a->now, "up") - flag_in(b->now, "up"),
        failures(b) - failures(a),
        growth(b->now, b->before, "wait_seconds") - growth(a->now, a->before, "wait_seconds"),
        number_in(b->now, "queue_depth") - number_in(a->now, "queue_depth"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(differences); i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static void add_server(struct table *table, const struct server_row *row, double seconds)
{
    double requests = growth(row->now, row->before, "requests");
    double errors = growth(row->now, row->before, "errors");
    double answered = requests - errors - number_in(row->now, "queue_depth") +
                      number_in(row->before, "queue_depth");
    double waited = growth(row->now, row->before, "wait_seconds");
    table_add_row(table, !flag_in(row->now, "up")                             ? STYLE_BAD
                         : failures(row) > 0 || text_in(row->now, "degraded") ? STYLE_WARNING
                                                                              : STYLE_PLAIN);
    table_add_text(table, text_in(row->now, "name"));
    table_add_text(table, text_in(row->pool, "name"));
    table_add_text(table, text_in(row->now, text_in(row->now, "degraded") ? "degraded" : "health"));
    table_add_count(table, requests / seconds);
    table_add_count(table, failures(row) / seconds);
    table_add_count(table, number_in(row->now, "queue_depth"));
    table_add_text(table,
                   answered > 0 && waited > 0 ? figure_of_duration(waited / answered).text : NULL);
    table_add_count(table, growth(row->now, row->before, "bytes_in") / seconds);
    table_add_count(table, growth(row->now, row->before, "bytes_out") / seconds);
}

static struct table list_servers(const json_t *now, const json_t *before, double seconds)
{
    struct server_row *rows = NULL;
    size_t count = 0;
    FOR_EACH_ELEMENT (pool, json_object_get(now, "pools")) {
        const json_t *earlier =
            json_object_get(find_named(json_object_get(before, "pools"), pool), "servers");
        FOR_EACH_ELEMENT (server, json_object_get(pool, "servers")) {
            rows = xreallocarray(rows, count + 1, sizeof *rows);
            rows[count++] = (struct server_row){pool, server, find_named(earlier, server)};
        }
    }
    if (count > 0)
        qsort(rows, count, sizeof *rows, by_trouble);
    struct table table = table_new("SERVER POOL HEALTH >REQ/S >ERR/S >QUEUE >MEAN >IN/S >OUT/S");
    for (size_t i = 0; i < count; i++)
        add_server(&table, &rows[i], seconds);
    free(rows);
    return table;
}

struct rule_row {
    const json_t *rule;
    double requests, refused, held_seconds;
};

static int by_effect(const void *one, const void *other)
{
    const struct rule_row *a = one, *b = other;
    double difference = a->held_seconds != b->held_seconds ? b->held_seconds - a->held_seconds
                        : a->refused != b->refused         ? b->refused - a->refused
                                                           : b->requests - a->requests;
    return (difference > 0) - (difference < 0);
}

static void add_limit(struct table *table, const json_t *rule, const char *name)
{
    table_add_text(table,
                   number_in(rule, name) > 0 ? figure_of_count(number_in(rule, name)).text : NULL);
}

/* HELD is the mean number of connections that wait. */
static struct table list_rules(const json_t *now, const json_t *before, double seconds)
{
    struct rule_row *rows = xcalloc(json_array_size(now) + 1, sizeof *rows);
    json_t *by_name = allocated(json_object());
    FOR_EACH_ELEMENT (rule, before)
        json_object_set(by_name, words_in(rule, "name"), rule);
    size_t count = 0;
    FOR_EACH_ELEMENT (rule, now) {
        const json_t *earlier = json_object_get(by_name, words_in(rule, "name"));
        rows[count++] = (struct rule_row){rule, growth(rule, earlier, "requests"),
                                          growth(rule, earlier, "refused"),
                                          growth(rule, earlier, "held_seconds")};
    }
    json_decref(by_name);
    qsort(rows, count, sizeof *rows, by_effect);
    struct table table = table_new("RULE ACCESS >MAX-REQ/S >MAX-BYTES/S >REQ/S >REFUSED/S >HELD");
    for (const struct rule_row *row = rows; row < rows + count; row++) {
        table_add_row(&table, row->refused + row->held_seconds > 0 ? STYLE_WARNING : STYLE_PLAIN);
        table_add_text(&table, text_in(row->rule, "name"));
        table_add_text(&table, text_in(row->rule, "access"));
        add_limit(&table, row->rule, "requests_per_second");
        add_limit(&table, row->rule, "bytes_per_second");
        table_add_count(&table, row->requests / seconds);
        table_add_count(&table, row->refused / seconds);
        table_add_count(&table, row->held_seconds / seconds);
    }
    free(rows);
    return table;
}

static void add_client(struct table *table, const json_t *client)
{
    table_add_text(table, text_in(client, "address"));
    table_add_text(table, text_in(client, "user"));
    table_add_count(table, number_in(client, "requests_per_second"));
    table_add_count(table, number_in(client, "bytes_per_second"));
    if (!json_object_get(client, "age_seconds")) { /* a host has only rates */
        for (int i = 0; i < 4; i++)
            table_add_text(table, NULL);
        return;
    }
    table_add_count(table, number_in(client, "bytes_in"));
    table_add_count(table, number_in(client, "bytes_out"));
    table_add_count(table, number_in(client, "buffered_bytes"));
    table_add_text(table, figure_of_age(number_in(client, "age_seconds")).text);
}

static void add_hot_key(struct table *table, const json_t *key)
{
    table_add_key(table, key);
    table_add_text(table, text_in(key, "server"));
    table_add_count(table, number_in(key, "per_second"));
}

static void add_heavy_key(struct table *table, const json_t *key)
{
    table_add_key(table, key);
    table_add_text(table, text_in(key, "server"));
    table_add_count(table, number_in(key, "bytes_per_second"));
    table_add_count(table, number_in(key, "size"));
    table_add_text(table, text_in(key, "client"));
}

static void add_slow_request(struct table *table, const json_t *request)
{
    table_add_key(table, request);
    table_add_text(table, text_in(request, "server"));
    table_add_text(table, text_in(request, "command"));
    table_add_text(table, text_in(request, "outcome"));
    table_add_text(table, figure_of_duration(number_in(request, "seconds")).text);
    table_add_text(table, figure_of_age(number_in(request, "age_seconds")).text);
    table_add_text(table, text_in(request, "client"));
}

/* Puts each host among the connections, by its rate. */
static void merge_hosts(json_t *answer)
{
    json_t *clients = json_object_get(answer, "clients");
    size_t place = 0;
    FOR_EACH_ELEMENT (host, json_object_get(answer, "hosts")) {
        while (place < json_array_size(clients) &&
               number_in(json_array_get(clients, place), "bytes_per_second") >
                   number_in(host, "bytes_per_second"))
            place++;
        json_array_insert(clients, place++, host);
    }
}

/* Fills the tables after RULES, as far as the proxy gives them. Returns how many there are. */
static size_t list_guarded(struct remote *remote, struct table tables[SECTION_COUNT])
{
    static const struct {
        const char *route; /* or NULL for that of the last */
        const char *field;
        const char *headings;
        void (*add)(struct table *table, const json_t *row);
    } sources[SECTION_COUNT] = {
        [CLIENTS] = {"/clients?sort=rate&limit=50", "clients",
                     "CLIENT USER >REQ/S >BYTES/S >IN >OUT >BUFFERED >AGE", add_client},
        [HOT_KEYS] = {"/hotkeys", "keys", "HOT-KEY SERVER >REQ/S", add_hot_key},
        [HEAVY_KEYS] = {NULL, "heaviest", "HEAVY-KEY SERVER >BYTES/S >SIZE CLIENT", add_heavy_key},
        [SLOW_REQUESTS] = {"/slow", "requests", "SLOW-KEY SERVER COMMAND OUTCOME >TIME >AGO CLIENT",
                           add_slow_request},
    };
    json_t *answer = NULL;
    size_t section = CLIENTS;
    for (; section < SECTION_COUNT; section++) {
        if (sources[section].route) {
            json_decref(answer);
            answer = remote_get(remote, sources[section].route, sources[section].field);
        }
        if (!answer)
            break;
        if (section == CLIENTS)
            merge_hosts(answer);
        tables[section] = table_new(sources[section].headings);
        FOR_EACH_ELEMENT (row, json_object_get(answer, sources[section].field)) {
            table_add_row(&tables[section], STYLE_PLAIN);
            sources[section].add(&tables[section], row);
        }
    }
    json_decref(answer);
    return section;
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
static void print_tables(const struct table *tables, size_t count, int lines)
{
    size_t limits[SECTION_COUNT] = {0};
    bool is_piped = terminal_height() == INT_MAX;
    bool has_rules = tables[RULES].row_count > 1;
    lines -= 2 * ((int)count - !has_rules);
    for (int round = 0, rounds = is_piped ? 0 : lines; round < rounds; round++) {
        for (size_t i = 0; i < count && lines > 0; i++) {
            if (limits[i] + 1 < tables[i].row_count) {
                limits[i]++;
                lines--;
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (i == RULES && !has_rules)
            continue;
        putchar('\n');
        table_print(&tables[i], !is_piped ? limits[i] : i == SERVERS ? SIZE_MAX : PIPED_ROWS);
    }
}

/* Returns whether nothing is missing. */
static bool print_frame(struct remote *remote, struct reading now, struct reading before,
                        const char *start)
{
    double seconds = (double)(now.at - before.at) / SECOND;
    struct table tables[SECTION_COUNT] = {list_servers(now.ring, before.ring, seconds),
                                          list_rules(json_object_get(now.ring, "rules"),
                                                     json_object_get(before.ring, "rules"),
                                                     seconds)};
    size_t count = list_guarded(remote, tables);

    fputs(start, stdout);
    /* The last line is the cursor's. */
    int lines = terminal_height() - 1 - print_summary(remote->name, now.ring, before.ring, seconds);
    if (count < SECTION_COUNT)
        lines -= terminal_say(STYLE_WARNING, 0, "%s", remote->error);
    print_tables(tables, count, lines);
    for (size_t i = 0; i < count; i++)
        table_free(&tables[i]);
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
