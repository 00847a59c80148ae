#include "config/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/values.h"

struct reading {
    struct draft *draft;
    const char *setting;
    const struct option_set *set;
    void *owner;
    unsigned seen; /* a bit for each option */
};

void options_close_up(char *text)
{
    char *end = text;
    for (const char *next = text; *next;) {
        const char *word = next + strspn(next, BLANKS);
        bool after_sign = end > text && end[-1] == '=' && word[strcspn(word, BLANKS "=")] != '=';
        if (*word && (*word == '=' || after_sign))
            next = word;
        *end++ = *next++;
    }
    *end = '\0';
}

static void read_option(struct reading *reading, char *word)
{
    struct draft *draft = reading->draft;
    const char *setting = reading->setting;
    const char *const *names = reading->set->names;
    char *value = strchr(word, '=');
    if (!value) {
        draft_error(draft, "%s: unexpected \"%s\": a line holds one %s", setting, word,
                    reading->set->usage);
        return;
    }
    *value++ = '\0';
    size_t index = 0;
    while (names[index] && strcasecmp(names[index], word) != 0)
        index++;

    if (!names[index]) {
        char *what = xasprintf("%s option", setting);
        report_unknown(&draft->source, draft->line, what, word, names);
        free(what);
    } else if (reading->seen & 1U << index) {
        draft_error(draft, "%s: %s is given twice: remove one", setting, word);
    } else if (*value && strchr(",;", value[strlen(value) - 1])) {
        draft_error(draft,
                    "%s: %s ends in punctuation: separate options with spaces alone, or quote "
                    "the value",
                    setting, word);
    } else {
        reading->seen |= 1U << index;
        value = value_unquote(value);
        const char *problem = reading->set->store(reading->owner, index, value);
        if (problem)
            draft_error(draft, "%s: %s \"%s\" %s", setting, word, value, problem);
    }
}

void options_read(struct draft *draft, const char *setting, const struct option_set *set,
                  char *text, void *owner)
{
    struct reading reading = {.draft = draft, .setting = setting, .set = set, .owner = owner};
    for (char *word; (word = strsep(&text, BLANKS));)
        if (*word)
            read_option(&reading, word);
}
