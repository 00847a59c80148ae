/* What rules have counted, and what their clients owe. */
#pragma once

#include "config/rules.h"
#include "upgrade/fields.h"

/* It writes the counts of `rules`, which may be NULL. It reads once the workers have started. */
void rule_state_fields(struct fields f, const struct rules *rules);
