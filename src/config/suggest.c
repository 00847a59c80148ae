#include "config/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { COMPARED_MAX = 32, ABBREVIATION_MIN = 3 };

/* Copies the word in lower case and without punctuation. Returns the length of the copy. */
static size_t letters_of(const char *word, char letters[COMPARED_MAX])
{
    size_t count = 0;
    for (; *word && count < COMPARED_MAX; word++)
        if (!ispunct((unsigned char)*word))
            letters[count++] = (char)tolower((unsigned char)*word);
    return count;
}

/* How many insertions, deletions, replacements and swaps of neighbours lie between two words. */
static size_t edit_distance(const char *word, const char *choice)
{
    char a[COMPARED_MAX];
    char b[COMPARED_MAX];
    size_t rows = letters_of(word, a);
    size_t columns = letters_of(choice, b);
    size_t cost[COMPARED_MAX + 1][COMPARED_MAX + 1];
    for (size_t i = 0; i <= COMPARED_MAX; i++)
        cost[i][0] = cost[0][i] = i;

    for (size_t i = 1; i <= rows; i++) {
        for (size_t j = 1; j <= columns; j++) {
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

static const char *closest(const char *word, const char *const *choices)
{
    size_t length = strlen(word);
    const char *best = NULL;
    size_t best_distance = 0;
    for (; *choices; choices++) {
        size_t distance = edit_distance(word, *choices);
        bool close = distance <= MAX(length, strlen(*choices)) / 3 ||
                     (length >= ABBREVIATION_MIN && strncasecmp(*choices, word, length) == 0);
        if (close && (!best || distance < best_distance)) {
            best = *choices;
            best_distance = distance;
        }
    }
    return best;
}

static char *suggest_all(const char *const *choices)
{
    char *list = NULL;
    size_t length = 0;
    FILE *out = allocated(open_memstream(&list, &length));
    for (const char *const *choice = choices; *choice; choice++)
        fprintf(out, "%s%s", choice == choices ? "choose from " : ", ", *choice);
    fclose(out);
    return list;
}

char *suggest(const char *word, const char *const *choices)
{
    const char *best = closest(word, choices);
    return best ? xasprintf("did you mean \"%s\"?", best) : suggest_all(choices);
}
