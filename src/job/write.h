/*
 * A job that writes. It cleans, gathers the item if the command depends on it, and lets the first
 * live home decide. It then brings the other homes into line and clears the previous owners, or
 * records what they missed, and only then answers.
 */
#pragma once

#include "job/job.h"

job_step write_begin;
