/* From an mcrouter file to the INI file that places keys as it does. */
#pragma once

#include "config/report.h"

/*
 * The INI file's text, which the caller frees; or NULL after an error. Changes `text`.
 * `routing_prefix` may be NULL.
 */
char *mcrouter_import(struct source *source, char *text, size_t length, const char *routing_prefix);
