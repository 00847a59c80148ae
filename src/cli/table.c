#include "cli/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { GAP = 2, NARROWEST = 4 };

struct table_row {
    enum style style;
    size_t count;
    char *cells[TABLE_COLUMNS_MAX];
};

static void add_cell(struct table *table, char *safe_text)
{
    struct table_row *row = &table->rows[table->row_count - 1];
    row->cells[row->count++] = safe_text;
}

struct table table_new(const char *headings)
{
    struct table table = {0};
    table_add_row(&table, STYLE_HEADING);
    char *copy = xstrdup(headings);
    for (char *rest = copy, *word; (word = strsep(&rest, " "));) {
        table.is_figure[table.column_count++] = *word == '>';
        table_add_text(&table, word + (*word == '>'));
    }
    free(copy);
    return table;
}

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->row_count; i++)
        for (size_t j = 0; j < table->rows[i].count; j++)
            free(table->rows[i].cells[j]);
    free(table->rows);
}

void table_add_row(struct table *table, enum style style)
{
    table->rows = xreallocarray(table->rows, table->row_count + 1, sizeof *table->rows);
    table->rows[table->row_count++] = (struct table_row){.style = style};
}

void table_add_text(struct table *table, const char *text)
{
    add_cell(table, terminal_text(text));
}

void table_add_key(struct table *table, const json_t *object)
{
    add_cell(table, terminal_key(object));
}

void table_add_count(struct table *table, double count)
{
    table_add_text(table, figure_of_count(count).text);
}

static void measure(const struct table *table, size_t row_count, int widths[TABLE_COLUMNS_MAX])
{
    int total = -GAP;
    for (size_t column = 0; column < table->column_count; column++) {
        for (size_t i = 0; i < row_count; i++)
            widths[column] = MAX(widths[column], terminal_columns(table->rows[i].cells[column]));
        total += GAP + widths[column];
    }
    for (int width = terminal_width(); total > width; total--) {
        int *widest = NULL;
        for (size_t column = 0; column < table->column_count; column++)
            if (!table->is_figure[column] && widths[column] > (widest ? *widest : NARROWEST))
                widest = &widths[column];
        if (!widest)
            break;
        --*widest;
    }
}

static void print_row(const struct table *table, const struct table_row *row, const int *widths)
{
    int room = terminal_width();
    int padding = 0;
    terminal_set_style(row->style);
    for (size_t column = 0; column < row->count && widths[column] <= room; column++) {
        printf("%*s", padding, "");
        padding = GAP;
        if (table->is_figure[column])
            printf("%*s", widths[column], row->cells[column]);
        else
            padding += widths[column] - terminal_print_within(row->cells[column], widths[column]);
        room -= widths[column] + GAP;
    }
    terminal_set_style(STYLE_PLAIN);
    putchar('\n');
}

void table_print(const struct table *table, size_t limit)
{
    size_t row_count = 1 + MIN(limit, table->row_count - 1);
    int widths[TABLE_COLUMNS_MAX] = {0};
    measure(table, row_count, widths);
    for (size_t i = 0; i < row_count; i++)
        print_row(table, &table->rows[i], widths);
}
