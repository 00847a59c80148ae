/* mcring tap: a line for each request that passes through a running proxy. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/commands.h"
#include "cli/remote.h"
#include "cli/terminal.h"

enum field { CLIENT, COMMAND, KEY, SIZE, SERVER, OUTCOME, TIME, FIELD_COUNT };

/* They come to 80 columns. A field is never cut: it takes the spare room of those after it. */
static const struct {
    const char *heading;
    int width;
    bool is_figure;
} columns[FIELD_COUNT] = {
    {"CLIENT", 19, false}, {"COMMAND", 7, false}, {"KEY", 21, false}, {"SIZE", 5, true},
    {"SERVER", 9, false},  {"OUTCOME", 7, false}, {"TIME", 6, true},
};

static bool is_piped;

static void print_aligned(char *const fields[FIELD_COUNT])
{
    int printed = 0;
    int start = 0;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        int length = terminal_columns(fields[i]);
        int place = start + (columns[i].is_figure ? columns[i].width - length : 0);
        int padding = MAX(place - printed, i > 0);
        printf("%*s%s", padding, "", fields[i]);
        printed += padding + length;
        start += columns[i].width + 1;
    }
    putchar('\n');
}

static void on_begin(void)
{
    if (is_piped) {
        fputs("mcring: the tap is open\n", stderr);
        return;
    }
    char *headings[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++)
        headings[i] = (char *)columns[i].heading;
    terminal_set_style(STYLE_HEADING);
    print_aligned(headings);
    terminal_set_style(STYLE_PLAIN);
    fflush(stdout);
}

static char *format_size(const json_t *size)
{
    if (!json_is_number(size))
        return xstrdup("-");
    return is_piped ? xasprintf("%.0f", json_number_value(size))
                    : xstrdup(figure_of_count(json_number_value(size)).text);
}

static void print_request(const json_t *request)
{
    double seconds = number_in(request, "seconds");
    char *fields[FIELD_COUNT] = {
        [CLIENT] = terminal_text(text_in(request, "client")),
        [COMMAND] = terminal_text(text_in(request, "command")),
        [KEY] = terminal_key(request),
        [SIZE] = format_size(json_object_get(request, "size")),
        [SERVER] = terminal_text(text_in(request, "server")),
        [OUTCOME] = terminal_text(text_in(request, "outcome")),
        [TIME] = is_piped ? xasprintf("%.3fms", seconds * 1000)
                          : xstrdup(figure_of_duration(seconds).text),
    };
    if (!is_piped)
        print_aligned(fields);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (is_piped)
            printf("%s%c", fields[i], i + 1 < FIELD_COUNT ? '\t' : '\n');
        free(fields[i]);
    }
}

static bool on_objects(json_t *objects)
{
    FOR_EACH_ELEMENT (object, objects) {
        if (text_in(object, "end")) {
            char *cause = terminal_text(text_in(object, "end"));
            fflush(stdout);
            fprintf(stderr, "mcring: the tap has ended: %s\n", cause);
            free(cause);
            return false;
        }
        if (json_object_get(object, "dropped"))
            terminal_say(STYLE_WARNING, 2, "# dropped %.0f lines that came too fast to be read",
                         number_in(object, "dropped"));
        else
            print_request(object);
    }
    return fflush(stdout) == 0;
}

static int follow(struct remote *remote)
{
    const char *prefix = remote->options[0] ? remote->options[0] : "";
    const char *client = remote->options[1];
    is_piped = terminal_width() == INT_MAX;
    static const struct remote_reader reader = {on_begin, on_objects};
    char *escaped_prefix = allocated(curl_easy_escape(remote->curl, prefix, 0));
    char *escaped_client = allocated(curl_easy_escape(remote->curl, client ? client : "", 0));
    char *route =
        xasprintf("/tap?prefix=%s%s%s", escaped_prefix, client ? "&client=" : "", escaped_client);
    if (!remote_follow(remote, route, &reader))
        remote_fail(remote);
    free(route);
    curl_free(escaped_client);
    curl_free(escaped_prefix);
    return STATUS_FAILURE; /* a tap that is well ends only by a signal */
}

int cli_tap(int argc, char **argv)
{
    static const struct option options[] = {{.name = "prefix", required_argument},
                                            {.name = "client", required_argument}};
    return remote_run(argc, argv, options, follow);
}
