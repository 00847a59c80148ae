#include "control/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

double cgroup_number(const char *folder, const char *name, const char *label, unsigned index)
{
    char *path = xasprintf("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return NAN;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, label, strlen(label)) == 0;
    fclose(file);
    double number = NAN;
    char *rest = line + strlen(label);
    for (unsigned i = 0; found && i <= index; i++) {
        const char *word = rest;
        number = strtod(word, &rest);
        found = rest != word;
    }
    return found ? number : NAN;
}

/* fmin() passes over a NAN. */
static double tightest_from(const char *mount, char *group, cgroup_reader *reader)
{
    double least = HUGE_VAL;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        char *folder = xasprintf("/sys/fs/cgroup/%s%s", mount, group);
        least = fmin(least, reader(folder));
        free(folder);
    }
    return least;
}

static bool is_among(const char *controller, char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* The lines read `ID:CONTROLLERS:GROUP`, and version 2 names no controller. */
double cgroup_tightest(const char *controller, cgroup_reader *version_1, cgroup_reader *version_2)
{
    double least = HUGE_VAL;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && !controllers[0])
            least = fmin(least, tightest_from("", group, version_2));
        else if (group && is_among(controller, controllers))
            least = fmin(least, tightest_from(controller, group, version_1));
    }
    fclose(file);
    return least;
}
