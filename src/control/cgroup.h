/* The limits that control groups, of version 1 or 2, set on this process. */
#pragma once

/* Gives what the group in `folder` allows, or else HUGE_VAL or NAN. */
typedef double cgroup_reader(const char *folder);

/* The least that the process's group and all above it allow, or HUGE_VAL. */
double cgroup_tightest(const char *controller, cgroup_reader *version_1, cgroup_reader *version_2);

/*
 * Word number `index`, from 0, after `label` on the first line of a kernel's file that starts with
 * that. NAN if it is missing, or is no number.
 */
double cgroup_number(const char *folder, const char *name, const char *label, unsigned index);
