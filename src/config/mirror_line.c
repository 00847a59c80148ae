#include "config/mirror_line.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/options.h"
#include "config/values.h"

static_assert((int)SHARE_UNIT == (int)WEIGHT_UNIT, "a share is read as a weight is");

static const char *store_share(void *owner, size_t option, const char *value)
{
    (void)option;
    uint64_t share;
    if (value_weight(value, &share) || share > SHARE_UNIT)
        return "is not a number from 0 to 1 with three decimals at most: a quarter is 0.25";
    *(unsigned *)owner = (unsigned)share;
    return NULL;
}

static const struct option_set mirror_options = {(const char *const[]){"share", NULL},
                                                 "pool, then share=", store_share};

void mirror_line_set(struct draft *draft, const char *text)
{
    size_t errors_before = draft->source.error_count;
    char *copy = xstrdup(text);
    options_close_up(copy);

    char *rest = copy + strspn(copy, BLANKS);
    const char *name = value_unquote(strsep(&rest, BLANKS));
    const char *problem = value_word(name);
    if (problem)
        draft_error(draft, "mirror: the pool \"%s\" %s", name, problem);
    unsigned share = SHARE_UNIT;
    options_read(draft, "mirror", &mirror_options, rest, &share);

    if (draft->source.error_count == errors_before) {
        draft_pool(draft)->mirror = xstrdup(name);
        draft_pool(draft)->mirror_share = share;
    }
    free(copy);
}
