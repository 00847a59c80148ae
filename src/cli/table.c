#include "cli/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"

enum { GAP = 2, NARROWEST = 4 };

/* Safe text, for the caller to free. Without a row, it is the heading. */
static char *cell_of(const struct column *column, const json_t *row)
{
    if (!row)
        return xstrdup(column->heading);
    if (strcmp(column->field, "key") == 0)
        return terminal_key(row);
    if (column->figure && json_is_number(json_object_get(row, column->field)))
        return xstrdup(column->figure(number_in(row, column->field)).text);
    return terminal_text(text_in(row, column->field));
}

static void widen(int *widths, const struct column *columns, const json_t *row)
{
    for (size_t i = 0; columns[i].heading; i++) {
        char *cell = cell_of(&columns[i], row);
        widths[i] = MAX(widths[i], terminal_columns(cell));
        free(cell);
    }
}

static void fit_to_terminal(int *widths, const struct column *columns)
{
    int total = -GAP;
    for (size_t i = 0; columns[i].heading; i++)
        total += GAP + widths[i];
    for (int width = terminal_width(); total > width; total--) {
        int *widest = NULL;
        for (size_t i = 0; columns[i].heading; i++)
            if (!columns[i].figure && widths[i] > (widest ? *widest : NARROWEST))
                widest = &widths[i];
        if (!widest)
            break;
        --*widest;
    }
}

static void print_row(const int *widths, const struct column *columns, const json_t *row)
{
    int room = terminal_width();
    int padding = 0;
    terminal_set_style(!row                      ? STYLE_HEADING
                       : flag_in(row, "bad")     ? STYLE_BAD
                       : flag_in(row, "warning") ? STYLE_WARNING
                                                 : STYLE_PLAIN);
    for (size_t i = 0; columns[i].heading && widths[i] <= room; i++) {
        char *cell = cell_of(&columns[i], row);
        printf("%*s", padding, "");
        padding = GAP;
        if (columns[i].figure)
            printf("%*s", widths[i], cell);
        else
            padding += widths[i] - terminal_print_within(cell, widths[i]);
        room -= widths[i] + GAP;
        free(cell);
    }
    terminal_set_style(STYLE_PLAIN);
    putchar('\n');
}

void table_print(const struct column *columns, const json_t *rows, size_t limit)
{
    size_t count = MIN(limit, json_array_size(rows));
    int widths[TABLE_COLUMNS_MAX] = {0};
    widen(widths, columns, NULL);
    for (size_t i = 0; i < count; i++)
        widen(widths, columns, json_array_get(rows, i));
    fit_to_terminal(widths, columns);
    print_row(widths, columns, NULL);
    for (size_t i = 0; i < count; i++)
        print_row(widths, columns, json_array_get(rows, i));
}
