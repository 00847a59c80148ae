/* Splits an INI file into sections and settings. */
#pragma once

#include "config/draft.h"

/* Gives the draft each line of `text`, which holds no NUL. */
void reader_run(struct draft *draft, const char *text, size_t length);
