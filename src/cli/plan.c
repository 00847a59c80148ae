/* mcring plan: what share of the keys a change of file would move, and from where to where. */
#include "plan/plan.h"

#include <getopt.h>
#include <stdio.h>
#include <sys/param.h>

#include "cli/commands.h"
#include "cli/offline.h"

enum { MOVES_SHOWN_MAX = 128 };

static void print_moves(const struct flow *flow)
{
    const struct move *moves = flow_sorted_moves(flow);
    size_t shown = MIN(flow->moves.count, MOVES_SHOWN_MAX);
    int columns = 0;
    for (size_t i = 0; i < shown; i++)
        columns = MAX(columns, offline_columns(flow->before->nodes[moves[i].from].name));

    for (size_t i = 0; i < shown; i++) {
        const char *to = flow_destination(flow, &moves[i]);
        printf("  %7.3f%%  ", 100 * moves[i].share);
        offline_print_padded(flow->before->nodes[moves[i].from].name, columns);
        printf(" -> %s\n", to ? to : "(no server)");
    }
    if (shown < flow->moves.count)
        printf("  and %zu smaller moves: see --json\n", flow->moves.count - shown);
}

static void print_flow(const struct flow *flow)
{
    printf("pool %s: %.2f%% of keys move", flow->name, 100 * flow->moved);
    if (flow->moves.sampled)
        printf(" (sampled from %d keys like %s)", MOVES_SAMPLE_SIZE, flow->moves.sampled);
    if (flow->cold > 0)
        printf(", and %.2f%% %s", 100 * flow->cold, flow_cold_phrase(flow));
    putchar('\n');
    FOR_EACH_ELEMENT (phrase, flow->changes)
        printf("  %s\n", json_string_value(phrase));
    print_moves(flow);
    if (flow->advice)
        printf("  %s\n", flow->advice);
}

static int print_plan(const struct plan *plan, bool as_json)
{
    int status = STATUS_SUCCESS;
    for (const struct flow *flow = plan->flows; flow < plan->flows + plan->flow_count; flow++) {
        if (flow->unknown) {
            offline_explain_discover(flow->name, "/ring");
            status = STATUS_FAILURE;
        } else if (!as_json) {
            print_flow(flow);
        }
    }
    if (as_json) {
        json_t *json = plan_to_json(plan);
        json_dumpf(json, stdout, JSON_INDENT(2));
        putchar('\n');
        json_decref(json);
    }
    return status;
}

static int compare_files(const char *old_path, const char *new_path, bool as_json)
{
    struct layout *before = offline_load(old_path);
    struct layout *after = offline_load(new_path);
    int status = STATUS_FAILURE;
    if (before && after) {
        struct plan *plan = plan_compute(before, after);
        status = print_plan(plan, as_json);
        plan_free(plan);
    }
    layout_release(before);
    layout_release(after);
    return status;
}

int cli_plan(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, {0}};
    bool as_json = false;
    for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (option != 'j')
            return cli_option_error(option, argv);
        as_json = true;
    }
    if (argc - optind != 2)
        return cli_usage_error("plan needs two files, OLD and NEW");
    return compare_files(argv[optind], argv[optind + 1], as_json);
}
