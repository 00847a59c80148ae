/* Objects in aligned columns. In a terminal that is too narrow, the widest texts are shortened. */
#pragma once

#include "cli/terminal.h"

enum { TABLE_COLUMNS_MAX = 10 };

struct column {
    const char *heading;
    const char *field;                      /* of each row, shown as "-" where it has none */
    struct figure (*figure)(double number); /* NULL for text. Figures keep to the right. */
};

/*
 * Prints the headings, and `limit` of the array `rows` at most. `columns` ends with zeros. A row is
 * coloured if its `bad` or its `warning` is true.
 */
void table_print(const struct column *columns, const json_t *rows, size_t limit);
