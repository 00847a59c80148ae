/* The settings whose value is one word and then NAME=VALUE options. */
#pragma once

#include "config/draft.h"

/* Each puts its line in the draft, or reports what is wrong with it. `text` gets cut. */
void options_add_server(struct draft *draft, char *text);
void options_set_mirror(struct draft *draft, char *text);
void options_add_listen(struct draft *draft, char *text);
void options_set_admin(struct draft *draft, char *text);
