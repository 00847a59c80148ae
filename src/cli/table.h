/* Rows in aligned columns. In a terminal that is too narrow, the widest texts are shortened. */
#pragma once

#include <stddef.h>

#include "cli/terminal.h"

enum { TABLE_COLUMNS_MAX = 10 };

struct table {
    struct table_row *rows; /* the headings come first */
    size_t row_count;
    size_t column_count;
    bool is_figure[TABLE_COLUMNS_MAX];
};

/* `headings` are words. One that starts with `>` is over figures, which keep to the right. */
struct table table_new(const char *headings);
void table_free(struct table *table);

/* Begins a row, which then needs a cell for each column. */
void table_add_row(struct table *table, enum style style);

void table_add_text(struct table *table, const char *text);
void table_add_key(struct table *table, const json_t *object);
void table_add_count(struct table *table, double count);

/* Prints the headings, and `limit` rows at most. */
void table_print(const struct table *table, size_t limit);
