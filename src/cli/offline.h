/* Shared by locate, ring and plan, which place keys without a running proxy. */
#pragma once

#include "placement/layout.h"

/* NULL after printing the file's errors. */
struct layout *offline_load(const char *path);

/* Says on standard error that a pool's servers are discovered, and what to `ask` instead. */
void offline_explain_discover(const char *pool_name, const char *ask);

/* The terminal columns that UTF-8 text takes, counting one for each character. */
int offline_columns(const char *text);

/* Prints `text`, then spaces up to `columns`. */
void offline_print_padded(const char *text, int columns);
