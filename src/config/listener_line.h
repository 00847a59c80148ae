/* `listen = ADDRESS [pool=NAME] [mode=0660]` and `admin = ADDRESS [mode=0660]`. */
#pragma once

#include "config/draft.h"

/* Each puts the line in the draft, or reports what is wrong with it. */
void listener_line_add_listen(struct draft *draft, const char *text);
void listener_line_set_admin(struct draft *draft, const char *text);
