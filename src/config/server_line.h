/* `ADDRESS [name=NAME] [weight=1] [zone=ZONE]` */
#pragma once

#include "config/draft.h"

/* Adds a server to the draft's last pool, or reports why it cannot. */
void server_line_add(struct draft *draft, const char *text);
