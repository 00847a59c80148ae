/* Warnings about what strangers can reach: open ports, and secrets in files that anyone may read.
 */
#pragma once

#include "config/draft.h"

void exposure_warn(struct draft *draft);
