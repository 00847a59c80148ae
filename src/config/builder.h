/* Fills a draft with sections and settings, in the order that a file gives them. */
#pragma once

#include "config/draft.h"

/* Starts a draft with the default [proxy] settings and no pool. It must not move afterwards. */
void builder_start(struct draft *draft, const char *path, struct config_report *report);

/* `heading` is the text between the brackets. */
void builder_open_section(struct draft *draft, const char *heading);

/* Settings are ignored from here to the next heading. */
void builder_close_section(struct draft *draft);

/* Stores a setting in the open section, or reports why it cannot. */
void builder_set(struct draft *draft, const char *name, const char *value);

/* Validates, frees the draft's own memory, and returns the configuration or NULL. */
struct config *builder_finish(struct draft *draft);
