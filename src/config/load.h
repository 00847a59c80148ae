/* Making a configuration from a file, from text or from the command line. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* What `digest` is in a configuration made from this text. */
uint64_t config_digest(const char *text, size_t length);

/* Each returns a configuration with one reference, or NULL and at least one error. */
struct config *config_load(const char *path, struct config_report *report);
struct config *config_parse(const char *path, const char *text, size_t length,
                            struct config_report *report);
struct config *config_from_addresses(char *const *servers, size_t server_count, char *const *listen,
                                     size_t listen_count, struct config_report *report);
