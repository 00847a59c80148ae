/* The value of a `mirror` line: POOL [share=1]. */
#pragma once

#include "config/draft.h"

void mirror_line_set(struct draft *draft, const char *text);
