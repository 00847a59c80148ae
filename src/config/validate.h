/* What is wrong with settings taken together. */
#pragma once

#include "config/draft.h"

/* Reports every error and warning of a draft whose last line has been read. */
void validate(struct draft *draft);
