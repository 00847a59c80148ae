/* mcring ring: each server's share of the keys, beside the share that its weight asks for. */
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#include "cli/commands.h"
#include "cli/offline.h"
#include "placement/fingerprint.h"

enum { BAR_COLUMNS = 30 };

struct table {
    int name_columns;
    int address_columns;
    double total_weight;
    double largest_share; /* real or asked for: the share that fills a bar */
};

static double asked_share(const struct table *table, const struct node *node)
{
    return (double)node->weight / table->total_weight;
}

static struct table table_measure(const struct pool *pool)
{
    struct table table = {offline_columns("NAME"), offline_columns("ADDRESS"), 0, 0};
    const struct node *end = pool->nodes + pool->node_count;
    for (const struct node *node = pool->nodes; node < end; node++) {
        table.name_columns = MAX(table.name_columns, offline_columns(node->name));
        table.address_columns = MAX(table.address_columns, offline_columns(node->address.text));
        table.total_weight += (double)node->weight;
    }
    for (const struct node *node = pool->nodes; node < end; node++)
        table.largest_share =
            fmax(table.largest_share, fmax(node->share, asked_share(&table, node)));
    return table;
}

/* `#` up to the share, and `|` just past the share asked for. */
static void print_bar(const struct table *table, const struct node *node)
{
    long filled = lround(BAR_COLUMNS * node->share / table->largest_share);
    long mark = lround(BAR_COLUMNS * asked_share(table, node) / table->largest_share);
    for (long column = 0; column < filled || column <= mark; column++)
        putchar(column == mark ? '|' : column < filled ? '#' : ' ');
}

static void print_server(const struct table *table, const char *name, const char *address)
{
    offline_print_padded(name, table->name_columns + 2);
    offline_print_padded(address, table->address_columns + 2);
}

static void print_pool(const struct pool *pool)
{
    struct table table = table_measure(pool);
    printf("pool %s: %zu server%s, %zu points\n", pool->config->name, pool->node_count,
           pool->node_count == 1 ? "" : "s", ring_point_count(pool->ring));
    print_server(&table, "NAME", "ADDRESS");
    printf("%8s %8s %8s\n", "WEIGHT", "SHARE", "ASKED");

    double worst = 0;
    for (size_t i = 0; i < pool->node_count; i++) {
        const struct node *node = &pool->nodes[i];
        double asked = asked_share(&table, node);
        print_server(&table, node->name, node->address.text);
        printf("%8.12g %7.2f%% %7.2f%%  ", (double)node->weight / WEIGHT_UNIT, 100 * node->share,
               100 * asked);
        print_bar(&table, node);
        putchar('\n');
        if (node->weight)
            worst = fmax(worst, node->share / asked);
    }
    printf("The fullest server has %.3f times the share that its weight asks for.\n", worst);
}

int cli_ring(int argc, char **argv)
{
    char **paths = cli_operands(argc, argv, 1, "ring needs one FILE");
    if (!paths)
        return STATUS_USAGE;
    struct layout *layout = offline_load(paths[0]);
    if (!layout)
        return STATUS_FAILURE;

    size_t printed = 0;
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        if (pool->undiscovered) {
            offline_explain_discover(pool->config->name, "/ring");
            continue;
        }
        fputs(printed++ ? "\n" : "", stdout);
        print_pool(pool);
        printf("Fingerprint: " FINGERPRINT_FORMAT "\n", layout_pool_fingerprint(layout, pool));
    }
    int status = printed == layout->pool_count ? STATUS_SUCCESS : STATUS_FAILURE;
    layout_release(layout);
    return status;
}
